// Links to the pages of queues, exchanges and connections.

import { exchangeInPath } from "../core/api.js";
import { h } from "../core/dom.js";
import { address } from "../core/router.js";
import { name } from "./layout.js";

/** @typedef {import("../core/dom.js").Content} Content */

/**
 * @param {string[]} parts
 * @param {string} [text] The last part, unless given.
 * @returns {Content}
 */
export function link(parts, text = parts.at(-1)) {
  return h("a", { href: address(parts) }, name(text));
}

/**
 * @param {string} vhost
 * @param {string} queue
 * @returns {Content}
 */
export function queueLink(vhost, queue) {
  return link(["queues", vhost, queue]);
}

/**
 * @param {string} vhost
 * @param {string} exchange
 * @returns {Content}
 */
export function exchangeLink(vhost, exchange) {
  return link(["exchanges", vhost, exchangeInPath(exchange)], exchangeLabel(exchange));
}

/**
 * @param {string} exchange
 * @returns {string}
 */
export function exchangeLabel(exchange) {
  return exchange || "(default)";
}
