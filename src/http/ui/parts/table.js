// A table whose rows keep their elements from one refresh to the next.

import { h } from "../core/dom.js";

/**
 * @typedef {import("../core/dom.js").Content} Content
 *
 * @typedef {object} Column
 * @property {string} label
 * @property {(row: any) => Content} cell
 * @property {"main" | "number" | "controls"} [kind] `main` has a row's name; `controls` hides its label.
 * @property {string} [sort] The field by which the API sorts it.
 *
 * @typedef {{field: string, isReversed: boolean, choose: (column: Column) => void}} Order
 */

/**
 * @param {(Column | false)[]} columns
 * @param {any[]} rows
 * @param {(row: any) => any} keyOf
 * @param {Order} [order]
 * @returns {Content}
 */
export function table(columns, rows, keyOf, order) {
  const shown = columns.filter(Boolean);
  const row = (item) =>
    h(
      "tr",
      { key: JSON.stringify(keyOf(item)) },
      shown.map(({ kind, cell }) => h("td", { class: kind }, cell(item))),
    );

  const headers = shown.map((column) => header(column, order));
  return h("div.scroller", h("table", h("thead", h("tr", headers)), h("tbody", rows.map(row))));
}

/**
 * @param {string} label
 * @param {string} field
 * @param {(value: any) => string} format
 * @returns {Column} A sortable column for a field, which may have dots in its name.
 */
export function figure(label, field, format) {
  const cell = (row) => {
    const value = field.split(".").reduce((it, part) => it?.[part], row);
    return h("span", { class: !value && "faint" }, format(value));
  };
  return { label, cell, sort: field, kind: "number" };
}

function header(column, order) {
  const { label, kind, sort } = column;
  if (!order || !sort) {
    const text = h("span", { class: kind === "controls" && "unseen" }, label);
    return h("th", { class: kind, scope: "col" }, text);
  }

  const direction = order.field === sort && (order.isReversed ? "descending" : "ascending");
  const control = h("button", { onclick: () => order.choose(column) }, label);
  return h("th", { class: kind, scope: "col", "aria-sort": direction }, control);
}
