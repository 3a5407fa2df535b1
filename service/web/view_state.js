// The view state is stored in the URL's hash, so that any view can be bookmarked and shared.

const HASH_WRITE_DELAY_MS = 350;
const listeners = [];
let viewState = parseHash();
let writeTimer;

function parseHash() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

export const getViewState = () => viewState;
export const addViewStateListener = (listener) => listeners.push(listener);

const formatHash = (values) => `#${new URLSearchParams(Object.entries(values).filter(([, value]) => value))}`;

/** Applies `changes` at once. The URL is written after a delay, because browsers rate-limit history updates. */
export function updateViewState(changes) {
  viewState = { ...viewState, ...changes };
  writeTimer ??= setTimeout(writeHash, HASH_WRITE_DELAY_MS);
  for (const listener of listeners) listener();
}

function writeHash() {
  clearTimeout(writeTimer);
  writeTimer = undefined;
  history.replaceState(null, "", formatHash(viewState));
}

/** Returns `href` and `onclick` for a link that applies `changes` and adds a browser history entry. */
export function buildLinkProperties(changes) {
  const handleClick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    writeHash();
    history.pushState(null, "", formatHash({ ...viewState, ...changes }));
    updateViewState(changes);
  };
  return { href: formatHash({ ...viewState, ...changes }), onclick: handleClick };
}

addEventListener("hashchange", () => {
  viewState = parseHash();
  updateViewState({});
});
