// Who is logged in. The token lasts as long as the tab; the password is never kept.

/** @typedef {{name: string, tags: string[], token: string}} User */

const STORAGE_KEY = "warren.session";

/** @type {User | null} */
let user = JSON.parse(sessionStorage.getItem(STORAGE_KEY));
let farewell = "";
let notify = () => {};

/** @returns {User | null} */
export function currentUser() {
  return user;
}

/**
 * @param {"policymaker" | "monitoring" | "administrator"} tag
 * @returns {boolean} Whether the user may do what that tag allows.
 */
export function hasRole(tag) {
  return user.tags.includes(tag) || user.tags.includes("administrator");
}

/** @param {User} loggedIn */
export function startSession(loggedIn) {
  user = loggedIn;
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify(user));
  notify();
}

/** @param {string[]} tags */
export function updateTags(tags) {
  if (user && String(tags) !== String(user.tags)) {
    startSession({ ...user, tags });
  }
}

/** @param {string} [reason] For the login page to show. */
export function endSession(reason = "") {
  [user, farewell] = [null, reason];
  sessionStorage.removeItem(STORAGE_KEY);
  notify();
}

/** @returns {string} Why the last session ended, unless its user ended it. */
export function endOfSession() {
  return farewell;
}

/** @param {() => void} listener */
export function onSessionChange(listener) {
  notify = listener;
}
