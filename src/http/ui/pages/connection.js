// One connection, with its channels.

import { h } from "../core/dom.js";
import { count, duration, moment, rate } from "../core/format.js";
import { go } from "../core/router.js";
import { closeButton, connectionLabel } from "../parts/consumers.js";
import {
  badge,
  card,
  empty,
  facts,
  heading,
  inline,
  name,
  settings,
  tiles,
} from "../parts/layout.js";
import { createList } from "../parts/list.js";
import { figure } from "../parts/table.js";
import { byteRate, connectionState } from "./connections.js";

const CHANNEL_COLUMNS = [
  { label: "Channel", sort: "number", cell: (it) => it.number },
  { label: "Mode", cell: mode },
  figure("Consumers", "consumer_count", count),
  figure("Prefetch", "prefetch_count", (limit) => (limit ? count(limit) : "no limit")),
  figure("Unacked", "messages_unacknowledged", count),
  figure("Unconfirmed", "messages_unconfirmed", count),
  figure("Publish", "message_stats.publish_details.rate", rate),
  figure("Deliver", "message_stats.deliver_get_details.rate", rate),
  figure("Ack", "message_stats.ack_details.rate", rate),
];

/** @type {(visit: import("../main.js").Visit) => import("../main.js").Page} */
export function connectionPage(visit) {
  const [title] = visit.names;
  const path = ["connections", title];
  const channels = createList(visit, {
    path: () => [...path, "channels"],
    fields: ["confirm", "transactional", ...CHANNEL_COLUMNS.flatMap((it) => it.sort ?? [])],
    columns: CHANNEL_COLUMNS,
    keyOf: (channel) => channel.number,
    narrowing: () => ({ sort: visit.query.get("sort") ?? "number" }),
    whenEmpty: () => empty("No channels"),
  });

  function view([connection, page]) {
    const { capabilities, ...client } = connection.client_properties;

    return [
      heading(connectionLabel(connection), {
        section: "connections",
        note: inline(h("span", title), connectionState(connection)),
        actions: closeButton(connection, () => go(["connections"]), "danger"),
      }),
      tiles([
        ["Channels", count(connection.channels)],
        ["From client", byteRate(connection.recv_oct_details.rate)],
        ["To client", byteRate(connection.send_oct_details.rate)],
        ["Connected for", duration((Date.now() - connection.connected_at) / 1000)],
      ]),
      card("Channels", channels.view(page)),
      h(
        "div.columns",
        card("Details", details(connection)),
        card(
          "Client",
          facts([
            ["Properties", settings(client) ?? "none"],
            ["Capabilities", settings(capabilities ?? {})],
          ]),
        ),
      ),
    ];
  }

  return { title, load: (read) => Promise.all([read.one(path), channels.load(read)]), view };
}

function mode({ confirm, transactional }) {
  return inline(confirm && badge("confirms"), transactional && badge("transactions"));
}

function details(connection) {
  return facts([
    ["User", name(connection.user)],
    ["Vhost", name(connection.vhost)],
    ["Node", name(connection.node)],
    ["Protocol", connection.protocol],
    ["Login", connection.auth_mechanism],
    ["Heartbeat", connection.timeout ? `${connection.timeout} s` : "off"],
    ["Connected", moment(connection.connected_at)],
  ]);
}
