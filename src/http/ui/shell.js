// What surrounds every page: the navigation, the account, and word of data that is old or partial.

import { h } from "./core/dom.js";
import { clock } from "./core/format.js";
import { address } from "./core/router.js";
import { currentUser, endSession, hasRole } from "./core/session.js";
import { THEMES, currentTheme, setTheme } from "./core/theme.js";
import { brand, icon } from "./parts/icons.js";
import { button, callout, empty, name } from "./parts/layout.js";
import { SECTIONS } from "./routes.js";

/**
 * @param {import("./main.js").Page} page
 * @param {{key: number, section: string, names: string[], data: any, error: any, missing: string[], loadedAt?: number}} state
 * @param {{redraw: () => void, refresh: () => void}} actions
 * @returns {import("./core/dom.js").Content}
 */
export function shell(page, state, { redraw, refresh }) {
  const skip = () => document.querySelector("main").focus();

  return h(
    "div.shell",
    h("button.skip", { onclick: skip }, "Skip to content"),
    h(
      "aside.sidebar",
      h("a.home", { href: address(["overview"]) }, brand()),
      h("nav", { "aria-label": "Sections" }, navigation(state.section)),
      account(redraw),
    ),
    h("main", { key: state.key, tabindex: -1 }, content(page, state, refresh)),
  );
}

function navigation(current) {
  const link = ({ id, label }) =>
    h("a", { href: address([id]), "aria-current": id === current && "page" }, icon(id), label);

  return Object.entries(SECTIONS).map(([group, sections]) => [
    h("div.group", group),
    sections.filter((it) => !it.role || hasRole(it.role)).map(link),
  ]);
}

function account(redraw) {
  const choice = (theme) => {
    const label = `Use the ${theme} theme`;
    const onclick = () => {
      setTheme(theme);
      redraw();
    };
    const isChosen = String(theme === currentTheme());
    return h(
      "button",
      { onclick, title: label, "aria-label": label, "aria-pressed": isChosen },
      icon(theme),
    );
  };

  return h(
    "div.account",
    h("div.themes", { role: "group", "aria-label": "Theme" }, THEMES.map(choice)),
    h(
      "div.user",
      name(currentUser().name),
      button("Log out", () => endSession(), { kind: "quiet" }),
    ),
  );
}

function content(page, { data, error, missing, loadedAt, section, names }, refresh) {
  if (error?.status === 404) {
    const subject = names.length > 0 ? name(page.title) : "What this address names";
    const back = h("a.button", { href: address([section]) }, `Back to ${section}`);
    return empty("Not found", [subject, " does not exist, or no longer does."], back);
  }
  if (data === undefined) {
    return error
      ? empty("This page could not be loaded", error.message, button("Try again", refresh))
      : h("p.loading", "Loading…");
  }

  const stale = () => `${error.message} What you see is from ${clock(loadedAt)}.`;
  const partial = () =>
    `No answer from ${missing.join(", ")}, so figures and lists are incomplete.`;
  return [
    error && callout("critical", "Not up to date", stale(), { role: "alert" }),
    missing.length > 0 && callout("warning", "Partial answer", partial(), { role: "alert" }),
    page.view(data),
  ];
}
