// Elements, error handling and polling that the screens share.

import { createButton, html, setChildren } from "../view/dom.js";

const POLL_INTERVAL_SECONDS = 3;
const RETRY_DELAY_SECONDS = 1;
export const NO_SITES_MESSAGE = "You have no access to any site. Contact your administrator.";

/** Return the heading of a screen, and set the document's title to `title`. */
export function createHeading(title, ...actions) {
  document.title = `${title} · ORION`;
  return html`<div class="heading"><h1>${title}</h1><div class="actions">${actions}</div></div>`;
}

export const createAlert = (...content) => html`<p class="alert" role="alert">${content}</p>`;

export const createStateBadge = (state, label = state) =>
  html`<span class="state ${state}">${label}</span>`;

/** Return the content of a chip: `label` and a button that calls `onRemove`. */
export const createRemovable = (label, onRemove) => [
  label,
  createButton("×", onRemove, { "aria-label": `Remove: ${label}` }),
];

export const formatTime = (timestamp) =>
  new Date(timestamp).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/** Return an event handler that runs one `action` at a time, and shows its error in `alert`. */
export function createActionHandler(alert, action) {
  let isRunning = false;
  return async (event) => {
    event.preventDefault();
    if (isRunning) return;
    isRunning = true;
    setChildren(alert);
    try {
      await action();
    } catch (error) {
      setChildren(alert, error.message).scrollIntoView({ block: "nearest" });
    } finally {
      isRunning = false;
    }
  };
}

const sleepSeconds = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));

/** Return the value of `load()`. Show retryable errors in `alert`, and retry until aborted. */
export async function loadWithRetry(load, alert, signal) {
  while (true) {
    signal.throwIfAborted();
    try {
      const value = await load();
      setChildren(alert);
      return value;
    } catch (error) {
      if (!error.isRetryable) throw error;
      const message = `${error.message} Retrying.`;
      if (alert.textContent !== message) setChildren(alert, message);
    }
    await sleepSeconds(RETRY_DELAY_SECONDS);
  }
}

/** Poll `load` until aborted. Call `render` only if the value changed, to preserve the focus. */
export async function pollForChanges(load, render, alert, signal) {
  let renderedJson;
  while (true) {
    const value = await loadWithRetry(load, alert, signal);
    if (JSON.stringify(value) !== renderedJson) render(value);
    renderedJson = JSON.stringify(value);
    await sleepSeconds(POLL_INTERVAL_SECONDS);
  }
}
