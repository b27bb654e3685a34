// Follows a queue or an exchange live. The broker ends a trace soon after the polling stops.

import { createReader } from "../core/api.js";
import { h } from "../core/dom.js";
import { clock, counted } from "../core/format.js";
import { startPolling } from "../core/polling.js";
import { badge, button, callout, card, empty, facts, name } from "./layout.js";
import { messageView, preview } from "./message.js";

const POLL_PERIOD_MS = 500;
const EVENTS_KEPT = 200;
const PAYLOAD_SIZE_MAX = 1024;

const TONES = {
  published: "info",
  acked: "good",
  requeued: "warning",
  rejected: "warning",
  unroutable: "warning",
  dead_lettered: "critical",
  dropped: "critical",
};

/**
 * @param {import("../main.js").Visit} visit
 * @param {string} vhost
 * @param {{queue: string} | {exchange: string}} subject
 * @returns {{view: () => import("../core/dom.js").Content}}
 */
export function createTrace(visit, vhost, subject) {
  let running = null;
  let [id, events, seen, missed, error] = [undefined, [], 0, 0, null];

  async function collect(attempt) {
    try {
      const body = { ...subject, id, truncate: PAYLOAD_SIZE_MAX };
      const answer = await createReader(attempt).post(["traces", vhost], body);
      const fresh = answer.events.map((event) => ({ ...event, key: seen++ }));

      events = [...fresh.reverse(), ...events].slice(0, EVENTS_KEPT);
      [id, missed, error] = [answer.id, missed + answer.missed, null];
    } catch (failure) {
      if (attempt.aborted) return;
      error = failure;

      // Asking again would not end a refusal.
      if (failure.status >= 400 && failure.status < 500) stop();
    }
    visit.redraw();
  }

  function start() {
    [id, events, seen, missed, error] = [undefined, [], 0, 0, null];
    running = new AbortController();
    startPolling(collect, POLL_PERIOD_MS, AbortSignal.any([running.signal, visit.signal]));
  }

  function stop() {
    running?.abort();
    running = null;
  }

  function view() {
    const toggle = () => {
      (running ? stop : start)();
      visit.redraw();
    };
    const tally = [
      counted(seen, "event"),
      seen > EVENTS_KEPT && `the newest ${EVENTS_KEPT} are shown`,
      missed > 0 && `${counted(missed, "other")} came too fast to be collected`,
    ];

    const body = [
      error && callout("critical", error.message, null, { role: "alert" }),
      events.length > 0 ? h("div.entries", events.map(row)) : placeholder(),
    ];
    return card("Trace", body, [
      seen > 0 && h("span.faint", tally.filter(Boolean).join("; ")),
      running && id && badge("Live", "good"),
      button(running ? "Stop trace" : "Start trace", toggle, { kind: !running && "primary" }),
    ]);
  }

  function placeholder() {
    return running
      ? empty("Waiting for messages", "Events appear here as they happen, the newest first.")
      : empty(
          "No trace is running",
          "A trace shows each message being routed, delivered and acked.",
        );
  }

  return { view };
}

function row(event) {
  const { message } = event;
  const details = [
    ["Queue", event.queue && name(event.queue)],
    ["Reason", event.reason],
    ["Messages", event.count > 1 && event.count],
    ["Redelivered", event.redelivered && "yes"],
    ["User", event.user && name(event.user)],
    ["Connection", event.connection],
    ["Node", event.node],
  ];
  const milliseconds = String(event.timestamp % 1000).padStart(3, "0");

  return h(
    "details",
    { key: event.key },
    h(
      "summary.traced",
      h("span.faint", `${clock(event.timestamp)}.${milliseconds}`),
      h("span", badge(event.event.replace("_", "-"), TONES[event.event])),
      h("span.preview", name(message?.routing_key), event.queue && [" → ", name(event.queue)]),
      message ? preview(message) : h("span.faint", event.reason),
    ),
    message ? messageView(message, details) : h("div.message", facts(details)),
  );
}
