// An editor for arguments, headers and policy keys: rows of a name and a value.

import { h } from "../core/dom.js";
import { parseJson, valueText } from "../core/format.js";
import { icon } from "./icons.js";
import { button } from "./layout.js";

let nextId = 0;

/**
 * @param {string} noun What one row is, such as "Argument".
 * @param {{initial?: Record<string, any>, suggestions?: string[]}} [options]
 * @returns {{view: (redraw: () => void) => import("../core/dom.js").Content, value: () => object}}
 */
export function createPairs(noun, { initial = {}, suggestions = [] } = {}) {
  const listId = `suggestions-${nextId++}`;
  const newRow = (key, text) => ({ id: nextId++, key, text });
  let rows = Object.entries(initial).map(([key, value]) => newRow(key, valueText(value)));

  function rowView(row, redraw) {
    const input = (part, label, attributes) =>
      h("input", {
        value: row[part],
        "aria-label": `${noun} ${label}`,
        placeholder: label,
        autocomplete: "off",
        spellcheck: "false",
        oninput: ({ target }) => (row[part] = target.value),
        ...attributes,
      });
    const onclick = () => {
      rows = rows.filter((other) => other !== row);
      redraw();
    };

    return h(
      "div.pair",
      { key: row.id },
      input("key", "name", { list: listId, id: `pair-${row.id}`, required: true }),
      input("text", "value"),
      h("button.button.quiet", { type: "button", "aria-label": "Remove", onclick }, icon("remove")),
    );
  }

  function view(redraw) {
    const add = () => {
      rows.push(newRow("", ""));
      redraw();
      document.getElementById(`pair-${rows.at(-1).id}`).focus();
    };

    return h(
      "fieldset.pairs",
      h("legend", `${noun}s`),
      rows.map((row) => rowView(row, redraw)),
      rows.length > 0 && h("small", 'A value is JSON if it can be: 5 is a number, "5" is text.'),
      button(`Add ${noun.toLowerCase()}`, add),
      h(
        "datalist",
        { id: listId },
        suggestions.map((value) => h("option", { value })),
      ),
    );
  }

  function value() {
    const entry = ({ key, text }) => [key, parseJson(text) === undefined ? text : parseJson(text)];
    return Object.fromEntries(rows.map(entry));
  }

  return { view, value };
}
