// The list of users, and the form that adds or changes one.

import { call, refuseIfTaken } from "../core/api.js";
import { h } from "../core/dom.js";
import { counted } from "../core/format.js";
import { go } from "../core/router.js";
import { openForm, toast } from "../parts/dialog.js";
import { checkField, textField } from "../parts/fields.js";
import { badge, button, empty, heading, inline, name } from "../parts/layout.js";
import { link } from "../parts/links.js";
import { createList } from "../parts/list.js";

const TAGS = {
  management: "Uses this UI in its own vhosts",
  policymaker: "Also sets policies there",
  monitoring: "Sees nodes and all connections",
  administrator: "Does everything",
};

const VHOSTS_SHOWN_MAX = 8;

/** @type {(visit: import("../main.js").Visit) => import("../main.js").Page} */
export function usersPage(visit) {
  const list = createList(visit, {
    path: () => ["users"],
    fields: ["name", "tags"],
    columns: [
      { label: "Name", kind: "main", sort: "name", cell: (it) => link(["users", it.name]) },
      { label: "Tags", cell: (it) => inline(it.tags.map((tag) => badge(tag))) },
      { label: "Vhosts", cell: vhostsOf },
    ],
    keyOf: (user) => user.name,
    whenEmpty: () => empty("No users"),
  });

  async function load(read) {
    const [page, permissions] = await Promise.all([
      list.load(read),
      read.all(["permissions"], ["user", "vhost"]),
    ]);

    const byUser = Map.groupBy(permissions, (permission) => permission.user);
    const items = page.items.map((user) => ({ ...user, permissions: byUser.get(user.name) ?? [] }));
    return { ...page, items };
  }

  const view = (page) => [
    heading("Users", {
      note: counted(page.total_count, "user"),
      actions: button("Add user", () => openUserForm(visit), { kind: "primary" }),
    }),
    list.toolbar("Filter by name"),
    h("div.card", list.view(page)),
  ];

  return { title: "Users", load, view };
}

/**
 * @param {import("../main.js").Visit} visit
 * @param {{name: string, tags: string[]}} [old] The user to change.
 */
export function openUserForm(visit, old) {
  const tagField = ([tag, hint]) => checkField(tag, tag, old?.tags.includes(tag), hint);

  openForm({
    title: old ? "Edit user" : "Add user",
    action: "Save",
    body: () => [
      textField("Name", "name", { required: true, value: old?.name, disabled: Boolean(old) }),
      textField("Password", "password", {
        type: "password",
        autocomplete: "new-password",
        hint: old ? "Leave it empty to keep it." : "Without one, only a certificate logs in.",
      }),
      h("fieldset", h("legend", "Tags"), Object.entries(TAGS).map(tagField)),
    ],
    async submit({ name = old.name, password, ...ticked }) {
      if (!old) await refuseIfTaken(["users"], name);

      const otherTags = old?.tags.filter((tag) => !Object.hasOwn(TAGS, tag)) ?? [];
      const credential = old && !password ? await keptCredential(name) : { password };
      const body = { ...credential, tags: [...Object.keys(ticked), ...otherTags] };

      await call("PUT", ["users", name], { body });
      toast("User saved");
      if (old) {
        visit.refresh();
      } else {
        go(["users", name]);
      }
    },
  });
}

/** As in RabbitMQ, a change that gives no credential removes the password. */
async function keptCredential(user) {
  const { password_hash, hashing_algorithm } = await call("GET", ["users", user]);
  return { password_hash, hashing_algorithm };
}

function vhostsOf({ permissions }) {
  const shown = permissions.slice(0, VHOSTS_SHOWN_MAX);
  const rest = permissions.length - shown.length;

  return shown.length === 0
    ? badge("No access", "warning")
    : inline(
        shown.map((it) => badge(name(it.vhost))),
        rest > 0 && `and ${rest} more`,
      );
}
