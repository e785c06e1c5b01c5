// The page of one batch or DAG.

import { address, amended } from "./address.js";
import { graphCards } from "./graph.js";
import { coverage, jobList, progress, statePill } from "./lists.js";
import { live } from "./live.js";
import {
  advised, card, counted, element, facts, faint, figure, firstOf, having, link, moment, pill, show, table,
} from "./parts.js";

const CAUSES = 8;

export function batchView(signal, setTitle) {
  setTitle(`The batch of job ${address().job ?? ""}`);
  const [graph, findings] = [element("div", "cards"), element("div", "cards")];
  const gone = () => {
    graph.hidden = true;
    show(findings);
  };
  const head = live(signal, "batch", { parameters: ["schedd", "job"], gone }, (batch) => {
    graph.hidden = !batch.progress.is_dag; // after a restore, the id may be another job's
    setTitle(batch.progress.name);
    if (batch.progress.is_dag && !graph.firstChild) graph.append(...graphCards(signal));
    show(findings, failures(batch), batch.advice.length > 0 && card("advice", "The request that would have fitted", "", advised(batch.advice)));
    return summary(batch);
  });
  return [having({ id: "batch" }, element("section", "", head)), graph, findings, card("list", "Its jobs", "", jobList(signal))];
}

function summary({ progress: batch, unlisted, parent, sources }) {
  const { schedd, total, done, failed, is_dag } = batch;
  const untold = unlisted && !is_dag ? `, ${figure(unlisted)} not listed` : "";
  const fared = `${figure(done)} of ${counted(total, is_dag ? "node" : "job")} succeeded${failed ? `, ${figure(failed)} failed` : ""}${untold}`;
  return [
    coverage(sources),
    element("p", "summary", statePill(sources, batch), " ", fared),
    progress(batch),
    facts([
      ["Owner", batch.owner],
      ["Schedd", schedd],
      ["Submitted", moment(batch.submitted)],
      ["The DAG's own job", is_dag && link("job", { schedd, job: batch.job }, batch.job)],
      ["Sub-DAG of", parent && link("batch", { schedd, job: parent }, parent)],
      ["Not yet queued, or forgotten", unlisted && counted(unlisted, "job")],
    ]),
  ];
}

function failures({ failures: groups, cause_count: causes, progress: { schedd } }) {
  const all = ({ cause, count }) =>
    having({ href: amended({ cause, state: "", query: "", page: "" }), "data-leads-to": "list" }, element("a", "", counted(count, "job")));
  const columns = [
    ["Jobs", all, "lead"],
    ["State", (group) => pill(group.state), "lead"],
    ["Cause", (group) => group.reason, "prose wide"],
    ["Hosts", ({ hosts, host_count: count }) => hosts.join(", ") || (count > 0 && counted(count, "host")), "prose"],
    ["For example", (group) => group.examples.map((job) => [link("job", { schedd, job }, job), " "]), "prose spaced"],
  ];
  return groups.length > 0 && card("failures", "Failed jobs, by cause", "",
    firstOf(groups, CAUSES, (some) => table(columns, some, "", (group) => group.cause)),
    causes > groups.length && faint(`${counted(causes - groups.length, "rarer cause")}: see the list below.`));
}
