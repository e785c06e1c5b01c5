// Shows the view that the address names, below the banner.

import { address } from "./address.js";
import { startBanner } from "./banner.js";
import { batchView } from "./batch.js";
import { jobView } from "./job.js";
import { batchesView, jobsView } from "./lists.js";
import { overview } from "./overview.js";
import { byId, faint } from "./parts.js";

// Each takes a signal, which ends with the view, and a function that sets its title.
const VIEWS = new Map([["", overview], ["jobs", jobsView], ["batches", batchesView], ["job", jobView], ["batch", batchView]]);
const SECTIONS = { job: "jobs", batch: "batches" };

const main = document.querySelector("main");
let shown, ending;

function setTitle(title) {
  byId("title").textContent = title;
  document.title = `${title} · condorpool`;
}

function noView(_, setTitle) {
  setTitle("No such page");
  return [faint("The address names no view of the dashboard.")];
}

function route() {
  const { view, schedd, job } = address();
  const [wanted, isFirst] = [JSON.stringify([view, schedd, job]), !shown];
  if (wanted === shown) return; // its parts follow the other parameters themselves
  ending?.abort();
  [shown, ending] = [wanted, new AbortController()];
  byId("view").replaceChildren(...(VIEWS.get(view) ?? noView)(ending.signal, setTitle));
  for (const entry of document.querySelectorAll("header nav a")) {
    entry.ariaCurrent = entry.getAttribute("href") === `#${SECTIONS[view] ?? view}` ? "page" : null;
  }
  // The view fills later, so Back needs its old height to return to the same place.
  main.style.minHeight = `${history.state?.height ?? 0}px`;
  scrollTo(0, history.state?.top ?? 0);
  if (!isFirst) byId("title").focus({ preventScroll: true });
}

history.scrollRestoration = "manual";
addEventListener("scrollend", () => history.replaceState({ top: scrollY, height: main.offsetHeight }, ""));
addEventListener("hashchange", route);
// A link that changes another part of the view leads there, once that part has followed the address.
addEventListener("click", ({ target }) => {
  const part = byId(target.closest("[data-leads-to]")?.dataset.leadsTo);
  if (part) setTimeout(() => Object.assign(part, { tabIndex: -1 }).focus(), 50);
});
startBanner();
route();
