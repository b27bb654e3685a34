// One message in full: where it came from, its properties and its payload.

import { h } from "../core/dom.js";
import { bytes } from "../core/format.js";
import { facts, name, settings } from "./layout.js";
import { exchangeLabel } from "./links.js";

/** @typedef {import("../core/dom.js").Content} Content */

/** More than fits on a line. */
const PREVIEW_LENGTH_MAX = 200;

/**
 * @param {any} message As the API gives it.
 * @param {[label: string, value: Content][]} more Facts about it that the message does not hold.
 * @returns {Content}
 */
export function messageView(message, more) {
  const { headers, ...properties } = message.properties;
  const isBinary = message.payload_encoding === "base64";
  const size = isBinary ? atob(message.payload).length : new Blob([message.payload]).size;

  const notes = [
    bytes(message.payload_bytes),
    size < message.payload_bytes && `of which the first ${bytes(size)} are shown`,
    isBinary && "in base64",
  ];
  return h(
    "div.message",
    facts([
      ["Exchange", name(exchangeLabel(message.exchange))],
      ["Routing key", message.routing_key && h("code", name(message.routing_key))],
      ...more,
      ["Properties", settings(properties)],
      ["Headers", settings(headers)],
      ["Payload", notes.filter(Boolean).join(", ")],
    ]),
    message.payload && h("pre", { tabindex: 0 }, message.payload),
  );
}

/**
 * @param {any} message
 * @returns {Content} The start of its payload, on one line.
 */
export function preview({ payload, payload_encoding }) {
  return payload_encoding === "base64" || payload === ""
    ? h("span.preview.faint", payload ? "binary" : "empty")
    : h("code.preview", payload.slice(0, PREVIEW_LENGTH_MAX));
}
