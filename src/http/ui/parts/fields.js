// The controls of forms. Each gives its first value, and is read when the form is submitted.

import { h } from "../core/dom.js";

/**
 * @typedef {import("../core/dom.js").Content} Content
 * @typedef {(string | [value: string, label: string])[]} Choices
 * @typedef {{hint?: string} & Record<string, any>} Attributes
 */

const VERBATIM = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

/**
 * @param {string} label
 * @param {string} name
 * @param {Attributes} [attributes]
 * @returns {Content}
 */
export function textField(label, name, { hint, ...attributes } = {}) {
  return field(label, h("input", { name, ...VERBATIM, ...attributes }), hint);
}

/**
 * @param {string} label
 * @param {string} name
 * @returns {Content}
 */
export function textArea(label, name) {
  return field(label, h("textarea", { name, rows: 6, ...VERBATIM }));
}

/**
 * @param {string} label
 * @param {string} name
 * @param {Choices} choices
 * @param {Attributes} [attributes]
 * @returns {Content}
 */
export function selectField(label, name, choices, { hint, value, ...attributes } = {}) {
  const select = h("select", { name, "aria-label": label, ...attributes }, options(choices, value));
  return field(label, select, hint);
}

/**
 * @param {string} label
 * @param {string} name
 * @param {boolean} [checked]
 * @param {string} [hint]
 * @returns {Content}
 */
export function checkField(label, name, checked = false, hint) {
  const box = h("input", { type: "checkbox", name, checked });
  return h("label.check", box, label, hint && h("small", hint));
}

/**
 * @param {Choices} choices
 * @param {string | null} [chosen]
 * @returns {Content}
 */
export function options(choices, chosen) {
  return choices.map((choice) => {
    const [value, label] = Array.isArray(choice) ? choice : [choice, choice];
    return h("option", { key: value, value, selected: value === chosen }, label);
  });
}

/**
 * @param {...Content} fields
 * @returns {Content}
 */
export function sideBySide(...fields) {
  return h("div.side-by-side", fields);
}

function field(label, control, hint) {
  return h("div.field", h("label", h("span", label), control), hint && h("small", hint));
}
