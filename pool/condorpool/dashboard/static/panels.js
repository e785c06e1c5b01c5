// The figures and tables that show the pool as it is now.

import { bar, element, faint, figure, link, moment, percent, pill, show, table } from "./parts.js";

const STRAINED = 0.7;

const sum = (items, name) => items.reduce((total, item) => total + item[name], 0);
const byName = (a, b) => a.name.localeCompare(b.name, "en", { numeric: true });
const count = (title, of) => [title, (item) => (of(item) ? figure(of(item)) : "–"), "figure"];

export function showPanels(now) {
  const groups = Object.values(now.groups).sort(byName);
  show("figures", ...figures(now.jobs, groups));
  show("batches", batches(now.batches));
  show("shares", shares(now.shares));
  show("groups", workerGroups(groups));
  show("daemons", daemons(now.duty));
  show("decisions", decisions(now));
}

function figures(jobs, groups) {
  const tile = (title, tone, text) =>
    element("div", tone, element("dt", "", title), element("dd", "", text));
  const state = (title, name) => tile(title, jobs?.[name] ? name : "", jobs ? figure(jobs[name]) : "?");
  return [
    state("Running", "running"),
    state("Idle", "idle"),
    state("Held", "held"),
    tile("Workers", "", figure(sum(groups, "workers"))),
    tile("Slots claimed", "", figure(sum(groups, "claimed_slots"))),
    tile("CPUs claimed", "", `${figure(sum(groups, "busy_cpus"))} / ${figure(sum(groups, "cpus"))}`),
  ];
}

function batches(items) {
  const name = ({ name, dag, cluster }) => {
    const query = name.endsWith(`: ${cluster}`) ? cluster : name;
    return element("span", "", link({ query }, name), " ", dag ? pill("done", "DAG") : "");
  };
  const progress = ({ total, done, failed, jobs }) =>
    bar(total, { done, running: jobs.running, held: jobs.held + failed });
  const columns = [
    ["Name", name],
    ["Owner", (batch) => batch.owner],
    ["Progress", progress, "fill"],
    ["Done", (batch) => `${figure(batch.done)} / ${figure(batch.total)}`, "figure"],
    count("Running", (batch) => batch.jobs.running),
    count("Held", (batch) => batch.jobs.held),
    ...(sum(items, "failed") ? [count("Failed", (batch) => batch.failed)] : []),
  ];
  return table(columns, items, "The queue is empty.");
}

function shares(items) {
  const used = sum(items, "used");
  const columns = [
    ["User", (share) => share.name],
    ["Share of use", (share) => bar(used, { running: share.used }), "fill"],
    ["", (share) => percent(used && share.used / used), "figure"],
    count("In use", (share) => share.used),
    count("Idle jobs", (share) => share.idle),
    count("Priority", (share) => share.priority),
  ];
  return table(columns, items, "Nobody has used the pool yet.");
}

function workerGroups(groups) {
  const size = ({ workers, most, pending, draining, problem }) => {
    const notes = [pending && `${pending} starting`, draining && `${draining} draining`, problem];
    const head = most ? `${figure(workers)} of ${figure(most)}` : figure(workers);
    return element("div", "", head, faint(notes.filter(Boolean).join(", ")));
  };
  const columns = [
    ["Group", (group) => group.name],
    ["Workers", size, "prose"],
    ["CPUs claimed", (group) => bar(group.cpus, { running: group.busy_cpus }), "fill"],
    ["", (group) => `${figure(group.busy_cpus)} / ${figure(group.cpus)}`, "figure"],
  ];
  return table(columns, groups, "No worker has joined.");
}

function daemons(duties) {
  const items = Object.entries(duties).map(([name, duty]) => ({ name, duty }));
  const columns = [
    ["Process", (daemon) => daemon.name],
    ["Duty cycle", ({ duty }) => bar(1, { [duty < STRAINED ? "done" : "held"]: duty }), "fill"],
    ["", (daemon) => percent(daemon.duty), "figure"],
  ];
  return table(columns, items.sort(byName), "The collector does not answer.");
}

function decisions({ tuning, decisions: items }) {
  const what = ({ setting, value, evidence, advice }) =>
    element("div", "", `${setting}: ${value} `, advice ? pill("idle", "advice") : "", faint(evidence));
  const columns = [
    ["When", (decision) => moment(1000 * decision.time)],
    ["Decision", what, "prose"],
  ];
  const reasons = { "": "No operator tunes this pool.", Off: "Tuning is off." };
  return table(columns, items, reasons[tuning] ?? "Nothing has needed tuning.");
}
