// The REST client. The token is kept in sessionStorage, and is sent only in a header.

const DEFAULT_TIMEOUT_SECONDS = 20;
// Status 0 stands for a network failure or a timeout.
const RETRYABLE_STATUSES = [0, 502, 503, 504];

export const getToken = () => sessionStorage.getItem("token");
export const saveToken = (token) => sessionStorage.setItem("token", token);
export const clearToken = () => sessionStorage.removeItem("token");

/** Return the JSON value that `saveState` stored under `key` in this tab, or null. */
export const loadState = (key) => JSON.parse(sessionStorage.getItem(key));
export const saveState = (key, value) => sessionStorage.setItem(key, JSON.stringify(value));

class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
    this.isRetryable = RETRYABLE_STATUSES.includes(status);
  }
}

/**
 * Send a request to `v1/{path}` and return the response.
 * @throws {ApiError} If the status is an error, or no response starts within `timeout` seconds.
 */
export async function sendRequest(path, options = {}) {
  const { token = getToken(), timeout = DEFAULT_TIMEOUT_SECONDS, body, headers, signal } = options;
  const timeoutController = new AbortController();
  const timer = setTimeout(() => timeoutController.abort(), 1000 * timeout);
  const response = await fetch(`v1/${path}`, {
    method: options.method,
    signal: AbortSignal.any([timeoutController.signal, signal].filter(Boolean)),
    headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json", ...headers },
    body: body && JSON.stringify(body),
  })
    .catch(() => throwNetworkError(signal))
    .finally(() => clearTimeout(timer));
  const { ok, status } = response;
  if (ok) return response;
  if (status === 401 && token === getToken()) dispatchEvent(new Event("token-rejected"));
  const problem = await response.json().catch(() => ({}));
  throw new ApiError(problem.detail ?? `The coordinator returned HTTP status ${status}.`, status);
}

function throwNetworkError(signal) {
  signal?.throwIfAborted();
  throw new ApiError("The coordinator is not responding.", 0);
}

export const fetchJson = async (path, options) =>
  (await sendRequest(path, options)).json().catch(() => throwNetworkError(options?.signal));

/** Return the page of a list that follows the cursor `after`, or the first page for null. */
export const fetchPage = (path, after, signal) =>
  fetchJson(after ? `${path}?${new URLSearchParams({ after })}` : path, { signal });

/** Return the items of all pages of a list. */
export async function fetchAllItems(path, signal, after) {
  const { items, next } = await fetchPage(path, after, signal);
  return next ? [...items, ...(await fetchAllItems(path, signal, next))] : items;
}
