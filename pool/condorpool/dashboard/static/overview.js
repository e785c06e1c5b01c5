// The pool as it is now. What a silent daemon would have said is unknown, and never zero.

import { chartCards } from "./charts.js";
import { batchTable, coverage } from "./lists.js";
import { live, poll } from "./live.js";
import {
  bar, bytes, card, counted, element, faint, figure, firstOf, having, link, moment, percent, pill, show, table, unknown,
} from "./parts.js";

const STRAINED = 0.7;
const FULL = 0.9;
const ROWS = 8;

const sum = (items, name) => items.reduce((total, item) => total + item[name], 0);
const byName = (a, b) => a.name.localeCompare(b.name, "en", { numeric: true });
const count = (title, of) => [title, (item) => figure(of(item)), "figure"];
const rows = (columns, items, ifEmpty) => firstOf(items, ROWS, (some) => table(columns, some, ifEmpty));

// A panel is [id, title, the daemon that it needs, what it shows of the overview].
const PANELS = [
  ["groups", "Worker groups", "collector", workerGroups],
  ["on-demand", "On-demand workers", "collector", onDemand],
  ["schedds", "Schedds and spool", "", schedds],
  ["access-points", "Access points", "collector", accessPoints],
  ["daemons", "Shards and daemons", "collector", daemons],
  ["decisions", "Tuner", "collector", decisions],
];
const SHARES = ["shares", "Users' shares", "negotiator", shares];

export function overview(signal, setTitle) {
  setTitle("Overview");
  const tiles = having({ id: "figures" }, element("dl", "whole"));
  const charts = chartCards();
  const bodies = new Map([SHARES, ...PANELS].map((panel) => [panel, element("div")]));
  const [sharesCard, ...cards] = [...bodies].map(([[id, title], body]) => card(id, title, "half", body));
  const draw = (now, why) => {
    show(tiles, figures(now));
    for (const [[, , daemon, render], body] of bodies) {
      const isKnown = now && (!daemon || now[daemon]);
      show(body, isKnown ? render(now) : unknown(why ?? `no answer from the ${daemon}.`));
    }
  };
  poll(signal, "overview", {
    answered({ now, timeline }) {
      draw(now);
      charts.draw(timeline);
    },
    failed: (why) => draw(null, `${why}.`),
  });
  const batches = card("batches", "DAGs and batches", "half", live(signal, "latest-batches", {}, latestBatches));
  return [element("div", "cards", tiles, charts.cards, batches, sharesCard, cards)];
}

function figures(now) {
  const groups = now?.collector?.groups;
  const tile = (title, tone, text) =>
    element("div", tone, element("dt", "", title), element("dd", text ? "" : "unknown", text || "Unknown"));
  const state = (title, name, jobs) =>
    tile(title, jobs ? name : "", Number.isInteger(jobs) && link("jobs", { state: name }, figure(jobs)));
  return [
    state("Running", "running", now?.jobs?.running),
    now?.disconnected > 0 && state("Disconnected", "disconnected", now.disconnected),
    state("Idle", "idle", now?.jobs?.idle),
    state("Held", "held", now?.jobs?.held),
    state("Failed", "failed", now?.failed),
    tile("Workers", "", groups && figure(sum(groups, "workers"))),
    tile("CPUs claimed", "", groups && `${figure(sum(groups, "busy_cpus"))} / ${figure(sum(groups, "cpus"))}`),
  ];
}

const latestBatches = (found) => [
  coverage(found.sources),
  batchTable(found, "No job is in the queue or the history.", { brief: true }),
  found.count > found.items.length && element("p", "", link("batches", {}, `All ${figure(found.count)} batches`)),
];

function shares({ negotiator: items }) {
  const used = sum(items, "used");
  const columns = [
    ["User", (share) => share.name, "prose"],
    ["Share of use", (share) => meter(used, share.used, percent(used && share.used / used)), "fill"],
    count("In use", (share) => share.used),
    count("Idle jobs", (share) => share.idle),
    count("Priority", (share) => share.priority),
  ];
  return rows(columns, items, "Nobody has used the pool yet.");
}

const meter = (total, amount, text, tone = "running") =>
  element("div", "meter", bar(total, { [tone]: amount }), element("span", "", text));

const CLAIMED = ["CPUs claimed", ({ cpus, busy_cpus: busy }) => meter(cpus, busy, `${figure(busy)} / ${figure(cpus)}`), "fill"];

function size({ workers, most, pending, draining, problem }) {
  const notes = [pending > 0 && `${pending} starting`, draining && `${draining} draining`].filter(Boolean);
  const head = most ? `${figure(workers)} of ${figure(most)}` : figure(workers);
  return [[head, ...notes].join(", "), problem && element("p", "trouble", problem)];
}

function workerGroups({ collector }) {
  const columns = [["Group", (group) => group.name], ["Workers", size, "prose"], CLAIMED];
  return rows(columns, collector.groups.sort(byName), "The collector lists no worker.");
}

function onDemand({ collector }) {
  const columns = [
    ["Owner", (group) => group.owner, "prose short"],
    ["Image", (group) => group.image || "the pool's own", "prose host"],
    ["Workers", size, "prose"],
    CLAIMED,
  ];
  return rows(columns, collector.on_demand, "None is running, and no job waits for one.");
}

function schedds(now) {
  const spool = ({ name, jobs }) => {
    const { size, free, trouble } = (jobs && now.collector?.spools[name]) ?? {};
    if (!size) return unknown();
    const tone = size - free < FULL * size ? "completed" : "failed";
    return [meter(size, size - free, `${bytes(size - free)} of ${bytes(size)}`, tone), trouble && element("p", "trouble", trouble)];
  };
  const queue = ({ jobs }) => (jobs ? counted(jobs.running + jobs.idle + jobs.held, "job") : unknown());
  const items = Object.entries(now.schedds).map(([name, jobs]) => ({ name, jobs }));
  const columns = [["Schedd", (schedd) => schedd.name], ["Queue", queue], ["Spool's volume", spool, "fill"]];
  return rows(columns, items, unknown());
}

function accessPoints({ collector }) {
  const tones = { Running: "running", Starting: "idle", Failed: "failed" };
  const doing = ({ busy, reason }) => [busy.join(", "), reason && element("p", "trouble", reason)];
  const columns = [
    ["Owner", (point) => point.owner, "prose short lead"],
    ["State", ({ state }) => pill(tones[state] ?? "removed", state.toLowerCase()), "lead"],
    ["Image", (point) => point.image || "the pool's own", "prose host"],
    ["In use for", doing, "prose"],
  ];
  return rows(columns, collector.access_points, "Nobody has one.");
}

function daemons({ collector }) {
  const items = Object.entries(collector.duty).map(([name, duty]) => ({ name, duty }));
  const load = ({ duty }) =>
    duty === null ? unknown() : meter(1, duty, percent(duty), duty < STRAINED ? "completed" : "failed");
  const columns = [["Process", (daemon) => daemon.name], ["Duty cycle", load, "fill"]];
  return rows(columns, items.sort(byName), "The collector lists no daemon.");
}

function decisions({ collector: { tuning, decisions: items } }) {
  const what = ({ setting, value, evidence, advice }) =>
    [`${setting}: ${value} `, advice && pill("idle", "advice"), faint(evidence)];
  const columns = [["When", (decision) => moment(decision.time)], ["Decision", what, "prose"]];
  const reasons = { "": "No operator tunes this pool.", Off: "Tuning is off." };
  return rows(columns, items, reasons[tuning] ?? "Nothing has needed tuning.");
}
