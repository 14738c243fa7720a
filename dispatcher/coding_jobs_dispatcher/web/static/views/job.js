// One job: its state and actions, with the transcript, the changes, the raw events and the details as tabs.

import { coalesced, get, post, requestId } from "../api.js";
import { facts, outcome, statusPill } from "../card.js";
import { confirm } from "../dialogs.js";
import { h, icon, render } from "../dom.js";
import { runErrand } from "../errand.js";
import { field, select, submitOnControlEnter } from "../fields.js";
import { hasEnded, number } from "../format.js";
import { on } from "../live.js";
import { requestBox } from "../request.js";
import { go, isPlainClick, setTitle } from "../router.js";
import { canAct } from "../session.js";
import { acting, button, callout, failure, jobLink, loading } from "../ui.js";
import { details } from "./details.js";
import { diffPane } from "./diff.js";
import { eventPane } from "./event_pane.js";
import { rawRows, transcriptRows } from "./transcript.js";

const TABS = { "": "Transcript", diff: "Changes", events: "Events", details: "Details" };

async function cancel(job) {
  const text = "Its agent and all its processes are stopped. The work so far is kept, and you can resume the job.";
  if (await confirm({ title: "Cancel this job?", text, yes: "Cancel the job", no: "Keep it", isRisky: true }))
    await post(`/jobs/${job.id}/cancel`);
}

async function move(job) {
  const others = (await get("/workers")).filter(
    ({ name, healthy, draining }) => healthy && !draining && name !== job.worker,
  );
  if (!others.length) throw new Error("No other worker takes jobs now.");
  const fields = [
    field(
      "To",
      select(
        { name: "to" },
        others.map(({ name }) => name),
      ),
    ),
  ];
  const answer = await confirm({
    title: "Move this job",
    text: "It goes on there with its files and its session.",
    yes: "Move",
    fields,
  });
  if (answer) await post(`/jobs/${job.id}/move`, answer);
}

function composer(key, label, placeholder, verb, send) {
  const onsubmit = acting(async (form) => {
    await send(form.elements.text.value);
    form.reset();
  });
  const attributes = {
    name: "text",
    rows: 1,
    "aria-label": label,
    placeholder,
    required: key === "steer",
    onkeydown: submitOnControlEnter,
  };
  return h("form.composer", { onsubmit }, h("textarea", attributes), h("button.primary", { "data-key": key }, verb));
}

function footer(job, resumedBy) {
  if (!canAct()) return null;
  if (resumedBy) return h("p.footnote", "Resumed as ", jobLink(resumedBy), ".");
  if (hasEnded(job)) {
    const resume = async (text) =>
      go(
        `/jobs/${(await post(`/jobs/${job.id}/resume`, { prompt: text.trim() || null, submitter: { request_id: requestId() } })).id}`,
      );
    return composer("resume", "Follow-up", "What next? (optional)", "Resume", resume);
  }
  if (!job.steerable || job.cancel_requested)
    return h("p.footnote", "This job takes no steers. You can resume it with a message once it has ended.");
  return composer("steer", "Steer the agent", "Steer the agent", "Steer", (text) =>
    post(`/jobs/${job.id}/steer`, { text, request_id: requestId() }),
  );
}

export default function jobView(root, { parts, signal }) {
  const [head, body, foot, aside] = [
    h("header.job-head"),
    h(".job-body"),
    h(".job-foot"),
    h("aside.job-aside", { "aria-label": "Details" }),
  ];
  const detailsPane = h(".pane.padded", { tabindex: 0 });
  const panes = {};
  let tab = Object.hasOwn(TABS, parts[1] ?? "") ? (parts[1] ?? "") : "";
  let job = null; // its card, which the stream keeps fresh
  let whole = null; // the record, loaded again when more than its progress has changed
  let family = null;
  let heardMeanwhile = null;

  const makePane = {
    "": () => eventPane(job.id, { label: "Transcript", rows: transcriptRows(() => whole), signal }),
    events: () => eventPane(job.id, { label: "Raw events", rows: rawRows(), isRaw: true, signal }),
    diff: () => diffPane(() => job, signal),
    details: () => ({ element: detailsPane }),
  };

  function choose(event, name) {
    if (!isPlainClick(event)) return;
    event.preventDefault();
    history.replaceState(null, "", event.currentTarget.href);
    tab = name;
    draw();
  }

  const mayVerify = () =>
    canAct() && family.in_review && whole.checks.length > 0 && !job.verdict?.startsWith("verified");

  // An edit in the worktree causes no event, so a worker looks whenever the person may be back from making one.
  const lookForEdits = coalesced(async () => {
    if (signal.aborted || !whole?.verify || !family.in_review) return;
    await get(`/review/${job.id}`).then(refresh, () => {});
  }, 300);

  function draw() {
    setTitle(job.name);
    root.dataset.tab = tab || "transcript";
    const link = ([name, title]) =>
      h(
        "a",
        {
          href: `/jobs/${job.id}${name && "/"}${name}`,
          "aria-current": name === tab && "page",
          onclick: (event) => choose(event, name),
        },
        title,
        name === "diff" && job.changes.files > 0 && h("span.count", number(job.changes.files)),
      );
    render(
      head,
      h(
        ".job-title",
        h("a.button.plain", { href: "/", "aria-label": "All jobs" }, icon("back")),
        statusPill(job),
        h("h1", job.name),
        h(
          ".actions",
          canAct() && !hasEnded(job) && !job.cancel_requested && button("Cancel", () => cancel(job)),
          canAct() && whole.travels && !hasEnded(job) && button("Move", () => move(whole)),
          mayVerify() && button("Verify", () => runErrand("Verify", { action: "verify", ids: [job.id] })),
          family.in_review && h("a.button", { href: `/review?job=${job.id}` }, icon("merge"), "Review"),
        ),
      ),
      h(".card-foot", facts(job), outcome(job)),
      h("nav.tabs", { "aria-label": "This job" }, Object.entries(TABS).map(link)),
    );
    const pane = (panes[tab] ??= makePane[tab]());
    if (body.firstChild !== pane.element) {
      body.replaceChildren(pane.element);
      pane.refresh?.();
    }
    render(
      foot,
      (job.status === "queued" || job.out_of_contact) && job.line && callout("info", job.line),
      whole.error && callout("bad", whole.error),
      job.request && requestBox(job.request),
      family.relatives
        .filter((other) => other.parent_id === job.id && other.request)
        .map((child) => requestBox(child.request)),
      footer(job, family.resumed_by),
    );
    for (const place of [aside, detailsPane]) render(place, details({ ...whole, ...job, error: whole.error }, family));
  }

  const refresh = coalesced(async () => {
    if (signal.aborted) return;
    try {
      heardMeanwhile = null;
      [whole, family] = await Promise.all([get(`/jobs/${parts[0]}`), get(`/cards/${parts[0]}`)]);
      const isFirst = !job;
      if (isFirst) root.replaceChildren(head, body, aside, foot);
      job = heardMeanwhile ?? family.card;
      if (isFirst) lookForEdits();
      draw();
      panes[tab].refresh?.();
    } catch (error) {
      if (job && error.status !== 404) return;
      job = null;
      root.replaceChildren(failure(error, refresh));
    }
  }, 50);

  on(
    "cards",
    (changed) => {
      if (!job) return refresh();
      const isKin = (other) =>
        other.id !== job.id &&
        (other.parent_id === job.id || other.worktree_id === job.worktree_id || job.candidates.includes(other.id));
      const known = (other) => [job, ...family.relatives].find(({ id }) => id === other.id);
      const own = changed.find(({ id }) => id === job.id);
      if (changed.some((other) => (other === own || isKin(other)) && known(other)?.revision !== other.revision))
        refresh();
      if (!own) return;
      job = heardMeanwhile = own;
      panes[tab].refresh?.();
      draw();
    },
    signal,
  );
  on("stale", refresh, signal);
  window.addEventListener("focus", lookForEdits, { signal });
  // Why a job is queued, and whether its machine is in contact, change without an event.
  on("pulse", () => job && !hasEnded(job) && (job.status === "queued" || whole.travels) && refresh(), signal);
  root.classList.add("job");
  root.append(loading());
  refresh();
}
