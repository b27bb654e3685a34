// Repeats a task: never twice at once, and not while the tab is hidden.

/** After a slow answer, the pause is this many times as long, so that a busy node is spared. */
const PAUSE_PER_WORK = 10;

/** Short enough to keep a trace, which lapses after 10 s. */
const PAUSE_MAX_MS = 6000;

/**
 * @param {(attempt: AbortSignal) => Promise<void>} task Its signal aborts if it is overtaken.
 * @param {number | null} periodMs Null runs it at the start, and then only when asked.
 * @param {AbortSignal} signal Ends the polling.
 * @returns {{now: () => void}}
 */
export function startPolling(task, periodMs, signal) {
  let timer;
  let attempt = new AbortController();
  let isOverdue = false;

  function stop() {
    clearTimeout(timer);
    attempt.abort();
  }

  async function now() {
    stop();
    if (signal.aborted) return;

    const [own, startMs] = [(attempt = new AbortController()), performance.now()];
    isOverdue = false;
    await task(own.signal);

    if (periodMs !== null && !own.signal.aborted) {
      const pauseMs = Math.min((performance.now() - startMs) * PAUSE_PER_WORK, PAUSE_MAX_MS);
      timer = setTimeout(whenVisible, Math.max(periodMs, pauseMs));
    }
  }

  function whenVisible() {
    isOverdue = true;
    if (!document.hidden) now();
  }

  document.addEventListener("visibilitychange", () => isOverdue && whenVisible(), { signal });
  signal.addEventListener("abort", stop);
  now();
  return { now };
}
