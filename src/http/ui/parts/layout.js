// The small pieces that pages are made of.

import { h } from "../core/dom.js";
import { valueText } from "../core/format.js";
import { address } from "../core/router.js";
import { icon } from "./icons.js";

/**
 * @typedef {import("../core/dom.js").Content} Content
 * @typedef {"good" | "warning" | "critical" | "info"} Tone
 */

/**
 * @param {string} title
 * @param {{section?: string, note?: Content, actions?: Content}} [parts] `section` links back.
 * @returns {Content}
 */
export function heading(title, { section, note, actions } = {}) {
  return h(
    "header.heading",
    h(
      "div",
      section && h("a.back", { href: address([section]) }, section),
      h("h1", name(title)),
      note && h("div.note", note),
    ),
    h("div.actions", actions),
  );
}

/**
 * @param {string} title
 * @param {Content} body
 * @param {Content} [actions]
 * @returns {Content}
 */
export function card(title, body, actions) {
  const header = h("header", h("h2", title), h("div.actions", actions));
  return h("section.card", { "aria-label": title }, header, body);
}

/**
 * @param {[label: string, value: Content][]} figures
 * @returns {Content}
 */
export function tiles(figures) {
  const tile = ([label, value]) =>
    h("div", { role: "group", "aria-label": label }, h("span", label), h("strong", value));
  return h("div.tiles", figures.map(tile));
}

/**
 * @param {[label: string, value: Content][]} entries Those without a value are left out.
 * @returns {Content}
 */
export function facts(entries) {
  const fact = ([label, value]) => value && [h("dt", label), h("dd", value)];
  return h("dl.facts", entries.map(fact));
}

/**
 * Arguments, headers and the like.
 * @param {Record<string, any>} [table]
 * @returns {Content} Null if there are none.
 */
export function settings(table = {}) {
  const entry = ([key, value]) => h("li", h("span", name(key), ": "), name(valueText(value)));
  const entries = Object.entries(table);
  return entries.length > 0 ? h("ul.settings", entries.map(entry)) : null;
}

/**
 * Text that a user chose. Its spaces show, and it can't turn the text around it backwards.
 * @param {string} text
 * @returns {Content}
 */
export function name(text) {
  return h("bdi", {}, text);
}

/**
 * @param {Content} text
 * @param {Tone} [tone]
 * @returns {Content}
 */
export function badge(text, tone) {
  return h("span.badge", { class: tone }, text);
}

/**
 * @param {Content} items Badges, or buttons.
 * @returns {Content}
 */
export function inline(...items) {
  return h("span.inline", items);
}

/**
 * @param {Content} label
 * @param {() => void} onclick
 * @param {{kind?: "primary" | "danger" | "quiet", disabled?: boolean}} [options]
 * @returns {Content}
 */
export function button(label, onclick, { kind, disabled } = {}) {
  return h("button.button", { type: "button", class: kind, disabled, onclick }, label);
}

/**
 * @param {Tone} tone
 * @param {Content} title
 * @param {Content} [text]
 * @param {{role?: string, action?: Content}} [options]
 * @returns {Content}
 */
export function callout(tone, title, text, { role, action } = {}) {
  const words = h("div", h("strong", title), text && h("p", text));
  return h("div.callout", { class: tone, role }, icon(tone), words, action);
}

/**
 * @param {string} title
 * @param {Content} [text]
 * @param {Content} [action]
 * @returns {Content}
 */
export function empty(title, text, action) {
  return h("div.empty", h("strong", title), text && h("p", text), action);
}

/**
 * @param {import("../main.js").Visit} visit
 * @param {Record<string, string>} labels By id. The first is the default.
 * @returns {{current: () => string, view: () => Content}}
 */
export function createTabs(visit, labels) {
  const ids = Object.keys(labels);
  const current = () => ids.find((id) => id === visit.query.get("tab")) ?? ids[0];

  const tab = (id) => {
    const onclick = () => visit.setQuery({ tab: id !== ids[0] && id });
    return h("button", { onclick, "aria-current": id === current() && "true" }, labels[id]);
  };
  return { current, view: () => h("nav.tabs", { "aria-label": "Views" }, ids.map(tab)) };
}
