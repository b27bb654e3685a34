// Every binding.

import { h } from "../core/dom.js";
import { counted } from "../core/format.js";
import { createBindingList, openBindForm } from "../parts/bindings.js";
import { button, heading } from "../parts/layout.js";
import { inVhost, loadVhosts } from "../parts/list.js";

/** @type {(visit: import("../main.js").Visit) => import("../main.js").Page} */
export function bindingsPage(visit) {
  const list = createBindingList(visit, {
    path: inVhost("bindings"),
    shown: ["source", "destination", "vhost"],
    emptyText: "A binding makes an exchange route to a queue, or to another exchange.",
  });
  const load = (read) => Promise.all([list.load(read), loadVhosts(read)]);

  // This puts last the bindings that every queue has to the default exchange.
  if (!visit.query.has("sort")) {
    visit.query.set("sort", "source");
    visit.query.set("reverse", "true");
  }

  function view([page, vhosts]) {
    const open = () => openBindForm(visit, { vhost: visit.query.get("vhost"), vhosts });

    return [
      heading("Bindings", {
        note: counted(page.total_count, "binding"),
        actions: vhosts.length > 0 && button("Add binding", open, { kind: "primary" }),
      }),
      list.toolbar("Filter by exchange", vhosts),
      h("div.card", list.view(page)),
    ];
  }

  return { title: "Bindings", load, view };
}
