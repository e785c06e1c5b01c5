// The job list, and the answer to "why?". Links lead to both through the address's fragment.

import { ask, byId, element, faint, link, moment, pill, show, table } from "./parts.js";

const FIRST = 50;
const MOST = 1000;
const TYPING_PAUSE = 250;
const REFRESH = 5000;
// A search that keeps the schedd busy is repeated less often.
const REST = 20;

const COLUMNS = [
  ["Job", (job) => job.id],
  ["Owner", (job) => job.owner],
  ["Batch or node", (job) => job.batch],
  ["State", (job) => pill(job.state, job.state)],
  ["Submitted", (job) => moment(1000 * job.submitted)],
  ["Command", (job) => job.command],
  ["Where, or why not", (job) => job.note, "prose"],
  ["", (job) => link({ job: job.id, schedd: job.schedd }, "why?"), "figure"],
];

let limit = FIRST;
let latest = 0;
let timer;

export function startJobs() {
  byId("query").addEventListener("input", () => searchAnew(TYPING_PAUSE));
  byId("state").addEventListener("change", () => searchAnew(0));
  byId("more").addEventListener("click", () => searchAnew(0, Math.min(4 * limit, MOST)));
  byId("why").querySelector("button").addEventListener("click", () => byId("why").close());
  window.addEventListener("hashchange", followLink);
  searchAnew(0);
  followLink();
}

function searchAnew(delay, count = FIRST) {
  limit = count;
  latest += 1;
  byId("jobs").ariaBusy = true;
  clearTimeout(timer);
  timer = setTimeout(search, delay, latest);
}

async function search(turn) {
  const start = performance.now();
  const asked = { query: byId("query").value, state: byId("state").value, limit };
  const found = await ask("jobs", asked).catch((error) => ({ jobs: [], error: error.message }));
  if (turn !== latest) return;
  show("jobs", table(COLUMNS, found.jobs, found.error ?? "No job matches."));
  byId("jobs").ariaBusy = false;
  byId("more").hidden = !found.more || limit === MOST;
  timer = setTimeout(search, Math.max(REFRESH, REST * (performance.now() - start)), turn);
}

function followLink() {
  const { query, job, schedd = "" } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  history.replaceState(null, "", location.pathname); // so that the same link works again
  if (job) explain(job, schedd);
  if (query) {
    byId("query").value = query;
    byId("query").scrollIntoView({ behavior: "smooth" });
    searchAnew(0);
  }
}

async function explain(job, schedd) {
  const [title, body] = byId("why").children;
  title.textContent = `condor_why ${job}`;
  body.replaceChildren(faint("Asking…"));
  byId("why").showModal();
  const lines = await ask("why", { job, schedd }).catch((error) => [error.message]);
  body.replaceChildren(...lines.flat().map((line) => element("p", "", line)));
}
