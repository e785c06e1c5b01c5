// Keeps the page up to date.

import { drawCharts } from "./charts.js";
import { startJobs } from "./jobs.js";
import { showPanels } from "./panels.js";
import { ask, byId, element, show } from "./parts.js";

const REFRESH = 2000;

const showProblems = (texts) => show("problems", ...texts.map((text) => element("li", "", text)));

async function refresh() {
  const answer = await ask("overview").catch(() => null);
  setTimeout(refresh, REFRESH);
  if (!answer) {
    showProblems(["The dashboard command has stopped, so this page is out of date."]);
    return;
  }
  const { now, timeline } = answer;
  document.title = `${now.pool} · condorpool`;
  byId("pool").textContent = now.pool;
  byId("updated").textContent = `As of ${new Date(1000 * now.time).toLocaleTimeString("en-GB")}`;
  showProblems(now.problems);
  showPanels(now);
  drawCharts(timeline);
}

refresh();
startJobs();
