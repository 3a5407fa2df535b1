// Formats amounts and times for display. Times are UTC, as in all of Playhead's output.

const DECIMAL_SUFFIXES = { m: 1e-3, "": 1, k: 1e3, M: 1e6, G: 1e9, T: 1e12, P: 1e15, E: 1e18 };
const BINARY_SUFFIXES = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

export const formatNumber = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 3 : 1 });
export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Converts a Kubernetes quantity such as `500m` or `64Gi` to a number. */
export function parseQuantity(quantity) {
  if (typeof quantity !== "string") return undefined;
  const suffix = quantity.replace(/^[-\d.]+/, "");
  return parseFloat(quantity) * (DECIMAL_SUFFIXES[suffix] ?? 1024 ** BINARY_SUFFIXES.indexOf(suffix));
}

export function formatAmount(resource, value) {
  if (!/^(memory|.*storage|hugepages-.*)$/.test(resource) || value < 1024) return formatNumber(value);
  const exponent = Math.min(Math.floor(Math.log2(value) / 10), BINARY_SUFFIXES.length - 1);
  return formatNumber(Math.round((value / 1024 ** exponent) * 10) / 10) + BINARY_SUFFIXES[exponent];
}

export const formatResources = (quantities) =>
  Object.entries(quantities).map(([name, value]) => `${name} ${formatAmount(name, parseQuantity(value))}`).join(", ");

export const formatIsoTime = (time) => new Date(time).toISOString();
export const formatTimeOfDay = (time) => formatIsoTime(time).slice(11, 19);
export const formatDateTime = (time) => `${formatIsoTime(time).slice(0, 10)} ${formatTimeOfDay(time)}`;
