// The pool's name, and what is wrong with it, above every view.

import { now, poll } from "./live.js";
import { byId, clock, counted, duration, element, faint, firstOf, link, show } from "./parts.js";

const MOST_LOST = 3;

// The age changes each second, and is kept from screen readers, which would repeat the whole line.
const ago = (time) => Object.assign(element("span", "", ` (${duration(now() - time)} ago)`), { ariaHidden: true });

const problem = (...text) => element("div", "problem", ...text);

function silence({ peer, answered, error }) {
  const since = answered ? [` since ${clock(answered)}`, ago(answered)] : [];
  return problem(element("strong", "", `No answer from ${peer}`), ...since, ".", error && faint(error));
}

function lost([worker, jobs]) {
  const which = link("jobs", { query: worker, state: "disconnected" }, counted(jobs, "job"));
  return problem(element("strong", "", `Lost contact with ${worker}`), ": ", which, jobs === 1 ? " is" : " are", " disconnected.");
}

export function startBanner() {
  let updated;
  poll(new AbortController().signal, "status", {
    answered(status) {
      updated = status.time;
      show(byId("pool"), status.pool);
      show(byId("updated"), clock(updated));
      show(
        byId("problems"),
        status.silences.map(silence),
        status.problems.map((text) => problem(text)),
        status.lost.length > 0 && firstOf(status.lost, MOST_LOST, (workers) => element("div", "", workers.map(lost))),
      );
    },
    failed() {
      const since = updated ? [` This page is as of ${clock(updated)}`, ago(updated), "."] : [];
      show(byId("problems"), problem(element("strong", "", "The dashboard command does not answer."), ...since));
    },
  });
}
