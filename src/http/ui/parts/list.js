// A list that the API filters, sorts and pages. Its settings live in the address.

import { h } from "../core/dom.js";
import { count } from "../core/format.js";
import { options } from "./fields.js";
import { button, empty } from "./layout.js";
import { table } from "./table.js";

/** @typedef {import("../core/dom.js").Content} Content */

const PAGE_SIZE = 50;

/** Long enough that a word typed at speed makes one request. */
const TYPING_PAUSE_MS = 150;

/**
 * @param {import("../main.js").Visit} visit
 * @param {object} list
 * @param {(vhost: string | null) => string[]} list.path
 * @param {string[]} list.fields What the API is asked for.
 * @param {(import("./table.js").Column | false)[]} list.columns
 * @param {(row: any) => any} list.keyOf
 * @param {() => Content} list.whenEmpty
 * @param {string} [list.prefix] Tells apart the settings of two lists on a page.
 * @param {() => object} [list.narrowing] More for the API's query.
 * @returns {{
 *   load: (read: import("../core/api.js").Reader) => Promise<import("../core/api.js").Paged>,
 *   view: (page: import("../core/api.js").Paged) => Content,
 *   toolbar: (filterLabel: string, vhosts?: string[], extra?: Content) => Content,
 * }}
 */
export function createList(visit, list) {
  const { prefix = "" } = list;
  const get = (key) => visit.query.get(prefix + key);
  const set = (changes) => {
    const entries = Object.entries({ page: null, ...changes });
    visit.setQuery(Object.fromEntries(entries.map(([key, value]) => [prefix + key, value])));
  };

  let typing;
  visit.signal.addEventListener("abort", () => clearTimeout(typing));

  async function load(read) {
    const ask = (page) =>
      read.page(list.path(get("vhost")), list.fields, {
        page,
        page_size: PAGE_SIZE,
        name: get("name"),
        use_regex: get("regex"),
        sort: get("sort"),
        sort_reverse: get("reverse"),
        ...list.narrowing?.(),
      });

    try {
      return await ask(Math.max(parseInt(get("page")) || 1, 1));
    } catch (error) {
      if (error.body?.error === "page_out_of_range") return lastPage(ask);
      if (error.status === 400 && get("regex")) return { items: [], refusal: error.message };
      throw error;
    }
  }

  async function lastPage(ask) {
    const first = await ask(1);
    const page = Math.max(first.page_count, 1);

    visit.query.set(`${prefix}page`, page);
    return page === 1 ? first : ask(page);
  }

  function toolbar(filterLabel, vhosts = [], extra) {
    const oninput = ({ target }) => {
      clearTimeout(typing);
      typing = setTimeout(() => set({ name: target.value }), TYPING_PAUSE_MS);
    };
    const filter = { type: "search", placeholder: filterLabel, "aria-label": filterLabel };
    const onchange = ({ target }) => set({ vhost: target.value });

    return h(
      "div.toolbar",
      h("input", { ...filter, value: get("name") ?? "", spellcheck: "false", oninput }),
      (vhosts.length > 1 || get("vhost")) &&
        h(
          "select",
          { "aria-label": "Vhost", onchange },
          options([["", "All vhosts"], ...vhosts], get("vhost") ?? ""),
        ),
      toggle("Regex", Boolean(get("regex")), (regex) => set({ regex })),
      extra,
    );
  }

  function view(page) {
    if (page.refusal) {
      return empty("That is not a valid regex", page.refusal);
    }
    if (page.items.length === 0) {
      return get("name") ? empty("Nothing matches", "Try a shorter filter.") : list.whenEmpty();
    }

    const [field, isReversed] = [get("sort"), Boolean(get("reverse"))];
    const choose = ({ sort, kind }) =>
      set({ sort, reverse: sort === field ? !isReversed : kind === "number" });

    return [
      table(list.columns, page.items, list.keyOf, { field, isReversed, choose }),
      page.page_count > 1 && pager(page, (number) => set({ page: number })),
    ];
  }

  return { load, view, toolbar };
}

/**
 * @param {string} label
 * @param {boolean} checked
 * @param {(isOn: boolean) => void} change
 * @returns {Content}
 */
export function toggle(label, checked, change) {
  const onchange = ({ target }) => change(target.checked);
  return h("label.check", h("input", { type: "checkbox", checked, onchange }), label);
}

/**
 * @param {import("../core/api.js").Reader} read
 * @returns {Promise<string[]>}
 */
export async function loadVhosts(read) {
  return (await read.all(["vhosts"], ["name"])).map((vhost) => vhost.name);
}

/**
 * @param {string} collection
 * @returns {(vhost: string | null) => string[]} Its path in one vhost, or in all.
 */
export function inVhost(collection) {
  return (vhost) => (vhost ? [collection, vhost] : [collection]);
}

function pager({ page, page_count, page_size, filtered_count, items }, turnTo) {
  const before = (page - 1) * page_size;

  return h(
    "footer.pager",
    h("span", `${count(before + 1)}–${count(before + items.length)} of ${count(filtered_count)}`),
    button("Previous", () => turnTo(page - 1), { disabled: page === 1 }),
    button("Next", () => turnTo(page + 1), { disabled: page === page_count }),
  );
}
