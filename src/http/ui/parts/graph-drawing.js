// Lays a topology out from left to right, with the queues in the last column, and draws it.

import { exchangeInPath } from "../core/api.js";
import { h } from "../core/dom.js";
import { count } from "../core/format.js";
import { address } from "../core/router.js";
import { exchangeLabel } from "./links.js";

const BOX = { width: 196, height: 34 };
const ROW_HEIGHT = 46;
const GAP_MIN = 180;
const LABEL_WIDTH = 120;
const BEND_MIN = 30;
const MARGIN = 24;

/** What a small graph is spread out to. */
const WIDTH_MIN = 1000;

/** In characters of the monospaced font. */
const BOX_TEXT_MAX = 23;
const LABEL_MAX = 18;

/**
 * @param {string} vhost
 * @param {import("./graph.js").Graph} graph
 * @returns {import("../core/dom.js").Content}
 */
export function drawGraph(vhost, graph) {
  const { places, width, height } = layOut(graph);
  const edges = graph.edges.toSorted((one, other) => one.isLit - other.isLit);
  const frame = { viewBox: `0 0 ${width} ${height}`, width, height };

  return h(
    "svg.graph",
    { ...frame, class: graph.hasRoute && "routed", role: "group", "aria-label": "Topology graph" },
    edges.map((edge) => drawEdge(edge, places.get(edge.from), places.get(edge.to))),
    [...Map.groupBy(edges, (edge) => edge.to)].map(([to, own]) => drawLabel(own, places.get(to))),
    graph.vertices.map((vertex) => drawVertex(vhost, vertex, places.get(vertex))),
  );
}

/** Walks the graph as a tree: a leaf takes the next row, and an exchange sits amid its own. */
function layOut({ vertices, edges, bindingsLeftOut }) {
  // A small graph holds still while a key is typed. In a long one, the route moves to the top.
  const ordered = bindingsLeftOut > 0 ? edges.toSorted((a, b) => b.isLit - a.isLit) : edges;
  const outgoing = Map.groupBy(ordered, (edge) => edge.from);
  const cells = new Map();
  let rows = 0;

  function place(vertex, column) {
    const [cell, first] = [{ column }, rows];
    cells.set(vertex, cell);

    for (const { to } of outgoing.get(vertex) ?? []) {
      if (!cells.has(to)) place(to, column + 1);
    }
    rows = Math.max(rows, first + 1);

    // Near its first rows, so that an exchange with many queues is seen without scrolling.
    cell.row = first + Math.min((rows - first - 1) / 2, 4);
  }

  // Exchanges in a cycle are all fed, so the second pass finds those.
  const fed = new Set(edges.map((edge) => edge.to));
  const exchanges = vertices.filter((vertex) => vertex.kind === "exchange");
  for (const vertex of [...exchanges.filter((it) => !fed.has(it)), ...exchanges]) {
    if (!cells.has(vertex)) place(vertex, 0);
  }

  const last = Math.max(...exchanges.map((vertex) => cells.get(vertex).column)) + 1;
  const step = Math.max(BOX.width + GAP_MIN, (WIDTH_MIN - BOX.width - 2 * MARGIN) / last);
  const point = ([vertex, { column, row }]) => [
    vertex,
    {
      x: MARGIN + (vertex.kind === "exchange" ? column : last) * step,
      y: MARGIN + row * ROW_HEIGHT,
    },
  ];

  return {
    places: new Map([...cells].map(point)),
    width: 2 * MARGIN + last * step + BOX.width,
    height: 2 * MARGIN + (rows - 1) * ROW_HEIGHT + BOX.height,
  };
}

function drawEdge({ from, to, isDashed, isLit }, start, end) {
  const [x1, y1] = [start.x + BOX.width, start.y + BOX.height / 2];
  const [x2, y2] = [end.x, end.y + BOX.height / 2];

  // The last stretch is level, and bears the label.
  const level = x2 - LABEL_WIDTH;
  const bend = Math.max((level - x1) / 2, BEND_MIN);
  const path = `M${x1} ${y1}C${x1 + bend} ${y1} ${level - bend} ${y2} ${level} ${y2}H${x2}`;

  return h(
    "g.edge",
    { key: `${from.id}>${to.id}`, class: classes({ lit: isLit, dashed: isDashed }) },
    h("path", { d: path }),
    h("path.arrow", { d: `M${x2} ${y2}l-7 -3.5v7z` }),
  );
}

/** The edges into a vertex end alike, so they share a label. On a route, it has only the lit ones. */
function drawLabel(edges, { x, y }) {
  const lit = edges.filter((edge) => edge.isLit);
  const labels = (lit.length > 0 ? lit : edges).flatMap((edge) => edge.labels);
  const text = [...new Set(labels)].filter(Boolean).join(", ");

  const properties = { x: x - 12, y: y + BOX.height / 2 - 6, class: lit.length > 0 && "lit" };
  return text && h("text.label", properties, shorten(text, LABEL_MAX), h("title", text));
}

function drawVertex(vhost, { id, kind, name, detail, isLit }, { x, y }) {
  const target =
    kind === "queue" ? ["queues", vhost, name] : ["exchanges", vhost, exchangeInPath(name)];
  const text = { queue: name, exchange: exchangeLabel(name), more: `${count(detail)} more` }[kind];
  const type = kind === "exchange" ? (detail ?? "").replace("x-consistent-", "") : "";
  const middle = BOX.height / 2;

  return h(
    "a.vertex",
    {
      key: id,
      href: address(target),
      class: classes({ [kind]: true, lit: isLit }),
      "aria-label": `${kind === "more" ? "" : kind} ${text}${isLit ? ", on the route" : ""}`,
    },
    h("title", text),
    h(
      "g",
      { transform: `translate(${x} ${y})` },
      h("rect", { ...BOX, rx: kind === "exchange" ? middle : 6 }),
      h("text", { x: 14, y: middle }, shorten(text, BOX_TEXT_MAX - type.length)),
      type && h("text.type", { x: BOX.width - 14, y: middle }, type),
    ),
  );
}

function classes(flags) {
  return Object.keys(flags)
    .filter((name) => flags[name])
    .join(" ");
}

/** Names tend to differ at their ends, so the cut is in the middle. */
function shorten(text, lengthMax) {
  const characters = [...text];
  if (characters.length <= lengthMax) return text;

  const kept = Math.floor((lengthMax - 1) / 2);
  return [...characters.slice(0, kept), "…", ...characters.slice(-kept)].join("");
}
