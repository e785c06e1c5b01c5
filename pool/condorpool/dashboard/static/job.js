// The page of one job.

import { address } from "./address.js";
import { outlook } from "./lists.js";
import { live, notice } from "./live.js";
import {
  advised, bar, bytes, capital, card, duration, element, facts, faint, figure, having, link, moment, pill, show, table,
} from "./parts.js";

const parameters = ["schedd", "job"];
const RESOURCES = { Cpus: ["CPUs", figure], Memory: ["Memory", bytes], Disk: ["Disk", bytes], GPUs: ["GPUs", figure] };

export function jobView(signal, setTitle) {
  const { schedd, job: id } = address();
  setTitle(`Job ${id ?? ""}${schedd ? ` of ${schedd}` : ""}`);
  const [asides, rest] = [element("div", "cards"), element("div", "cards")];
  let phase, ending;
  // Other daemons answer these two, and may be slow. They start anew when the job moves on.
  const askAside = (job) => {
    const next = `${job.state} ${job.note} ${job.story.attempts.length}`;
    if (next === phase) return;
    ending?.abort();
    [phase, ending] = [next, new AbortController()];
    const both = AbortSignal.any([signal, ending.signal]);
    const waits = job.queued && (job.state !== "running" || job.note) && job.state !== "disconnected";
    asides.replaceChildren(...[
      waits && card("why", "Why it waits", "", live(both, "why", { parameters, every: 10000 }, why)),
      job.story.attempts.length > 0 && card("stderr", "The end of its stderr", "", live(both, "stderr", { parameters, every: 5000 }, stderr)),
    ].filter(Boolean));
  };
  const gone = () => {
    ending?.abort();
    phase = undefined;
    for (const part of [asides, rest]) part.replaceChildren();
  };
  const head = live(signal, "job", { parameters, every: 2000, gone }, (job) => {
    askAside(job);
    show(rest, details(job));
    return summary(job);
  });
  return [having({ id: "job" }, element("section", "", head)), asides, rest];
}

const why = ({ lines }) => lines.map((line) => element("p", "lines", line));

function stderr({ missing, attempt, text, is_running }) {
  if (missing) return faint(`${capital(missing)}.`);
  const which = faint(`Attempt ${attempt}${is_running ? ", so far" : ""}${text ? ":" : " wrote nothing to it."}`);
  return [which, text && element("pre", "", text)];
}

function summary(job) {
  const { disconnected } = job.story;
  return [
    element("p", "summary", pill(job.state), " ", disconnected ? `from ${disconnected.worker || "its machine"}: ${outlook(disconnected)}` : job.note),
    element("pre", "", job.command),
    facts([
      ["Owner", job.owner],
      ["Accounting group", job.accounting],
      [job.is_dag ? "Its graph and nodes" : "Batch", link("batch", { schedd: job.schedd, job: job.id }, job.batch)],
      ["Node", job.node && (job.is_dag ? job.node : link("batch", { schedd: job.schedd, job: job.id, node: job.node }, job.node))],
      ["Schedd", job.schedd],
      ["Submitted", moment(job.submitted)],
      ["Host", job.host && link("jobs", { query: job.host }, job.host)],
      ...Object.entries(job.places),
    ]),
  ];
}

function details(job) {
  const { attempts, events, gaps = [] } = job.story;
  const columns = [["When", (event) => moment(event.time), "lead"], ["What", (event) => event.text, "prose lead rest"]];
  return [
    !job.is_dag && card("attempts", "Attempts", "", table(ATTEMPTS, attempts, gaps.length ? "None is known." : "It has not started.")),
    card("events", "Events", job.is_dag ? "" : "half", gaps.map((gap) => notice(gap)), table(columns, events, "None is known.")),
    !job.is_dag && card("usage", "Requested and used", "half", table(USAGE, job.resources, "It requests nothing."), advised(job.advice)),
    element("section", "", element("details", "", element("summary", "", "All its attributes"), element("pre", "", job.attributes))),
  ];
}

function outcomeOf({ outcome, exit_code: code, signal, reason }) {
  if (outcome === "exited") return signal ? `killed by signal ${signal}` : `exited with code ${code}`;
  return reason ? `${outcome}: ${reason}` : outcome;
}

const known = (value, text) => value !== null && value !== undefined && text(value);

const ATTEMPTS = [
  ["Attempt", (attempt) => attempt.number],
  ["Host", (attempt) => attempt.slot, "prose"],
  ["Started", (attempt) => moment(attempt.started)],
  ["Lasted", (attempt) => known(attempt.ended, (ended) => duration(ended - attempt.started)), "figure"],
  ["CPU time", (attempt) => known(attempt.cpu_seconds, duration), "figure"],
  ["Memory", (attempt) => attempt.memory > 0 && bytes(attempt.memory), "figure"],
  ["Outcome", outcomeOf, "prose"],
];

const amount = ({ name }, value) => known(value, RESOURCES[name][1]);

const USAGE = [
  ["Resource", (resource) => RESOURCES[resource.name][0], "lead"],
  ["Requested", (resource) => amount(resource, resource.requested), "figure"],
  ["Used", (resource) => amount(resource, resource.used) || "not measured", "figure"],
  ["", ({ requested, used }) => used !== null && requested > 0 && bar(requested, { [used > requested ? "failed" : "running"]: used }), "fill"],
];
