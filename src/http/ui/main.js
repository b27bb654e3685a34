// Shows the login form, or the page that the address names, and keeps that page's data fresh.

import { createReader } from "./core/api.js";
import { render } from "./core/dom.js";
import { startPolling } from "./core/polling.js";
import { currentAddress, replaceQuery } from "./core/router.js";
import { currentUser, onSessionChange, updateTags } from "./core/session.js";
import { loginPage } from "./pages/login.js";
import { closeDialogs } from "./parts/dialog.js";
import { findPage } from "./routes.js";
import { shell } from "./shell.js";

/**
 * @typedef {object} Visit What a page gets for as long as it is shown.
 * @property {string[]} names The decoded parts of the address after the section.
 * @property {URLSearchParams} query
 * @property {(changes: Record<string, any>) => void} setQuery Also loads again.
 * @property {() => void} redraw
 * @property {() => void} refresh Loads again at once.
 * @property {AbortSignal} signal Aborts when the page is left.
 *
 * @typedef {object} Page
 * @property {string} title
 * @property {(read: import("./core/api.js").Reader) => Promise<any>} [load]
 * @property {(data: any) => import("./core/dom.js").Content} view
 * @property {boolean} [isStill] Loads only when asked to.
 */

const REFRESH_PERIOD_MS = 2000;

const root = document.getElementById("app");
let leaving = new AbortController();
let visitCount = 0;

function show() {
  leaving.abort();
  leaving = new AbortController();
  closeDialogs();

  if (currentUser()) {
    visit(leaving.signal);
  } else {
    showLogin(leaving.signal);
  }
}

function showLogin(signal) {
  const redraw = () => signal.aborted || render(root, view());
  const view = loginPage(redraw);

  document.title = "Log in · Warren";
  redraw();
  root.querySelector("input").focus();
}

function visit(signal) {
  const { section, names, query } = currentAddress();
  const state = { key: ++visitCount, section, names, data: undefined, error: null, missing: [] };

  const redraw = () => signal.aborted || render(root, shell(page, state, { redraw, refresh }));
  const refresh = () => poller.now();
  const setQuery = (changes) => {
    replaceQuery(query, changes);
    redraw();
    refresh();
  };
  const page = findPage(section, names)({ names, query, setQuery, redraw, refresh, signal });

  async function load(attempt) {
    const read = createReader(attempt);
    const outcome = await Promise.resolve(page.load?.(read) ?? null).then(
      (data) => ({ data, error: null, missing: [...read.missing], loadedAt: Date.now() }),
      (error) => ({ error }),
    );

    if (!attempt.aborted) {
      Object.assign(state, outcome);
      redraw();
    }
  }
  const poller = startPolling(load, page.isStill ? null : REFRESH_PERIOD_MS, signal);

  document.title = `${page.title} · Warren`;
  redraw();
  scrollTo(0, 0);
  root.querySelector("main").focus({ preventScroll: true });
}

addEventListener("hashchange", show);
onSessionChange(show);
show();

// The tags may have changed since the login. If this fails, so does the page, which says why.
if (currentUser()) {
  const read = createReader(leaving.signal);
  read.one(["whoami"]).then(
    (user) => updateTags(user.tags),
    () => {},
  );
}
