// A paginated table of a list from the API.

import { coalesceCalls, scheduleRetry } from "./api.js";
import { createElement, createTable, updateChildren } from "./dom.js";
import { fetchPageByState } from "./state_order.js";
import { getViewState } from "./view_state.js";

/**
 * Returns a function that reloads the table in `container`. `getOptions` returns
 * `{ path, filters, buildColumns, isSelected, emptyText }` for the current view state, or a falsy value for no table.
 * `onPage` receives each page, or null after an error.
 */
export function createListLoader(container, limit, getOptions, onPage = () => {}) {
  let loadedQueryKey;
  let cursors = [];
  let nextCursor = null;

  const renderPageButton = (label, disabled, updateCursors) =>
    createElement("button", { type: "button", disabled, onclick: () => (updateCursors(), loadPage()) }, label);

  // A double click pushes the cursor only once.
  const pushNextCursor = () => nextCursor !== null && nextCursor !== cursors.at(-1) && cursors.push(nextCursor);
  const renderPager = () =>
    createElement(
      "div",
      { className: "pager" },
      createElement("span", { className: "dim" }, `Page ${cursors.length + 1}`),
      renderPageButton("Previous", !cursors.length, () => cursors.pop()),
      renderPageButton("Next", nextCursor === null, pushNextCursor),
    );

  const loadPage = coalesceCalls(async () => {
    const options = getOptions();
    if (!options) return updateChildren(container);
    const { at } = getViewState();
    const queryKey = JSON.stringify([options.path, options.filters, at]);
    if (queryKey !== loadedQueryKey) [loadedQueryKey, cursors, container.ariaBusy] = [queryKey, [], true];
    try {
      const query = { ...options.filters, at, limit, cursor: cursors.at(-1) };
      const page = await fetchPageByState(options.path, query, () => getViewState().at !== at);
      if (!page) return;
      nextCursor = page.next ?? null;
      onPage(page);
      const content = page.items.length
        ? createTable(options.buildColumns(page.items), page.items, options.isSelected)
        : options.emptyText && createElement("p", { className: "empty" }, options.emptyText);
      updateChildren(container, content, (nextCursor !== null || cursors.length > 0) && renderPager());
    } catch (error) {
      scheduleRetry(error, loadPage);
      cursors = [];
      onPage(null);
      updateChildren(container, createElement("p", { className: "empty error" }, error.message));
    }
    container.ariaBusy = false;
  });
  return loadPage;
}
