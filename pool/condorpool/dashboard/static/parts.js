// What the page is built from. Strings only ever become text nodes, so users' text stays text.

export const byId = (id) => document.getElementById(id);

export const figure = (number) => number.toLocaleString("en", { maximumFractionDigits: 1 });

export const percent = (share) => `${Math.round(100 * share)}%`;

export const moment = (time) =>
  new Date(time).toLocaleString([], {
    month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23",
  });

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

export const faint = (text) => element("p", "faint", text);

export const pill = (tone, text) => element("span", `pill ${tone}`, text);

export function link(parameters, text) {
  return Object.assign(element("a", "", text), { href: `#${new URLSearchParams(parameters)}` });
}

// `parts` gives an amount for each tone.
export function bar(total, parts) {
  const spans = Object.entries(parts).map(([tone, amount]) => {
    const span = element("span", tone);
    span.style.width = `${total && (100 * amount) / total}%`;
    return span;
  });
  return element("div", "bar", ...spans);
}

// A column is [title, what it shows of an item, its class].
export function table(columns, items, ifEmpty) {
  if (!items.length) return faint(ifEmpty);
  const head = columns.map(([title, , kind = ""]) => element("th", kind, title));
  const row = (item) => columns.map(([, show, kind = ""]) => element("td", kind, show(item)));
  const rows = [head, ...items.map(row)].map((cells) => element("tr", "", ...cells));
  return element("table", "", ...rows);
}

// What has not changed is left alone, and so keeps its selection and focus.
export function show(id, ...children) {
  const parent = byId(id);
  const same = (child, index) => child.isEqualNode(parent.children[index]);
  if (children.length !== parent.children.length || !children.every(same)) {
    parent.replaceChildren(...children);
  }
}

export async function ask(name, parameters = {}) {
  const response = await fetch(`${name}?${new URLSearchParams(parameters)}`);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
