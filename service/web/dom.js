// Creates all elements. Strings become text nodes, so log content is never parsed as markup.

export const findElement = (selector) => document.querySelector(selector);

/** `properties` that begin with `--` are CSS variables. `children` that are null or false are skipped. */
export function createElement(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("--")) element.style.setProperty(name, value);
    else element[name] = value;
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

/** Replaces the children of `parent` only if they differ, so that a refresh keeps the text selection and focus. */
export function updateChildren(parent, ...children) {
  const newNodes = [...createElement("div", {}, children).childNodes];
  const isUnchanged = (node, index) => node.isEqualNode(parent.childNodes[index]);
  if (newNodes.length === parent.childNodes.length && newNodes.every(isUnchanged)) return;
  const focusIndex = [...parent.querySelectorAll("a, button")].indexOf(document.activeElement);
  parent.replaceChildren(...newNodes);
  parent.querySelectorAll("a, button")[focusIndex]?.focus({ preventScroll: true });
}

const STATES_BY_SEVERITY = {
  success: ["Starting", "Running", "Allocated", "Bound", "Schedulable"],
  warning: ["Accepted", "Pending", "Resuming", "Recalled", "Cordoned", "Draining"],
  failure: ["Rejected", "Failing", "Failed", "NodeLost", "Preempted"],
};

export function createBadge(state) {
  const severity = Object.keys(STATES_BY_SEVERITY).find((name) => STATES_BY_SEVERITY[name].includes(state)) ?? "";
  return createElement("span", { className: `badge ${severity}` }, state);
}

/** Each of `columns` is `[heading, row => content, className]`. */
export function createTable(columns, rows, isSelected = () => false) {
  const createCell = (row, [, renderContent, className = ""]) => {
    const cell = createElement("td", { className }, renderContent(row));
    cell.title = cell.textContent;
    return cell;
  };
  const createRow = (row) =>
    createElement("tr", { className: isSelected(row) ? "selected" : "" }, columns.map((column) => createCell(row, column)));
  const headings = columns.map(([heading, , className = ""]) => createElement("th", { className, scope: "col" }, heading));
  const header = createElement("thead", {}, createElement("tr", {}, headings));
  return createElement("table", {}, header, createElement("tbody", {}, rows.map(createRow)));
}
