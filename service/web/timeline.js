// The chart of resource usage and pending pods, and the playhead on it. Times are in milliseconds.

import { coalesceCalls, fetchJson, scheduleRetry } from "./api.js";
import { createElement, findElement, updateChildren } from "./dom.js";
import { formatAmount, formatCount, formatDateTime, formatIsoTime, formatNumber, formatTimeOfDay } from "./format.js";
import { getViewState, updateViewState } from "./view_state.js";

const CHART_WIDTH = 1000;
const TICK_COUNT = 7;
const DAY_MS = 86_400_000;
const slider = findElement("#slider");

let chart = { complete: false, event: 0, waiting: [], resources: {} };
let zoom = null; // { span, end }; a null `end` follows the end of the log
let responseTime = null; // of the last response; it positions the playhead when `at` is not a timestamp

const getChartTime = (field) => Date.parse(chart[field]);
const getChartSpan = () => getChartTime("end") - getChartTime("start");
const clampValue = (value, min, max) => Math.min(Math.max(value, min), max);
const convertToDisplayUnits = (resource, value) => (resource === "cpu" ? value / 1000 : value);

function getPlayheadTime() {
  const { at } = getViewState();
  if (!at) return getChartTime("last");
  return (/^\d{4}-.*Z$/.test(at) && Date.parse(at)) || responseTime || getChartTime("last");
}

/** Returns 0 at the left edge of the chart and 1 at the right edge. */
const getPlayheadFraction = () => (getChartSpan() > 0 ? (getPlayheadTime() - getChartTime("start")) / getChartSpan() : 1);

/** Returns the cluster's approximate capacity of `resource` at the playhead, to scale meters. */
export function getCapacity(resource) {
  if (!Object.hasOwn(chart.resources, resource)) return 0;
  const values = chart.resources[resource].capacity;
  const index = clampValue(Math.floor(getPlayheadFraction() * chart.points), 0, values.length - 1);
  return convertToDisplayUnits(resource, values[index] ?? 0);
}

export function setResponseTime(time) {
  responseTime = time;
  drawTimeline();
}

export const isTimelineLoading = () => chart.complete === false;

export const loadTimeline = coalesceCalls(async () => {
  const end = zoom && (zoom.end ?? getChartTime("last"));
  const range = zoom ? { from: formatIsoTime(end - zoom.span), to: zoom.end && formatIsoTime(end) } : {};
  try {
    chart = await fetchJson("timeline", { points: 500, ...range });
    drawTimeline();
  } catch (error) {
    scheduleRetry(error, loadTimeline);
    findElement("#timeline-note").textContent = error.message;
  }
});

function buildStepPath(values, maxValue, baseline, height, isClosed) {
  if (!values.length) return "";
  const computeX = (index) => ((index * CHART_WIDTH) / chart.points).toFixed(1);
  const computeY = (value) => (baseline - (value / (maxValue || 1)) * height).toFixed(1);
  const segments = values.map((value, index) => `V${computeY(value)}H${computeX(index + 1)}`).join("");
  return isClosed ? `M0 ${baseline}${segments}V${baseline}` : `M0 ${computeY(values[0])}${segments}`;
}

export function drawTimeline() {
  const names = Object.keys(chart.resources);
  const resource = [getViewState().resource, "cpu", names[0]].find((name) => names.includes(name));
  updateChildren(findElement("#resource"), names.map((name) => createElement("option", { value: name }, name)));
  Object.assign(findElement("#resource"), { value: resource, hidden: !resource });

  const series = chart.resources[resource] ?? { used: [], capacity: [] };
  const maxAmount = Math.max(0, ...series.used, ...series.capacity);
  const maxPendingCount = Math.max(0, ...chart.waiting);
  const fraction = getPlayheadFraction();
  findElement("#plot-used").setAttribute("d", buildStepPath(series.used, maxAmount, 92, 80, true));
  findElement("#plot-capacity").setAttribute("d", buildStepPath(series.capacity, maxAmount, 92, 80, false));
  findElement("#plot-waiting").setAttribute("d", buildStepPath(chart.waiting, maxPendingCount, 140, 28, true));
  findElement("#scale-used").textContent = resource
    ? `${formatAmount(resource, convertToDisplayUnits(resource, maxAmount))} ${resource}`
    : "";
  findElement("#scale-waiting").textContent = chart.first ? `up to ${formatCount(maxPendingCount, "pod")} waiting` : "";
  findElement("#timeline-note").textContent = isTimelineLoading()
    ? `Reading history: ${formatNumber(chart.event)} events so far`
    : chart.first ? "Drag the playhead to any time" : "The log has no events yet";
  findElement("#zoom-out").disabled = !zoom;
  findElement("#zoom-in").disabled = !(getChartSpan() > 2000);
  findElement("#playhead").hidden = !chart.first || fraction < -0.001 || (zoom && fraction > 1.001);
  if (!chart.first) return;

  const [start, span] = [getChartTime("start"), getChartSpan()];
  const renderTick = (_, index) => {
    const formatTime = span > DAY_MS || !index ? formatDateTime : formatTimeOfDay;
    return createElement("span", {}, formatTime(start + (span * index) / (TICK_COUNT - 1)));
  };
  updateChildren(findElement("#ticks"), Array.from({ length: TICK_COUNT }, renderTick));
  findElement("#playhead").style.left = `${clampValue(fraction, 0, 1) * 100}%`;
  Object.assign(slider, {
    ariaValueMin: getChartTime("first"),
    ariaValueMax: getChartTime("last"),
    ariaValueNow: getPlayheadTime(),
    ariaValueText: getViewState().at ? `${formatDateTime(getPlayheadTime())} UTC` : "Live",
  });
}

function movePlayhead(time) {
  if (!chart.first) return;
  // The log has microsecond precision, so its first timestamp is passed on as the server formatted it.
  const at = time >= getChartTime("last") ? "" : time <= getChartTime("first") ? chart.first : formatIsoTime(time);
  updateViewState({ at });
  if (zoom && (time < getChartTime("start") || time > getChartTime("end"))) setZoomSpan(zoom.span);
}

function setZoomSpan(span) {
  if (!chart.first) return;
  const [first, last] = [getChartTime("first"), getChartTime("last")];
  const end = Math.max(getPlayheadTime() + span / 2, first + span);
  zoom = span >= last - first ? null : { span, end: end < last ? end : null };
  loadTimeline();
}

const scaleZoomSpan = (factor) => setZoomSpan(Math.max(1000, getChartSpan() * factor));

export function enterLiveMode() {
  updateViewState({ at: "" });
  if (zoom) setZoomSpan(zoom.span);
}

function handleDrag(event) {
  const bounds = slider.getBoundingClientRect();
  movePlayhead(getChartTime("start") + clampValue((event.clientX - bounds.left) / bounds.width, 0, 1) * getChartSpan());
}

slider.addEventListener("pointerdown", (event) => {
  if (event.button !== 0) return;
  slider.setPointerCapture(event.pointerId);
  handleDrag(event);
});
slider.addEventListener("pointermove", (event) => slider.hasPointerCapture(event.pointerId) && handleDrag(event));
slider.addEventListener("keydown", (event) => {
  const stepPlayhead = (fraction) => {
    const step = Math.max(1, getChartSpan() * Math.abs(fraction) * (event.shiftKey ? 0.1 : 1));
    movePlayhead(getPlayheadTime() + Math.sign(fraction) * step);
  };
  const action = {
    ArrowLeft: () => stepPlayhead(-0.01),
    ArrowRight: () => stepPlayhead(0.01),
    PageDown: () => stepPlayhead(-0.1),
    PageUp: () => stepPlayhead(0.1),
    Home: () => movePlayhead(getChartTime("first")),
    End: enterLiveMode,
    "+": () => scaleZoomSpan(1 / 4),
    "-": () => scaleZoomSpan(4),
  }[event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
});
findElement("#zoom-in").onclick = () => scaleZoomSpan(1 / 4);
findElement("#zoom-out").onclick = () => scaleZoomSpan(4);
findElement("#resource").onchange = (event) => updateViewState({ resource: event.target.value });
