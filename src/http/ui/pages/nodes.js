// The cluster's nodes, what each has left of its resources, and draining.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { bytes, count, counted, duration } from "../core/format.js";
import { hasRole } from "../core/session.js";
import { openForm, toast } from "../parts/dialog.js";
import { badge, button, callout, card, empty, facts, heading, name } from "../parts/layout.js";

const FIELDS = `name running ready being_drained mem_alarm disk_free_alarm uptime mem_used mem_limit
  disk_free disk_free_limit fd_used fd_total sockets_used sockets_total zone warren_version leaders
  replicas catalog_lag unreachable listeners`.split(/\s+/);

/** The share of a limit from which a gauge warns. */
const NEARLY_FULL = 0.8;

/** @type {(visit: import("../main.js").Visit) => import("../main.js").Page} */
export function nodesPage(visit) {
  const nodeCard = (node) =>
    h("div", { key: node.name }, card(node.name, body(node, visit), states(node)));

  return {
    title: "Nodes",
    load: (read) => read.all(["nodes"], FIELDS),
    view: (nodes) => [heading("Nodes"), h("div.gallery", nodes.map(nodeCard))],
  };
}

function states(node) {
  if (!node.running) return badge("Down", "critical");

  const remarks = [
    node.mem_alarm && badge("Memory alarm", "critical"),
    node.disk_free_alarm && badge("Disk alarm", "critical"),
    node.being_drained && badge("Drained", "info"),
    node.ready === false && badge("Not ready", "warning"),
    node.uptime === undefined && badge("No answer", "warning"),
  ];
  return remarks.some(Boolean) ? remarks : badge("Running", "good");
}

function body(node, visit) {
  if (node.uptime === undefined) {
    const advice = ["Start it or, if it is gone for good, run ", h("code", "warren node forget")];
    return empty(`It holds ${counted(node.replicas, "replica")}`, !node.running && [advice, "."]);
  }

  const listener = ({ protocol, port }) => `${protocol}\u00a0${port}`;
  const label = node.being_drained ? "Undo drain" : "Drain";
  return [
    h(
      "div.gauges",
      gauge("Memory", node.mem_used, node.mem_limit, bytes),
      gauge("Connections", node.sockets_used, node.sockets_total, count),
      gauge("File descriptors", node.fd_used, node.fd_total, count),
    ),
    facts([
      ["Disk free", `${bytes(node.disk_free)}, alarm at ${bytes(node.disk_free_limit)}`],
      ["Leaders", count(node.leaders)],
      ["Replicas", count(node.replicas)],
      ["Catalog lag", node.catalog_lag > 0 && count(node.catalog_lag)],
      ["Can't reach", node.unreachable.join(", ")],
      ["Zone", node.zone],
      ["Uptime", duration(node.uptime / 1000)],
      ["Version", node.warren_version],
      ["Ports", node.listeners.map(listener).join(", ")],
    ]),
    hasRole("administrator") &&
      h(
        "footer.pager",
        button(label, () => drain(node, label, visit)),
      ),
  ];
}

function gauge(label, used, limit, format) {
  const [value, max, high] = [used ?? 0, limit, limit * NEARLY_FULL];

  return h(
    "label.gauge",
    h("span", label),
    h("span", format(used), limit > 0 && h("span.faint", ` of ${format(limit)}`)),
    limit > 0 && h("meter", { max, high, value }),
  );
}

function drain(node, title, visit) {
  const undo = node.being_drained;
  const effect = undo
    ? " will lead mirrored queues again."
    : " will hand the mirrored queues that it leads to other nodes. It keeps its clients, its " +
      "replicas and its local queues.";

  openForm({
    title,
    body: () => h("p", h("b", name(node.name)), effect),
    async submit() {
      const { leaders } = await call("POST", ["cluster", "drain"], {
        body: { node: node.name, undo },
      });
      visit.refresh();

      if (!undo && leaders > 0) {
        const text = "No other replica has taken over yet. The drain goes on.";
        return callout("warning", `It still leads ${counted(leaders, "queue")}`, text);
      }
      toast(undo ? "Drain undone" : "Node drained");
    },
  });
}
