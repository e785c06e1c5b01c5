// The lists of jobs and of batches, each with a search, a count and pages.

import { address, amend, amended } from "./address.js";
import { age, live, notice, now } from "./live.js";
import {
  bar, capital, clock, counted, duration, element, faint, figure, having, link, moment, pill, table, unknown,
} from "./parts.js";

const TYPING_PAUSE = 200;
const STATES = ["running", "disconnected", "idle", "held", "failed", "completed", "removed"];

const isWhole = (sources) => sources.length > 0 && sources.every((source) => source.is_current);

// The state of a job or a batch. One that may have changed since is grey, and says so.
export function statePill(sources, { schedd, state, queued }) {
  const { is_current, is_silent, as_of } = sources.find((source) => source.schedd === schedd);
  return queued && !is_current && (as_of || is_silent) ? pill("removed", `was ${state}`) : pill(state);
}

export function jobsView(signal, setTitle) {
  setTitle("Jobs");
  return [element("section", "", jobList(signal))];
}

export function batchesView(signal, setTitle) {
  setTitle("DAGs and batches");
  const render = (found) => [
    coverage(found.sources),
    tally(found, found.items.length, "batch", "batches"),
    batchTable(found, "No batch matches."),
    pages(found),
  ];
  const list = having({ id: "batches" }, live(signal, "batches", { parameters: ["query", "page"] }, render));
  return [element("section", "", searchBox(signal, "query", "Search batches", "Name or owner", { page: "" }), list)];
}

// All jobs, or on a batch's page those of that batch.
export function jobList(signal) {
  const render = (found) => [
    coverage(found.sources),
    stateFilter(found),
    address().cause && notice("Only the jobs of one cause. ", having({ href: amended({ cause: "", page: "" }) }, element("a", "", "Show all"))),
    tally(found, found.items.length, "job", "jobs"),
    jobTable(found),
    pages(found),
  ];
  const parameters = ["query", "state", "page", "schedd", "job", "cause"];
  return [
    searchBox(signal, "query", "Search jobs", "Id, user, batch, command, host…", { page: "" }),
    having({ id: "jobs" }, live(signal, "jobs", { parameters }, render)),
  ];
}

// An input that holds one parameter of the address. Typing also sets `others`.
export function searchBox(signal, parameter, label, placeholder, others) {
  const box = having({ type: "search", maxlength: 200, "aria-label": label, placeholder }, element("input"));
  let timer;
  box.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => signal.aborted || amend({ ...others, [parameter]: box.value }), TYPING_PAUSE);
  };
  const follow = () => (box.value = address()[parameter] ?? "");
  addEventListener("hashchange", follow, { signal });
  follow();
  return box;
}

// Says of each schedd whose jobs are not all shown as they are now, why not.
export function coverage(sources) {
  const lines = sources.flatMap(({ schedd, is_current, is_silent, as_of, known, only_last, error }) => {
    const why = is_silent ? "it does not answer" : error || "they are being read";
    if (is_current) return only_last ? [`Of the history of ${schedd}, only the last ${figure(only_last)} jobs are here.`] : [];
    if (as_of) return [`The jobs of ${schedd} are as of ${age(as_of)}: ${why}.`];
    return [`The jobs of ${schedd} are not all known: ${why}${known ? ` (${figure(known)} so far)` : ""}.`];
  });
  return element("div", "", lines.map((line) => notice(line)));
}

// Links that set one parameter, each [value, title, count, tone].
export function chips(label, parameter, choices, others) {
  const chip = ([value, title, count, tone = ""]) => {
    const current = (address()[parameter] ?? "") === value ? "true" : undefined;
    const attributes = { href: amended({ ...others, [parameter]: value }), "aria-current": current, "data-key": value };
    return having(attributes, element("a", `chip ${tone}`, title, " ", element("b", "", count)));
  };
  return having({ "aria-label": label }, element("nav", "chips", choices.map(chip)));
}

function stateFilter({ counts, sources }) {
  const count = (number = 0) => (number || isWhole(sources) ? figure(number) : "?");
  const shown = STATES.filter((name) => name !== "disconnected" || counts[name] || address().state === name);
  return chips("State", "state", [
    ["", "All", count(STATES.reduce((total, name) => total + (counts[name] ?? 0), 0))],
    ["queued", "In the queue", count(counts.queued)],
    ...shown.map((name) => [name, capital(name), count(counts[name]), name]),
  ], { page: "" });
}

function tally({ count, first }, shown, noun, plural) {
  const range = count > shown ? `${figure(first + 1)} to ${figure(first + shown)} of ` : "";
  return having({ role: "status" }, element("p", "faint tally", count > 0 && range + counted(count, noun, plural)));
}

export function pages({ page, pages: last }, parameter = "page") {
  const step = (title, to) =>
    to >= 1 && to <= last && to !== page &&
    having({ href: amended({ [parameter]: to > 1 && to }), "data-key": title }, element("a", "chip", title));
  const steps = [step("First", 1), step("Previous", page - 1), step("Next", page + 1), step("Last", last)];
  return last > 1 && having({ "aria-label": "Pages" }, element("nav", "chips pages", `Page ${figure(page)} of ${figure(last)}`, steps));
}

// What will become of a disconnected job.
export function outlook({ since, lease_ends: end, reruns }) {
  if (!end) return `its submitter is away, with no word since ${moment(since)}`;
  const fate = reruns ? "it runs again" : "it is given up";
  return `no word since ${clock(since)}; ${fate} at ${clock(end)}, in ${duration(end - now())}, unless the worker is back`;
}

const ifNone = (sources, text) => (isWhole(sources) ? faint(text) : unknown());

function jobTable({ items: jobs, sources }) {
  const inBatch = address().view === "batch";
  const batch = (job) => [!inBatch && link("batch", { schedd: job.schedd, job: job.id }, job.batch), job.node && faint(job.node)];
  const columns = [
    ["Job", (job) => link("job", { schedd: job.schedd, job: job.id }, job.id), "lead"],
    ["State", (job) => statePill(sources, job), "lead"],
    sources.length > 1 && ["Schedd", (job) => job.schedd],
    ["Owner", (job) => [job.owner, job.accounting && faint(job.accounting)], "prose short"],
    inBatch ? jobs.some((job) => job.node) && ["Node", (job) => job.node, "prose"] : ["Batch", batch, "prose"],
    ["Submitted", (job) => moment(job.submitted)],
    ["Command", (job) => element("code", "", job.command), "prose"],
    ["Host", (job) => job.host, "prose host"],
    ["Reason", (job) => (job.disconnected ? outlook(job.disconnected) : job.note), "prose"],
  ];
  return table(columns, jobs, ifNone(sources, "No job matches."), (job) => `${job.schedd} ${job.id}`);
}

export function progress({ total, done, failed, counts, is_dag }) {
  const { running, disconnected, held, removed } = counts;
  return bar(total, { completed: done, failed, running, disconnected, held, removed: !is_dag && removed });
}

export function batchTable({ items: batches, sources }, ifEmpty, { brief = false } = {}) {
  const name = (batch) => [link("batch", { schedd: batch.schedd, job: batch.job }, batch.name), " ", batch.is_dag && !brief && pill("removed", "DAG")];
  const count = (title, tone, of) => [title, (batch) => of(batch) > 0 && element("span", `count ${tone}`, figure(of(batch))), "figure"];
  const done = (batch) => element("div", "meter", progress(batch), element("span", "", `${figure(batch.done)} / ${figure(batch.total)}`));
  const columns = [
    ["Name", name, "prose host lead"],
    ["State", (batch) => statePill(sources, batch), "lead"],
    sources.length > 1 && ["Schedd", (batch) => batch.schedd],
    ["Owner", (batch) => batch.owner, "prose short"],
    !brief && ["Submitted", (batch) => moment(batch.submitted)],
    ["Done", done, "fill"],
    !brief && count("Running", "running", (batch) => batch.counts.running),
    !brief && count("Idle", "idle", (batch) => batch.counts.idle),
    !brief && count("Held", "held", (batch) => batch.counts.held),
    count("Failed", "failed", (batch) => batch.failed),
  ];
  return table(columns, batches, ifNone(sources, ifEmpty), (batch) => `${batch.schedd} ${batch.name} ${batch.submitted}`);
}
