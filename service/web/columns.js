// The column definitions of each table.

import { createBadge, createElement } from "./dom.js";
import { formatAmount, formatDateTime, formatNumber, formatResources, parseQuantity } from "./format.js";
import { getDisplayState } from "./state_order.js";
import { getCapacity } from "./timeline.js";
import { buildLinkProperties } from "./view_state.js";

const renderLink = (changes, text) => text && createElement("a", buildLinkProperties(changes), text);
const renderDimText = (...text) => createElement("span", { className: "dim" }, text);
const renderPendingCount = (row) =>
  createElement("span", { className: row.pending ? "nonzero" : "" }, formatNumber(row.pending));
const renderReason = (row) => row.reason && createElement("span", { title: row.message ?? "" }, row.reason);
const renderPodLink = (pod) => renderLink({ story: `pod/${pod.id}` }, pod.name);
const renderPodState = (pod) => createBadge(getDisplayState(pod));
const renderNodeLink = (name) => renderLink({ tab: "pods", node: name, queue: "", state: "", name: "" }, name);

function listResourceNames(rows, fields) {
  const names = new Set(rows.flatMap((row) => fields.flatMap((field) => Object.keys(row[field]))));
  names.delete("pods");
  return [...new Set(["cpu", "memory", ...[...names].sort()])];
}

/** Renders a bar for `used` out of `total`. `markers` maps a CSS class name to an amount. */
function renderMeter(used, total, markers, ...labels) {
  const maxValue = Math.max(used, total, ...Object.values(markers).filter(Boolean)) || 1;
  const renderSegment = ([className, value]) =>
    value !== undefined && createElement("div", { className, "--fraction": `${(value / maxValue) * 100}%` });
  const gauge = createElement("div", { className: "gauge" }, Object.entries({ used, ...markers }).map(renderSegment));
  return createElement("div", { className: "meter" }, labels, gauge);
}

/** Renders the label of a node's or queue's allocated amount, followed by its nonzero reservations. */
function renderUsageLabels(resource, row, suffix) {
  const reservations = ["reserved", "nominated"]
    .filter((field) => row[field][resource])
    .map((field) => ` · ${field} ${formatAmount(resource, parseQuantity(row[field][resource]))}`);
  return [formatAmount(resource, parseQuantity(row.allocated[resource]) ?? 0), renderDimText(suffix, reservations)];
}

function renderQueueMeter(resource, queue, rootQueue) {
  const [used = 0, guarantee, limit] = [queue.used, queue.guaranteed, queue.max].map((quantities) =>
    parseQuantity(quantities[resource]),
  );
  const bounds = [["guaranteed", guarantee], ["max", limit]].filter(([, value]) => value !== undefined);
  const total = Math.max(getCapacity(resource), parseQuantity(rootQueue.used[resource]) ?? 0);
  const labels = bounds.map(([label, value]) => ` · ${label} ${formatAmount(resource, value)}`);
  const allocated = parseQuantity(queue.allocated[resource]) ?? 0;
  return renderMeter(used, total, { allocated, guarantee, limit }, renderUsageLabels(resource, queue, labels));
}

function renderNodeMeter(resource, node) {
  const [used = 0, total = 0] = [parseQuantity(node.used[resource]), parseQuantity(node.capacity[resource])];
  const labels = renderUsageLabels(resource, node, ` of ${formatAmount(resource, total)}`);
  const allocated = parseQuantity(node.allocated[resource]) ?? 0;
  return used + total > 0 && renderMeter(used, total, { allocated }, labels);
}

function renderQueueName(queue) {
  const path = queue.name.split(".");
  const link = renderLink({ queue: queue.name, tab: "", node: "", state: "", name: "" }, path.at(-1));
  const badge = queue.state !== "Active" && [" ", createBadge(queue.state)];
  return createElement("span", { className: "tree-node", "--depth": path.length - 1 }, link, badge);
}

export const COLUMN_BUILDERS = {
  queues: (rows) => [
    ["Queue", renderQueueName],
    ["Apps", (queue) => formatNumber(queue.apps), "number"],
    ["Running", (queue) => formatNumber(queue.running), "number"],
    ["Waiting", renderPendingCount, "number"],
    ...listResourceNames(rows, ["used", "nominated", "guaranteed", "max"]).map((resource) => [
      resource,
      (queue) => renderQueueMeter(resource, queue, rows[0]),
    ]),
  ],
  apps: () => [
    ["Application", (app) => renderLink({ story: `app/${app.id}` }, app.id)],
    ["State", (app) => createBadge(app.state)],
    ["Queue", (app) => app.queue],
    ["Running", (app) => formatNumber(app.running), "number"],
    ["Waiting", renderPendingCount, "number"],
    ["Reason", renderReason],
    ["Uses", (app) => formatResources(app.used), "optional"],
    ["User", (app) => app.user, "optional"],
    ["Submitted", (app) => renderDimText(formatDateTime(app.submitted_at))],
  ],
  pods: () => [
    ["Pod", renderPodLink],
    ["State", renderPodState],
    ["Namespace", (pod) => pod.namespace],
    ["Application", (pod) => renderLink({ story: `app/${pod.app}` }, pod.app)],
    ["Node", (pod) => renderNodeLink(pod.node)],
    ["Reason", renderReason],
    ["Requests", (pod) => formatResources(pod.requests), "optional"],
  ],
  nodes: (rows) => [
    ["Node", (node) => renderNodeLink(node.name)],
    ["State", (node) => createBadge(node.state)],
    ["Pods", (node) => formatNumber(node.pods), "number"],
    ...listResourceNames(rows, ["capacity"]).map((resource) => [resource, (node) => renderNodeMeter(resource, node)]),
    ["Taints", (node) => node.taints.map((taint) => taint.key).join(", ")],
    ["Labels", (node) => renderDimText(Object.entries(node.labels).map((pair) => pair.join("=")).join(", "))],
  ],
};

export const buildAppPodColumns = () => [
  ["Pod", renderPodLink],
  ["State", renderPodState],
  ["Node", (pod) => renderNodeLink(pod.node)],
];
