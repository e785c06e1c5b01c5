// What the pages are built from. Strings only ever become text nodes, so users' text stays text.

import { href } from "./address.js";

export const byId = (id) => document.getElementById(id);

export const figure = (number) => number.toLocaleString("en", { maximumFractionDigits: 1 });

export const counted = (number, noun, plural = `${noun}s`) => `${figure(number)} ${number === 1 ? noun : plural}`;

export const capital = (text) => text[0].toUpperCase() + text.slice(1);

export const percent = (share) => `${Math.round(100 * share)}%`;

export const clock = (time) => new Date(1000 * time).toLocaleTimeString("en-GB");

const DAYS = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });

export const moment = (time) => `${DAYS.format(1000 * time)}, ${clock(time)}`;

export function duration(seconds) {
  const [unit, size] = [["days", 86400], ["h", 3600], ["min", 60]].find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.round(Math.max(0, seconds) / size)} ${unit}`;
}

export function bytes(mebibytes) {
  const [unit, size] = [["TiB", 2 ** 20], ["GiB", 2 ** 10], ["MiB", 1]].find(([, size]) => mebibytes >= size) ?? ["KiB", 2 ** -10];
  return `${figure(mebibytes / size)} ${unit}`;
}

// Children that are null, false or empty are left out.
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return made;
}

export function having(attributes, made) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) made.setAttribute(name, value);
  }
  return made;
}

export function svg(tag, attributes, ...children) {
  const made = having(attributes, document.createElementNS("http://www.w3.org/2000/svg", tag));
  made.append(...children);
  return made;
}

export const faint = (...text) => element("p", "faint", ...text);

export const unknown = (why) => element("p", "unknown", element("strong", "", "Unknown"), why && `: ${why}`);

export const advised = (advice) =>
  advice.map(([verdict, text]) => element("p", "", pill(verdict === "too small" ? "failed" : "idle", verdict), " ", text));

export const pill = (tone, text = tone) => element("span", `pill ${tone}`, text);

export const link = (view, parameters, ...text) => having({ href: href(view, parameters) }, element("a", "", ...text));

export const card = (id, title, className, ...children) =>
  having({ id }, element("section", className, element("h2", "", title), ...children));

// `parts` gives an amount for each tone. The figures are always beside it, so it needs no label.
export function bar(total, parts) {
  const spans = Object.entries(parts).filter(([, amount]) => amount).map(([tone, amount]) => {
    const span = element("span", tone);
    span.style.width = `${total && Math.min(100, (100 * amount) / total)}%`;
    return span;
  });
  return element("div", "bar", spans);
}

// Pairs of a name and a value. One without a value is left out.
export const facts = (pairs) =>
  element("dl", "facts", pairs.filter(([, value]) => value).map(([name, value]) =>
    element("div", "", element("dt", "", name), element("dd", "", value))));

// A column is [title, what it shows of an item, its class]. `key` tells an item from the others.
export function table(columns, items, ifEmpty, key = () => undefined) {
  if (!items.length) return typeof ifEmpty === "string" ? faint(ifEmpty) : ifEmpty;
  columns = columns.filter(Boolean);
  const head = columns.map(([title, , kind]) => element("th", kind, title));
  const cells = (item) =>
    columns.map(([title, show, kind]) => having({ "data-title": title }, element("td", kind, show(item))));
  const rows = items.map((item) => having({ "data-key": key(item) }, element("tr", "", cells(item))));
  return element("table", "", element("thead", "", element("tr", "", head)), element("tbody", "", rows));
}

// The first items, and the others behind a disclosure.
export function firstOf(items, count, show) {
  if (items.length <= count) return [show(items)];
  const summary = element("summary", "", `${figure(items.length - count)} more`);
  return [show(items.slice(0, count)), element("details", "", summary, show(items.slice(count)))];
}

// Makes `parent` hold these children. What is still there is changed in place, and so keeps its
// focus, its selection and whether it is open.
export function show(parent, ...children) {
  const focused = document.activeElement;
  patch(parent, [...element("div", "", ...children).childNodes]);
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
}

function patch(parent, wanted) {
  const old = new Map(keyed(parent.childNodes));
  const next = keyed(wanted).map(([key, node]) => (old.has(key) ? update(old.get(key), node) : node));
  const kept = new Set(next);
  for (const node of old.values()) if (!kept.has(node)) node.remove();
  let place = parent.firstChild;
  for (const node of next) {
    if (node === place) place = node.nextSibling;
    else parent.insertBefore(node, place);
  }
}

function keyed(nodes) {
  const seen = new Map();
  return [...nodes].map((node) => {
    const kind = `${node.nodeName} ${node.id ?? ""} ${node.dataset?.key ?? ""}`;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    return [`${kind} ${seen.get(kind)}`, node];
  });
}

function update(old, wanted) {
  if (old.isEqualNode(wanted)) return old;
  if (old.nodeType === Node.TEXT_NODE) return Object.assign(old, { data: wanted.data });
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (name === "style") old.style.cssText = value; // the page's policy forbids the attribute
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patch(old, [...wanted.childNodes]);
  return old;
}
