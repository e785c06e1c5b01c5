// Asking the dashboard command the same question over and over, and saying when it is not answered.

import { address } from "./address.js";
import { capital, clock, duration, element, faint, show, unknown } from "./parts.js";

const OVERDUE = 2500;
// A costly question rests so many times as long as it took.
const REST = 8;

export const now = () => Date.now() / 1000;

export const age = (time) => `${clock(time)}, ${duration(now() - time)} ago`;

export const notice = (...text) => element("p", "notice", ...text);

// Asks until `signal` ends, and anew when the address changes any of `parameters`. It calls
// `answered` with each answer, `failed` with why there is none, and `restarted` for a new question.
export function poll(signal, route, { parameters = [], every = 1000, answered, failed, restarted }) {
  let asked, round;
  const start = () => {
    const given = address();
    const query = `${new URLSearchParams(parameters.filter((name) => given[name]).map((name) => [name, given[name]]))}`;
    if (query === asked) return;
    round?.abort();
    [asked, round] = [query, new AbortController()];
    restarted?.();
    repeat(AbortSignal.any([signal, round.signal]), `${route}?${query}`, every, answered, failed);
  };
  addEventListener("hashchange", start, { signal });
  start();
}

async function repeat(signal, url, every, answered, failed) {
  while (!signal.aborted) {
    const overdue = setInterval(() => signal.aborted || failed("there is no answer yet"), OVERDUE);
    const start = performance.now();
    const answer = await ask(url, signal);
    clearInterval(overdue);
    if (signal.aborted) return;
    if (answer.error) failed(answer.error, answer.final);
    else answered(answer);
    const rest = Math.min(REST * (performance.now() - start), OVERDUE);
    await new Promise((resolve) => setTimeout(resolve, answer.error ? 1000 : Math.max(every, rest)));
    if (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
  }
}

async function ask(url, signal) {
  try {
    const response = await fetch(url, { signal });
    return response.ok ? await response.json() : { error: await response.text(), final: true };
  } catch {
    return { error: "the dashboard command does not answer" };
  }
}

// An element that shows what `render` makes of the latest answer. While there is no new one, it
// says how old that is. Each element has its own question, so it never shows another's answer.
// It calls `options.gone` when there is no such thing any more.
export function live(signal, route, options, render) {
  const [note, body] = [element("div"), element("div", "", faint("Asking…"))];
  const whole = element("div", "live", note, body);
  let shown;
  const mark = (stale, ...text) => {
    whole.ariaBusy = false;
    whole.classList.toggle("stale", stale);
    show(note, ...text);
  };
  poll(signal, route, {
    ...options,
    restarted: () => ([shown, whole.ariaBusy] = [null, true]),
    answered(answer) {
      shown = now();
      mark(false);
      show(body, render(answer));
    },
    failed(why, final) {
      if (shown && !final) return mark(true, notice(`As of ${age(shown)}: ${why}.`));
      if (final) options.gone?.();
      mark(false);
      show(body, final ? notice(`${capital(why)}.`) : unknown(`${why}.`));
    },
  });
  return whole;
}
