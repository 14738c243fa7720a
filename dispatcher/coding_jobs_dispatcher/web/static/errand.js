// Has a worker act on worktrees, and shows its progress and outcome in a dialog.

import { get, post, sleep } from "./api.js";
import { dialog } from "./dialogs.js";
import { h, render } from "./dom.js";
import { refreshStatus } from "./session.js";
import { callout, jobLink, loading, sentence, toast } from "./ui.js";

const LINES_SHOWN = 300;

async function follow(id, onLines) {
  for (let after = 0; ;) {
    try {
      const state = await get(`/errands/${id}`, { after });
      onLines(state.lines);
      if (state.outcome) return state.outcome;
      after = state.next;
    } catch (error) {
      if (error.status && error.status !== 503) throw error;
      await sleep(1000); // the worker goes on while the dispatcher is away
    }
  }
}

/** Resolves to the outcome. `remedies` gives the buttons to show beside a failure. */
export async function runErrand(title, errand, remedies = () => null) {
  const [log, state] = [
    h("pre.log", { hidden: true, tabindex: 0, "aria-label": "Progress" }),
    h(".stack", { role: "status" }, loading("Working")),
  ];
  const element = dialog(title, h(".stack", log, state));
  let lines = [];
  const showLines = (more) => {
    lines = [...lines, ...more].slice(-LINES_SHOWN);
    log.textContent = lines.join("\n");
    log.hidden = !lines.length;
    log.scrollTop = log.scrollHeight;
  };
  const outcome = await post("/errands", errand)
    .then(({ id }) => follow(id, showLines))
    .catch((error) => ({ error: error.message, said: [] }));
  render(
    state,
    outcome.said.map((text) => h("p", sentence(text))),
    outcome.error && callout("bad", outcome.error),
    outcome.job_id &&
      h("p", "The agent is resolving it in ", jobLink(outcome.job_id), ". Merge that job when it has ended."),
    h(".actions", h("button", { onclick: () => element.close() }, "Done"), outcome.error && remedies(outcome, element)),
  );
  if (element.open) state.querySelector("button").focus();
  else toast(outcome.error ?? outcome.said.join(" "), outcome.error ? "bad" : "good");
  refreshStatus();
  return outcome;
}
