// Requests to the REST API, with a bearer token if the server requires one.

import { findElement } from "./dom.js";

const TOKEN_KEY = "playhead-token";
const RETRY_DELAY_MS = 2000;
const pendingRetries = new Set();
let tokenPrompt;

/** Rejects with the server's error message. The error has no `status` if the server was unreachable. */
export async function fetchJson(path, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  for (;;) {
    await tokenPrompt;
    const token = sessionStorage.getItem(TOKEN_KEY);
    const headers = token ? { Authorization: `Bearer ${token}` } : {};
    const response = await fetch(`api/v1/${path}?${query}`, { headers, cache: "no-store" }).catch(() => {
      throw new Error("The server is unreachable. Retrying.");
    });
    if (response.ok) return response.json();
    if (response.status !== 401) {
      const { error } = await response.json().catch(() => ({}));
      throw Object.assign(new Error(error ?? `The server returned HTTP ${response.status}.`), { status: response.status });
    }
    if (token === sessionStorage.getItem(TOKEN_KEY)) tokenPrompt ??= promptForToken(token !== null);
  }
}

async function promptForToken(wasRejected) {
  const dialog = findElement("#sign-in");
  const input = dialog.querySelector("input");
  findElement("#token-rejected").hidden = !wasRejected;
  dialog.returnValue = input.value = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  if (input.value.trim() && input.validity.valid) sessionStorage.setItem(TOKEN_KEY, input.value.trim());
  input.value = "";
  tokenPrompt = undefined;
}

/** Calls `load` after RETRY_DELAY_MS if `error` is a network error or has a 5xx status. */
export function scheduleRetry(error, load) {
  if (!(error.status < 500) && !pendingRetries.has(load)) {
    pendingRetries.add(load);
    setTimeout(() => pendingRetries.delete(load) && load(), RETRY_DELAY_MS);
  }
}

/**
 * Wraps `task` so that calls never overlap, and calls made during a run cause one more run.
 * Responses then arrive in order, and a drag queues no requests on the server.
 */
export function coalesceCalls(task) {
  let isRunning = false;
  let isRequested = false;
  return async () => {
    isRequested = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isRequested) {
        isRequested = false;
        await task();
      }
    } finally {
      isRunning = false;
    }
  };
}
