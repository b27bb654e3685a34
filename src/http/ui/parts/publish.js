// The form that publishes a message. It stays open, and says whether the message reached a queue.

import { call, exchangeInPath } from "../core/api.js";
import { h } from "../core/dom.js";
import { openForm } from "./dialog.js";
import { checkField, selectField, sideBySide, textArea, textField } from "./fields.js";
import { callout } from "./layout.js";
import { createPairs } from "./pairs.js";

const PERSISTENT = 2;
const TRANSIENT = 1;

const ENCODINGS = [
  ["string", "Text"],
  ["base64", "Base64"],
];

/** The properties that have a field of their own, in rows of two. */
const PROPERTIES = [
  { message_id: "Message id", correlation_id: "Correlation id" },
  { reply_to: "Reply to", type: "Type" },
  { expiration: "Expiration (ms)", priority: "Priority" },
];

/**
 * @param {import("../main.js").Visit} visit
 * @param {{vhost: string, exchange?: string, queue?: string}} target
 * @param {() => void} [onPublished]
 */
export function openPublishForm(visit, { vhost, exchange = "", queue }, onPublished) {
  const headers = createPairs("Header");

  async function submit({ routing_key = queue, payload, payload_encoding, persistent, ...rest }) {
    const properties = {
      ...Object.fromEntries(Object.entries(rest).filter(([, value]) => value)),
      delivery_mode: persistent ? PERSISTENT : TRANSIENT,
    };
    if (Object.keys(headers.value()).length > 0) {
      properties.headers = headers.value();
    }

    const path = ["exchanges", vhost, exchangeInPath(exchange), "publish"];
    const body = { routing_key, payload, payload_encoding, properties };
    const { routed } = await call("POST", path, { body });

    visit.refresh();
    onPublished?.();
    return routed
      ? callout("good", "Published and routed.", null, { role: "status" })
      : callout("warning", "Not routed", "No binding matches, so the message was dropped.", {
          role: "status",
        });
  }

  const propertyRow = (row) =>
    sideBySide(Object.entries(row).map(([name, label]) => textField(label, name)));

  openForm({
    title: "Publish message",
    action: "Publish",
    dismissal: "Close",
    submit,
    body: (redraw) => [
      !queue && textField("Routing key", "routing_key"),
      textArea("Payload", "payload"),
      sideBySide(
        selectField("Encoding", "payload_encoding", ENCODINGS),
        textField("Content type", "content_type"),
      ),
      checkField("Persistent", "persistent", true),
      headers.view(redraw),
      h("details", h("summary", "More properties"), PROPERTIES.map(propertyRow)),
    ],
  });
}
