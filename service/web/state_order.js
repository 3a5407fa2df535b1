// The API sorts by age, which lists long-finished objects first. The page sorts by state instead.

import { fetchJson } from "./api.js";

export const STATES = {
  apps: ["Accepted", "Resuming", "Starting", "Running", "New", "Waiting", "Failing", "Failed", "Rejected", "Completed"],
  pods: ["Pending", "Recalled", "Allocated", "Bound", "Failed", "NodeLost", "Preempted", "Deleted", "Succeeded"],
  nodes: ["Schedulable", "Cordoned"],
};

export const getDisplayState = (row) => (row.state === "Finished" ? row.outcome : row.state);

/** Fetches one page in STATES order, with `{ index, cursor }` as its cursor. Returns null once `isStale()`. */
export async function fetchPageByState(path, { cursor: startCursor, ...query }, isStale) {
  if (query.state || !["apps", "pods"].includes(path)) return fetchJson(path, { ...query, cursor: startCursor });
  const states = STATES[path];
  const getRank = (row) => states.indexOf(getDisplayState(row));
  let page = startCursor ? null : await fetchJson(path, query);
  if (page?.next === null) return { ...page, items: page.items.sort((a, b) => getRank(a) - getRank(b)) };

  const items = [];
  let remainingCount = query.limit;
  let { index, cursor } = startCursor ?? { index: 0 };
  while (index < states.length) {
    if (isStale()) return null; // otherwise the server would alternate between rebuilding two past states
    page = await fetchJson(path, { ...query, state: states[index], cursor, limit: remainingCount || 1 });
    if (!remainingCount && page.items.length) return { ...page, items, next: { index, cursor } };
    remainingCount -= page.items.length;
    items.push(...page.items.filter((row) => getRank(row) === index)); // a Failed pod may also be Deleted
    cursor = page.next;
    if (cursor === null) index++;
  }
  return { ...page, items, next: null };
}
