// A queue's consumers, and the form that closes a connection.

import { call, headerBytes } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, counted } from "../core/format.js";
import { currentUser, hasRole } from "../core/session.js";
import { openForm, toast } from "./dialog.js";
import { textField } from "./fields.js";
import { badge, button, card, empty, inline, name } from "./layout.js";
import { link } from "./links.js";
import { figure, table } from "./table.js";

/** @typedef {import("../core/dom.js").Content} Content */

const CONSUMERS_SHOWN_MAX = 50;

/**
 * @param {import("../main.js").Visit} visit
 * @param {any[]} consumers
 * @returns {Content} Those that hold the most messages come first.
 */
export function consumersCard(visit, consumers) {
  const closing = ({ channel_details: it }) =>
    closeButton({ ...it, name: it.connection_name }, visit.refresh, "quiet");
  const columns = [
    { label: "Connection", kind: "main", cell: (it) => connection(it.channel_details) },
    { label: "Consumer tag", cell: tag },
    { label: "User", cell: (it) => name(it.channel_details.user) },
    figure("Prefetch", "prefetch_count", (limit) => (limit ? count(limit) : "no limit")),
    figure("Unacked", "messages_unacknowledged", count),
    { label: "Actions", kind: "controls", cell: closing },
  ];

  const shown = consumers
    .toSorted((one, other) => other.messages_unacknowledged - one.messages_unacknowledged)
    .slice(0, CONSUMERS_SHOWN_MAX);
  const cut = `The ${shown.length} of ${counted(consumers.length, "consumer")} that hold the most`;

  return card(
    "Consumers",
    shown.length > 0
      ? table(columns, shown, (it) => [it.channel_details.name, it.consumer_tag])
      : empty("No consumers", "Messages wait here until a client subscribes."),
    shown.length < consumers.length && h("span.faint", cut),
  );
}

/**
 * @param {{name: string, user: string, user_provided_name?: any}} connection
 * @param {() => void} onClosed
 * @param {"danger" | "quiet"} kind
 * @returns {Content} Nothing, if the user may not close it.
 */
export function closeButton(connection, onClosed, kind) {
  const isAllowed = hasRole("administrator") || connection.user === currentUser().name;
  return isAllowed && button("Close connection", () => close(connection, onClosed), { kind });
}

/**
 * @param {{name: string, user_provided_name?: any}} connection
 * @returns {string} The name that the client gave, or else its addresses.
 */
export function connectionLabel({ name, user_provided_name: given }) {
  return typeof given === "string" && given ? given : name;
}

function close(connection, onClosed) {
  openForm({
    title: "Close connection",
    isDangerous: true,
    body: () => [
      h(
        "p",
        h("b", name(connectionLabel(connection))),
        " will be closed. Its unacked messages return to their queues, and its exclusive queues " +
          "are deleted. Most clients then reconnect.",
      ),
      textField("Reason", "reason", {
        value: "Closed by an operator",
        hint: "The client is told this.",
      }),
    ],
    async submit({ reason }) {
      const headers = { "x-reason": headerBytes(reason) };
      await call("DELETE", ["connections", connection.name], { headers });
      toast("Connection closed");
      onClosed();
    },
  });
}

function connection(channel) {
  const label = connectionLabel({ ...channel, name: channel.connection_name });
  const mayOpen = hasRole("monitoring") || channel.user === currentUser().name;

  return [
    mayOpen ? link(["connections", channel.connection_name], label) : name(label),
    h("small", `${channel.peer_host}:${channel.peer_port} on ${channel.node}`),
  ];
}

function tag(consumer) {
  return inline(
    h("code", name(consumer.consumer_tag)),
    !consumer.ack_required && badge("auto-ack"),
    consumer.exclusive && badge("exclusive"),
    consumer.activity_status === "single_active" && badge("active", "good"),
    consumer.activity_status === "waiting" && badge("waiting"),
  );
}
