// The login form. The address stays as it is, so a link leads to its page after the login.

import { logIn } from "../core/api.js";
import { h } from "../core/dom.js";
import { endOfSession } from "../core/session.js";
import { textField } from "../parts/fields.js";
import { brand } from "../parts/icons.js";
import { callout } from "../parts/layout.js";

/**
 * @param {() => void} redraw
 * @returns {() => import("../core/dom.js").Content}
 */
export function loginPage(redraw) {
  let notice = endOfSession() && callout("info", endOfSession(), null, { role: "alert" });

  async function onsubmit(event) {
    event.preventDefault();
    const { user, password } = event.target.elements;

    try {
      await logIn(user.value, password.value);
    } catch (error) {
      notice = callout("critical", error.message, null, { role: "alert" });
      redraw();
      password.select();
    }
  }

  return () =>
    h(
      "main.login",
      brand(),
      h(
        "form.card",
        { onsubmit },
        h("h1", "Log in"),
        notice,
        textField("User name", "user", { required: true, autocomplete: "username" }),
        textField("Password", "password", { type: "password", autocomplete: "current-password" }),
        h("button.button.primary", "Log in"),
      ),
    );
}
