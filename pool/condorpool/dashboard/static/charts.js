// The three charts over time, drawn as SVG. Each has a legend, and shows its values under the pointer.

import { card, clock, element, figure, percent, svg } from "./parts.js";

const MARGIN = { left: 40, right: 4, top: 8, bottom: 22 };
const MAX_LEGEND = 6;
const PALETTE = [
  "#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd",
  "#8c564b", "#e377c2", "#7f7f7f", "#bcbd22", "#17becf",
];
const TIME_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200];
const DAY = 86400;

const short = (number) => number.toLocaleString("en", { notation: "compact", maximumFractionDigits: 2 });

// The charts' cards, and a function that draws a timeline in them.
export function chartCards() {
  const counts = { least: 1, label: short, exact: figure };
  const charts = [
    new Chart("jobs-chart", "Jobs", counts),
    new Chart("slots-chart", "Slots, in CPUs", counts),
    new Chart("duty-chart", "Duty cycle", { least: 0.01, label: percent, exact: percent }),
  ];
  const draw = (timeline) => {
    const times = timeline.map((sample) => sample.time);
    seriesOf(timeline).forEach((series, index) => charts[index].show(times, series));
  };
  return { cards: charts.map((chart) => chart.card), draw };
}

function seriesOf(timeline) {
  const line = (name, color, value) => ({ name, color, values: timeline.map((at) => value(at) ?? null) });
  const area = (name, tone, value) => ({ ...line(name, `var(--${tone})`, value), filled: true });
  const daemons = [...new Set(timeline.flatMap((at) => Object.keys(at.duty)))].sort();
  return [
    ["idle", "running", "held"].map((state) => area(state, state, (at) => at.jobs?.[state])),
    [area("in the pool", "removed", (at) => at.cpus), area("claimed", "running", (at) => at.busy_cpus)],
    daemons.map((name, index) => line(name, PALETTE[index % PALETTE.length], (at) => at.duty[name])),
  ];
}

// `least` is the smallest step of the vertical axis. `label` and `exact` give a value as text.
class Chart {
  constructor(id, title, options) {
    Object.assign(this, options, { hidden: new Set(), pointer: null, times: [], series: [] });
    this.legend = element("div", "legend");
    this.plot = Object.assign(element("div", "plot"), { role: "img", ariaLabel: `${title}, over time` });
    this.card = card(id, title, "third", element("div", "chart", this.legend, this.plot));
    const point = (pointer) => Object.assign(this, { pointer }).draw();
    this.plot.onpointermove = (event) => point(event.clientX - this.plot.getBoundingClientRect().left);
    this.plot.onpointerleave = () => point(null);
    new ResizeObserver(() => this.draw()).observe(this.plot);
  }

  show(times, series) {
    const names = (list) => list.map((each) => each.name).join("\n");
    if (names(series) !== names(this.series)) {
      const listed = series.length <= MAX_LEGEND ? series : [];
      this.hidden.clear();
      this.legend.replaceChildren(...listed.map((each) => this.toggle(each)));
    }
    Object.assign(this, { times, series }).draw();
  }

  // An entry of the legend, which hides its series or shows it again.
  toggle(series) {
    const button = element("button", "", swatch(series), series.name);
    button.ariaPressed = true;
    button.onclick = () => {
      if (!this.hidden.delete(series.name)) this.hidden.add(series.name);
      button.ariaPressed = !this.hidden.has(series.name);
      this.draw();
    };
    return button;
  }

  draw() {
    if (!this.times.length || !this.plot.isConnected) return;
    const shown = this.series.filter((each) => !this.hidden.has(each.name));
    const [left, right] = [MARGIN.left, this.plot.clientWidth - MARGIN.right];
    const [top, bottom] = [MARGIN.top, this.plot.clientHeight - MARGIN.bottom];
    const [start, end] = [this.times[0], Math.max(this.times.at(-1), this.times[0] + 1)];
    const most = 1.05 * Math.max(this.least, ...shown.map((each) => Math.max(...each.values)));
    const x = (time) => left + ((right - left) * (time - start)) / (end - start);
    const y = (value) => bottom - ((bottom - top) * value) / most;

    const levels = multiples(valueStep(most, this.least), 0, most).flatMap((value) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: y(value), y2: y(value) }),
      svg("text", { x: left - 4, y: y(value) + 4, "text-anchor": "end" }, this.label(value)),
    ]);
    const moments = multiples(timeStep(end - start, (right - left) / 80), start, end)
      .filter((time) => x(time) < right - 22)
      .map((time) => svg("text", { x: x(time), y: bottom + 15, "text-anchor": "middle" }, clock(time)));
    const picture = svg("svg", {}, ...levels, ...moments, ...shown.map((each) => trace(each, this.times, x, y)));
    this.plot.replaceChildren(picture);
    if (this.pointer === null) return;

    const distances = this.times.map((time) => Math.abs(x(time) - this.pointer));
    const index = distances.indexOf(Math.min(...distances));
    const at = x(this.times[index]);
    const rows = shown
      .filter((each) => each.values[index] !== null)
      .map((each) => element("div", "", swatch(each), `${each.name}: ${this.exact(each.values[index])}`));
    const tip = element("div", "tip", clock(this.times[index]), ...rows);
    Object.assign(tip.style, at < right / 2 ? { left: `${at + 8}px` } : { right: `${right - at + 12}px` });
    picture.append(svg("line", { class: "cursor", x1: at, x2: at, y1: top, y2: bottom }));
    this.plot.append(tip);
  }
}

// The line of one series, and the area under it. A value that is null leaves a gap in both.
function trace({ color, values, filled }, times, x, y) {
  const runs = [[]];
  values.forEach((value, index) =>
    value === null ? runs.push([]) : runs.at(-1).push([x(times[index]), y(value)]));
  const path = (kind, outline) =>
    svg("path", { class: kind, d: runs.filter((run) => run.length).map(outline).join("") });
  const stroke = (run) => `M${run.join("L")}`;
  const under = (run) => `${stroke(run)}V${y(0)}H${run[0][0]}Z`;
  const group = svg("g", { class: "trace" }, ...(filled ? [path("area", under)] : []), path("stroke", stroke));
  group.style.color = color;
  return group;
}

// 1, 2 or 5 times a power of ten, so that at most four steps reach `most`.
function valueStep(most, least) {
  const power = 10 ** Math.floor(Math.log10(most / 4));
  return Math.max(least, [1, 2, 5, 10].map((factor) => factor * power).find((step) => 4 * step >= most));
}

// The shortest of which at most `room` fit in `span`.
const timeStep = (span, room) => TIME_STEPS.find((step) => room * step >= span) ?? DAY * Math.ceil(span / room / DAY);

function multiples(step, from, to) {
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, index) => (first + index) * step);
}

function swatch({ color }) {
  const made = element("span", "swatch");
  made.style.color = color;
  return made;
}
