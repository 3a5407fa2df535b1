// The side panel: the timeline of the selected application or pod, and why it is pending.

import { coalesceCalls, fetchJson, scheduleRetry } from "./api.js";
import { createBadge, createElement, findElement, updateChildren } from "./dom.js";
import { formatCount, formatDateTime, formatResources, formatTimeOfDay } from "./format.js";
import { buildLinkProperties, getViewState } from "./view_state.js";

const container = findElement("#details .explanation");
let displayedSelection;

const renderLink = (changes, text) => createElement("a", buildLinkProperties(changes), text);
const renderNote = (...content) => createElement("p", { className: "dim" }, content);

/** Parses the URL's `story` parameter, `app/ID` or `pod/ID`, into `[kind, id]`. Returns `[]` if it is neither. */
export const getSelectedObject = () => /^(app|pod)\/(.+)$/s.exec(getViewState().story ?? "")?.slice(1) ?? [];

export const loadDetails = coalesceCalls(async () => {
  const { at, story: selection } = getViewState();
  const [kind, name] = getSelectedObject();
  if (!kind) return;
  const heading = findElement("#details h2");
  if (selection !== displayedSelection) {
    displayedSelection = selection;
    updateChildren(heading, name);
    updateChildren(container, renderNote("Reading its history…"));
  }
  try {
    const explanation = await fetchJson(`why/${encodeURIComponent(selection)}`, { at });
    if (selection !== getViewState().story) return;
    updateChildren(heading, explanation.name, " ", createBadge(explanation.state));
    updateChildren(
      container,
      renderSummary(explanation),
      createElement("ol", {}, explanation.story.map(renderTimelineEntry)),
      explanation.blocked.map(renderDiagnosis),
      explanation.earlier.map(renderEarlierSubmission),
    );
  } catch (error) {
    scheduleRetry(error, loadDetails);
    updateChildren(heading, name);
    updateChildren(container, renderNote(error.message));
  }
});

function renderSummary({ kind, app, queue }) {
  const appLink = kind === "pod" && app && [" of ", renderLink({ story: `app/${app}` }, app)];
  return renderNote(kind === "pod" ? "Pod" : "Application", appLink, queue && ` in ${queue}`);
}

function renderTimelineEntry({ event, time, text }) {
  const link = renderLink({ at: `${event}` }, formatTimeOfDay(time));
  link.title = `Move the playhead to ${formatDateTime(time)}`;
  return createElement("li", {}, link, createElement("span", {}, text));
}

function renderEarlierSubmission({ submitted_at, until }) {
  return createElement("p", {}, renderLink({ at: `${until}` }, `An earlier one, submitted ${formatDateTime(submitted_at)}`));
}

function renderBulletList(heading, items) {
  const listItems = items.map((item) => createElement("li", {}, item));
  return items.length > 0 && [renderNote(heading), createElement("ul", {}, listItems)];
}

function renderConsumer({ app, used }) {
  return [app === null ? "Other schedulers" : renderLink({ story: `app/${app}` }, app), `: ${formatResources(used)}`];
}

function renderDiagnosis({ pod, pods: podCount, reason, message, obstacles: constraints }) {
  const summary = pod === null ? "The gang waits" : `${formatCount(podCount, "pod")} wait${podCount === 1 ? "s" : ""}`;
  const renderConstraint = (constraint) => [
    !message.includes(constraint.message) && createElement("p", {}, constraint.message),
    renderBulletList(`The resources of ${constraint.subject} are used by`, [
      ...constraint.holders.map(renderConsumer),
      ...(constraint.other_holders ? [`and ${formatCount(constraint.other_holders, "other application")}`] : []),
    ]),
    renderBulletList("To unblock it, do one of these", constraint.remedies.map((remediation) => remediation.text)),
  ];
  return createElement(
    "div",
    { className: "diagnosis" },
    createElement("h3", {}, `${summary}: ${reason}`),
    createElement("p", {}, message),
    constraints.map(renderConstraint),
  );
}
