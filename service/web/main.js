// The entry point. It renders the view state in the URL, and polls the log for new events.

import { fetchJson } from "./api.js";
import { buildAppPodColumns, COLUMN_BUILDERS } from "./columns.js";
import { getSelectedObject, loadDetails } from "./details.js";
import { createElement, findElement, updateChildren } from "./dom.js";
import { formatDateTime, formatNumber } from "./format.js";
import { createListLoader } from "./list_view.js";
import { STATES } from "./state_order.js";
import { drawTimeline, enterLiveMode, isTimelineLoading, loadTimeline, setResponseTime } from "./timeline.js";
import { addViewStateListener, getViewState, updateViewState } from "./view_state.js";

const POLL_INTERVAL_MS = 1000;
const POLLS_PER_DETAILS_RELOAD = 5; // /why is the server's most expensive query
const TABS = {
  apps: { noun: "applications", filters: ["queue"] },
  pods: { noun: "pods", filters: ["queue", "node"] },
  nodes: { noun: "nodes", filters: [] },
};

const getActiveTab = () => (Object.hasOwn(TABS, getViewState().tab ?? "") ? getViewState().tab : "apps");

function renderLogPosition(page) {
  if (!page?.event) return updateChildren(findElement("#position"));
  const time = createElement("b", {}, `${formatDateTime(page.time)} UTC`);
  updateChildren(findElement("#position"), time, ` · event ${formatNumber(page.event)}`);
  setResponseTime(Date.parse(page.time));
}

const loadQueues = createListLoader(
  findElement("#queues .rows"),
  200,
  () => ({
    path: "queues",
    buildColumns: COLUMN_BUILDERS.queues,
    isSelected: (queue) => queue.name === getViewState().queue,
  }),
  renderLogPosition,
);

const loadList = createListLoader(findElement("#list .rows"), 50, () => {
  const path = getActiveTab();
  const filters = Object.fromEntries(["name", "state", ...TABS[path].filters].map((key) => [key, getViewState()[key]]));
  const isSelected = (row) => getViewState().story === `${path.slice(0, -1)}/${row.id}`;
  const emptyText = `No ${TABS[path].noun}${Object.values(filters).some(Boolean) ? " match" : ""} at this time`;
  return { path, filters, buildColumns: COLUMN_BUILDERS[path], isSelected, emptyText };
});

const loadAppPods = createListLoader(findElement("#details .rows"), 20, () => {
  const [kind, app] = getSelectedObject();
  return kind === "app" && { path: "pods", filters: { app }, buildColumns: buildAppPodColumns };
});

function renderControls() {
  const [viewState, activeTab] = [getViewState(), getActiveTab()];
  const renderFilterChip = (key) =>
    createElement("button", { type: "button", onclick: () => updateViewState({ [key]: "" }) }, `${key} ${viewState[key]} ×`);
  const renderStateOption = (state) => createElement("option", { value: state }, state || "Any state");
  findElement("#live").ariaPressed = !viewState.at;
  findElement("#details").hidden = !getSelectedObject().length;
  for (const button of findElement("#tabs").children) button.ariaPressed = button.value === activeTab;
  updateChildren(findElement("#chips"), TABS[activeTab].filters.filter((key) => viewState[key]).map(renderFilterChip));
  updateChildren(findElement("#state"), ["", ...STATES[activeTab]].map(renderStateOption));
  findElement("#state").value = viewState.state ?? "";
  findElement("#filter input").value = viewState.name ?? "";
}

const loadTables = () => Promise.all([loadQueues(), loadList(), loadAppPods()]);

function renderPage() {
  renderControls();
  drawTimeline();
  loadTables();
  loadDetails();
}

/** Requests only /log while there are no new events, and nothing while the tab is hidden. */
async function pollLog() {
  const errorBanner = findElement("#error-banner");
  let lastEvent;
  let areDetailsStale = false;
  for (let pollCount = 0; ; pollCount++) {
    try {
      if (!document.hidden) {
        const { event } = await fetchJson("log");
        const [hasNewEvents, hasRecovered] = [event !== lastEvent, !errorBanner.hidden];
        [lastEvent, errorBanner.hidden] = [event, true];
        if (hasNewEvents || hasRecovered || isTimelineLoading()) await loadTimeline();
        if (hasRecovered || !pollCount || (hasNewEvents && !getViewState().at)) await loadTables();
        areDetailsStale ||= hasRecovered || (hasNewEvents && pollCount > 0 && !getViewState().at);
        if (areDetailsStale && pollCount % POLLS_PER_DETAILS_RELOAD === 0) {
          areDetailsStale = false;
          loadDetails();
        }
      }
    } catch (error) {
      Object.assign(errorBanner, { hidden: false, textContent: error.message });
    }
    await new Promise((resolve) => setTimeout(resolve, isTimelineLoading() ? POLL_INTERVAL_MS / 4 : POLL_INTERVAL_MS));
  }
}

function setSubmitHandler(selector, handleValue) {
  findElement(selector).onsubmit = (event) => {
    event.preventDefault();
    handleValue(event.target.querySelector("input").value.trim());
  };
}

setSubmitHandler("#seek", (at) => updateViewState({ at: at.toLowerCase() === "now" ? "" : at }));
setSubmitHandler("#filter", (name) => updateViewState({ name }));
findElement("#filter input").oninput = (event) => void (event.target.value || updateViewState({ name: "" }));
findElement("#state").onchange = (event) => updateViewState({ state: event.target.value });
findElement("#live").onclick = enterLiveMode;
findElement("#close-details").onclick = () => updateViewState({ story: "" });
for (const button of findElement("#tabs").children) {
  button.onclick = () => updateViewState({ tab: button.value, state: "", name: "" });
}

addViewStateListener(renderPage);
renderPage();
pollLog();
