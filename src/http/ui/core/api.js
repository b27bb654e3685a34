// Calls the HTTP API. A path is a list of names, which are escaped here and nowhere else.

import { parseJson } from "./format.js";
import { currentUser, endSession, startSession } from "./session.js";

/**
 * @typedef {{query?: Record<string, any>, body?: any, headers?: Record<string, string>, signal?: AbortSignal}} Options
 * @typedef {{items: any[], page: number, page_count: number, page_size: number, filtered_count: number, total_count: number}} Paged
 *
 * @typedef {object} Reader The reads of one refresh.
 * @property {Set<string>} missing The nodes whose part some answer lacked.
 * @property {(path: string[], query?: object) => Promise<any>} one
 * @property {(path: string[], body: object) => Promise<any>} post
 * @property {(path: string[], columns: string[], query?: object) => Promise<Paged>} page
 * @property {(path: string[], columns: string[], query?: object) => Promise<any[]>} all For short lists.
 */

/** The most that the API gives. */
const PAGE_SIZE_MAX = 500;

/** A read that takes longer has met a node that hangs, and the page should say so. */
const READ_TIMEOUT_MS = 15_000;

/** Reasons that are worded for RabbitMQ's tools. */
const REWORDED = new Map([
  ["Not_Authorized", "Wrong user name or password"],
  ["Not management user", "This user has no tag that allows the web UI"],
  ["vhost_not_found", "There is no such vhost"],
  ["vhost_or_user_not_found", "There is no such vhost or user"],
]);

class ApiError extends Error {
  constructor(status, body) {
    const reason = body?.reason ?? `The node answered with status ${status}`;
    const text = REWORDED.get(reason) ?? String(reason).trim().replace(/\n+/g, ": ");

    super(text.replace(/^[a-z]+ /, capitalize) + (/[.!?]$/.test(text) ? "" : "."));
    Object.assign(this, { status, body });
  }
}

/**
 * Rejects with an error that has a `message` for people, and the answer's `status` and `body`.
 * @param {string} method
 * @param {string[]} path
 * @param {Options} [options] A `body` is sent as JSON, unless it is a file.
 * @returns {Promise<any>} The answer's body, or null.
 */
export async function call(method, path, options = {}) {
  return (await request(method, path, options)).body;
}

/**
 * @param {string} user
 * @param {string} password
 * @returns {Promise<void>}
 */
export async function logIn(user, password) {
  const headers = { authorization: `Basic ${btoa(headerBytes(`${user}:${password}`))}` };
  const { name, tags, token } = await call("POST", ["login"], { headers });
  startSession({ name, tags, token });
}

/**
 * @param {AbortSignal} [signal]
 * @returns {Reader}
 */
export function createReader(signal) {
  const missing = new Set();

  async function read(method, path, options) {
    const signals = [signal, AbortSignal.timeout(READ_TIMEOUT_MS)].filter(Boolean);
    const answer = await request(method, path, { ...options, signal: AbortSignal.any(signals) });

    const nodes = answer.headers.get("x-warren-missing-nodes")?.split(",") ?? [];
    nodes.forEach((node) => missing.add(decodeURIComponent(node.trim())));
    return answer.body;
  }

  const one = (path, query) => read("GET", path, { query });
  const post = (path, body) => read("POST", path, { body });
  const page = (path, columns, query) =>
    one(path, { page: 1, page_size: PAGE_SIZE_MAX, columns: columns.join(","), ...query });

  async function all(path, columns, query) {
    const items = [];
    for (let number = 1, count = 1; number <= count; number++) {
      const answer = await page(path, columns, { ...query, page: number });
      items.push(...answer.items);
      count = answer.page_count;
    }
    return items;
  }

  return { missing, one, post, page, all };
}

/**
 * PUT replaces what is there, which is not what someone who adds an entry means to do.
 * @param {string[]} path Of the list.
 * @param {string} name
 * @returns {Promise<void>}
 */
export async function refuseIfTaken(path, name) {
  const similar = await createReader().all(path, ["name"], { name });
  if (similar.some((it) => it.name === name)) {
    throw new Error("That name is taken.");
  }
}

/**
 * A header carries bytes, one for each character of its string.
 * @param {string} text
 * @returns {string}
 */
export function headerBytes(text) {
  return String.fromCharCode(...new TextEncoder().encode(text));
}

/**
 * @param {string} name
 * @returns {string} What a path calls that exchange.
 */
export function exchangeInPath(name) {
  return name || "amq.default";
}

async function request(method, path, { query = {}, body, headers, signal }) {
  const token = currentUser()?.token;
  const parameters = Object.entries(query).filter(([, value]) => value || value === 0);
  const url = `api/${path.map(escapeName).join("/")}?${new URLSearchParams(parameters)}`;

  let response, text;
  try {
    response = await fetch(url, {
      method,
      signal,
      // With credentials, a 401 would open the browser's own password prompt.
      credentials: "omit",
      headers: { authorization: `Bearer ${token}`, "content-type": "application/json", ...headers },
      body: body instanceof Blob ? body : JSON.stringify(body),
    });
    text = await response.text();
  } catch {
    throw new ApiError(0, { reason: "This node does not answer" });
  }

  const answer = parseJson(text) ?? null;
  if (response.ok) {
    return { body: answer, headers: response.headers };
  }
  if (answer?.error === "not_authorized" && token && token === currentUser()?.token) {
    endSession("Your session has ended. Log in again to go on.");
  }
  throw new ApiError(response.status, answer);
}

/** A browser resolves dot segments, even escaped ones, so the request would reach something else. */
function escapeName(name) {
  if (name === "." || name === "..") {
    throw new Error(`A browser can't address the name "${name}". Use an AMQP client for it.`);
  }
  return encodeURIComponent(name);
}

function capitalize(word) {
  return word[0].toUpperCase() + word.slice(1);
}
