// One exchange: its traffic and bindings, and publishing to it and tracing it.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, rate } from "../core/format.js";
import { address, go } from "../core/router.js";
import { hasRole } from "../core/session.js";
import { createBindingList, openBindForm } from "../parts/bindings.js";
import { confirmFirst, toast } from "../parts/dialog.js";
import {
  badge,
  button,
  card,
  createTabs,
  facts,
  heading,
  inline,
  name,
  settings,
  tiles,
} from "../parts/layout.js";
import { exchangeLabel, exchangeLink } from "../parts/links.js";
import { openPublishForm } from "../parts/publish.js";
import { createTrace } from "../parts/trace.js";
import { exchangeFeatures } from "./exchanges.js";

/** @type {(visit: import("../main.js").Visit) => import("../main.js").Page} */
export function exchangePage(visit) {
  const [vhost, inPath] = visit.names;
  const path = ["exchanges", vhost, inPath];
  const isDefault = inPath === "amq.default";
  const title = exchangeLabel(isDefault ? "" : inPath);

  const mayTrace = hasRole("administrator");
  const tabs = createTabs(visit, { bindings: "Bindings", ...(mayTrace && { trace: "Trace" }) });
  const trace = createTrace(visit, vhost, { exchange: inPath });
  const outgoing = createBindingList(visit, {
    path: () => [...path, "bindings", "source"],
    shown: ["destination"],
    emptyText: "This exchange routes to nothing.",
  });
  const incoming = createBindingList(visit, {
    path: () => [...path, "bindings", "destination"],
    shown: ["source"],
    emptyText: "No exchange routes to this one.",
    prefix: "from_",
  });

  const load = (read) => Promise.all([read.one(path), outgoing.load(read), incoming.load(read)]);

  function view([exchange, from, to]) {
    const stats = exchange.message_stats;
    const note = inline(
      h("span", "Vhost ", name(vhost)),
      badge(exchange.type),
      exchangeFeatures(exchange),
    );
    const bind = () => openBindForm(visit, { vhost, source: inPath });
    const bindings = () => [
      card("Routes to", outgoing.view(from), !isDefault && button("Add binding", bind)),
      to.total_count > 0 && card("Receives from", incoming.view(to)),
      settingsCard(exchange),
    ];

    return [
      heading(title, { section: "exchanges", note, actions: actions(exchange) }),
      tiles([
        ["In", rate(stats.publish_in_details.rate)],
        ["Out", rate(stats.publish_out_details.rate)],
        ["Published", count(stats.publish_in)],
        ["Bindings", count(from.total_count)],
      ]),
      mayTrace && tabs.view(),
      h(
        "div.stack",
        { key: tabs.current() },
        tabs.current() === "trace" ? trace.view() : bindings(),
      ),
    ];
  }

  function actions({ internal }) {
    const publish = () => openPublishForm(visit, { vhost, exchange: inPath });
    return [
      h(
        "a.button",
        { href: address(["topology"], { vhost, exchange: inPath }) },
        "Show in topology",
      ),
      !internal && button("Publish", publish),
      !inPath.startsWith("amq.") && button("Delete", remove, { kind: "danger" }),
    ];
  }

  function remove() {
    const text = [h("b", name(title)), " and its bindings will be deleted. Its queues stay."];

    confirmFirst("Delete exchange", text, async () => {
      await call("DELETE", path);
      toast("Exchange deleted");
      go(["exchanges"]);
    });
  }

  return { title, load, view };
}

function settingsCard({ vhost, policy, alternate_exchange: alternate, arguments: given }) {
  const entries = [
    ["Arguments", settings(given)],
    ["Policy", policy && name(policy)],
    ["Alternate exchange", alternate && exchangeLink(vhost, alternate)],
  ];
  return entries.some(([, value]) => value) && card("Settings", facts(entries));
}
