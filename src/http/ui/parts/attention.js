// What needs an operator: nodes that are down or alarmed, then the queues with problems.

import { h } from "../core/dom.js";
import { bytes, count, counted, duration } from "../core/format.js";
import { address } from "../core/router.js";
import { icon } from "./icons.js";
import { badge, card, name } from "./layout.js";
import { describeProblem } from "./problems.js";

const QUEUES_SHOWN_MAX = 6;

const FIELDS = ["name", "vhost", "problems", "messages", "oldest_message_age"];

/**
 * @param {import("../core/api.js").Reader} read
 * @returns {Promise<import("../core/api.js").Paged>}
 */
export function loadTroubledQueues(read) {
  return read.page(["queues"], FIELDS, { problems: true, sort: "messages", sort_reverse: true });
}

/**
 * @param {any[]} nodes
 * @param {import("../core/api.js").Paged} troubled
 * @returns {import("../core/dom.js").Content}
 */
export function attentionCard(nodes, troubled) {
  const queues = troubled.items.toSorted((one, other) => urgency(other) - urgency(one));
  const entries = [
    ...nodes.flatMap(nodeEntries),
    ...queues.slice(0, QUEUES_SHOWN_MAX).map(ofQueue),
  ];

  const total = troubled.filtered_count;
  const href = address(["queues"], { problems: "true" });
  return card(
    "Needs attention",
    entries.length > 0
      ? h("ul.attention", entries.map(entryView))
      : h("p.all-clear", icon("good"), "Nothing needs attention."),
    total > 0 && h("a", { href }, `${counted(total, "queue")} with problems`),
  );
}

/** A lost node leaves many queues a replica short, and those must not hide one that is stuck. */
function urgency({ problems }) {
  if (problems.some((problem) => problem.critical)) return 2;
  return problems.some((problem) => problem.code !== "replica_down") ? 1 : 0;
}

function nodeEntries(node) {
  const entry = (title, text, tone = "critical") => {
    const key = `node/${node.name}/${title}`;
    return { key, href: address(["nodes"]), subject: node.name, title, text, tone };
  };
  const unreachable = node.unreachable ?? [];

  return [
    !node.running && entry("Node down", "The other nodes can't reach it."),
    node.mem_alarm &&
      entry("Memory alarm", `It uses ${bytes(node.mem_used)}, so publishers are blocked.`),
    node.disk_free_alarm &&
      entry("Disk alarm", `It has ${bytes(node.disk_free)} free, so publishers are blocked.`),
    node.being_drained &&
      entry("Drained", "It leads no mirrored queue until the drain is undone.", "info"),
    node.ready === false &&
      !node.being_drained &&
      entry(
        "Not ready",
        `It is starting or waits for ${unreachable.join(", ") || "others"}.`,
        "warning",
      ),
  ].filter(Boolean);
}

function ofQueue({ vhost, name: subject, problems, messages, oldest_message_age: age }) {
  const worst = problems.find((it) => it.code !== "replica_down") ?? problems[0];
  const href = address(["queues", vhost, subject]);
  const figures = messages > 0 && `${count(messages)} queued, oldest ${duration(age)}`;

  return { key: href, href, subject, vhost, figures, text: worst.text, ...describeProblem(worst) };
}

function entryView({ key, href, subject, vhost = "/", title, text, tone, figures }) {
  return h(
    "li",
    { key, class: tone },
    icon(tone),
    h(
      "div",
      h(
        "div.inline",
        h("a", { href }, name(subject)),
        vhost !== "/" && h("span.faint", "in ", name(vhost)),
        badge(title, tone),
      ),
      h("p", text),
    ),
    h("span.figures", figures),
  );
}
