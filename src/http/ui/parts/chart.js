// A chart of a few series over time. Its legend gives the newest values, or those under the pointer.

import { h } from "../core/dom.js";
import { clock, compact, count, rate } from "../core/format.js";
import { card } from "./layout.js";

/** The drawing is stretched to fit, so these are only its own units. */
const [WIDTH, HEIGHT] = [1000, 100];

const SPAN_MIN_MS = 60_000;
const GRID_STEPS = 4;

const DEPTHS = [
  { field: "messages_ready", label: "Ready", colour: "teal" },
  { field: "messages_unacknowledged", label: "Unacked", colour: "amber" },
];
const RATES = [
  { field: "publish_rate", label: "Publish", colour: "blue" },
  { field: "deliver_rate", label: "Deliver", colour: "teal" },
  { field: "ack_rate", label: "Ack", colour: "violet" },
];

/**
 * @param {() => void} redraw
 * @returns {(samples: any[]) => import("../core/dom.js").Content} Draws depths and rates from
 *   samples like those of `/api/history`, the oldest first.
 */
export function createCharts(redraw) {
  const depths = createChart("Queued messages", DEPTHS, count, redraw);
  const rates = createChart("Message rates", RATES, rate, redraw);
  return (samples) => h("div.columns", depths(samples), rates(samples));
}

function createChart(title, series, format, redraw) {
  let pointer = null;
  const pointAt = (fraction) => {
    pointer = fraction;
    redraw();
  };
  const listeners = {
    onpointerleave: () => pointAt(null),
    onpointermove: ({ clientX, currentTarget }) => {
      const box = currentTarget.getBoundingClientRect();
      pointAt((clientX - box.left) / box.width);
    },
  };

  return (samples) => {
    const end = samples.at(-1)?.timestamp ?? Date.now();
    const span = Math.max(end - (samples[0]?.timestamp ?? end), SPAN_MIN_MS);
    const top = ceiling(samples.flatMap((sample) => series.map(({ field }) => sample[field])));
    const x = (sample) => WIDTH * (1 - (end - sample.timestamp) / span);
    const y = (value) => HEIGHT * (1 - value / top);

    const distance = (sample) => Math.abs(x(sample) - pointer * WIDTH);
    const pointed = pointer !== null && samples.toSorted((a, b) => distance(a) - distance(b))[0];
    const entry = ({ field, label, colour }) =>
      h("span", { class: colour }, label, h("b", format((pointed || samples.at(-1))?.[field])));

    const levels = Array.from({ length: GRID_STEPS + 1 }, (_, i) => top * (1 - i / GRID_STEPS));
    const times = pointed ? [null, pointed.timestamp, null] : [end - span, end - span / 2, end];
    const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" };

    const chart = h(
      "div.chart",
      labels("levels", levels.map(compact)),
      h(
        "svg",
        { ...frame, role: "img", "aria-label": `${title} over time`, ...listeners },
        levels.map((level) => h("path.grid", { d: `M0 ${y(level)}H${WIDTH}` })),
        series.map(({ field, colour }) =>
          curve(
            samples.map((sample) => [x(sample), y(sample[field])]),
            colour,
          ),
        ),
        pointed && h("path.pointer", { d: `M${x(pointed)} 0V${HEIGHT}` }),
      ),
      labels(
        "times",
        times.map((time) => time && clock(time)),
      ),
    );
    return card(title, chart, h("div.legend", series.map(entry)));
  };
}

function labels(kind, texts) {
  const spans = texts.map((text) => h("span", text));
  return h("div", { class: kind, "aria-hidden": "true" }, spans);
}

function curve(points, colour) {
  if (points.length === 0) return null;

  const line = `M${points.join("L")}h0`;
  const area = `${line}V${HEIGHT}H${points[0][0]}z`;
  return h("g", { class: colour }, h("path.area", { d: area }), h("path.line", { d: line }));
}

/** The top of the scale, such that every grid line is at a round number. */
function ceiling(values) {
  const step = Math.max(GRID_STEPS, ...values) / GRID_STEPS;
  const magnitude = 10 ** Math.floor(Math.log10(step));
  return [1, 2, 3, 4, 5, 6, 8, 10].find((it) => it * magnitude >= step) * magnitude * GRID_STEPS;
}
