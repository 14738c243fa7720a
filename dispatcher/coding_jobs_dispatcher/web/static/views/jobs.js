// All jobs: what needs a person first, children under their parent, candidates side by side.

import { address, coalesced, get, remove } from "../api.js";
import { h, icon, render } from "../dom.js";
import { select } from "../fields.js";
import { lastPart, number, plural } from "../format.js";
import { pager } from "../lists.js";
import { on } from "../live.js";
import { canAct, isAdmin, onStatus, refreshStatus, session } from "../session.js";
import { openStartForm } from "../start_form.js";
import { button, callout, empty, failure, loading } from "../ui.js";
import { families, SECTIONS } from "./families.js";

const PAGE = 30;
const FILTERS = [
  { name: "", title: "All", statuses: [] },
  ...SECTIONS.slice(0, 3),
  { name: "succeeded", title: "Succeeded", statuses: ["succeeded"] },
  { name: "failed", title: "Failed", statuses: ["failed", "timed_out", "orphaned"] },
  { name: "cancelled", title: "Cancelled", statuses: ["cancelled"] },
];

const countOf = (statuses) =>
  session.status &&
  (statuses.length ? statuses : Object.keys(session.status.jobs)).reduce(
    (sum, status) => sum + session.status.jobs[status],
    0,
  );

function problems() {
  const { status } = session;
  if (!status) return null;
  const lift = () => remove("/holds").then(refreshStatus);
  return [
    status.config_problem && callout("bad", status.config_problem),
    status.holds.map((text) => callout("warn", text, isAdmin() && button("Try now", lift))),
    status.jobs.queued > 0 &&
      !status.workers.some((worker) => worker.healthy) &&
      callout("warn", "No worker is running; `coding-jobs status` shows the services."),
  ];
}

function toReview() {
  const count = session.counts?.in_review;
  return (
    count > 0 &&
    h(
      "a.callout.info",
      { href: "/review" },
      icon("merge"),
      h("p", `${plural(count, "result")} to review`),
      icon("next"),
    )
  );
}

export default function jobsView(root, { query, signal }) {
  const chosen = Object.fromEntries(
    ["status", "q", "agent", "repo", "before"].map((name) => [name, query.get(name) ?? ""]),
  );
  const [chips, menus, notes, list] = [
    h(".chips", { role: "group", "aria-label": "Status" }),
    h(".menus"),
    h(".notes"),
    h(".board", loading()),
  ];
  const isNarrowed = () => Boolean(chosen.q || chosen.agent || chosen.repo);
  const isWhole = () => !isNarrowed() && !chosen.status && !chosen.before;
  const statusSeen = new Map(); // so that not each line of a job that is filtered out loads the list again
  let cards = null;
  let next = null;
  let isSearching = false;
  let wasLongSearch = false;
  let heardMeanwhile = new Map();
  let choices = { agents_used: [], repositories_used: [] };

  function section({ name, title, statuses }, members) {
    const shown = [...cards.values()].filter((job) => statuses.includes(job.status)).length;
    const hasMore = name !== "ended" && isWhole() && countOf(statuses) > shown;
    // A new request joins at the end, so that it moves no button that the user is about to press.
    const order =
      name === "waiting"
        ? (a, b) => a.asked_at.localeCompare(b.asked_at)
        : (a, b) => b.created_at.localeCompare(a.created_at);
    return h(
      "section",
      { "data-key": name, class: name, "aria-label": title },
      h("h2", title, hasMore && h("a", { href: `/?status=${name}` }, `Show all ${number(countOf(statuses))}`)),
      h(
        ".cards",
        members.toSorted(order).map(({ element }) => element),
      ),
    );
  }

  function nothing() {
    if (!isWhole()) {
      return empty(
        "search",
        "No job matches",
        "Search looks at ids, tasks, agents, repositories and branches.",
        h("a.button", { href: "/" }, "Show all jobs"),
      );
    }
    const text = 'Start one here, or run `coding-jobs start "TASK"` in a repository. It appears at once.';
    return empty(
      "jobs",
      "No jobs yet",
      text,
      canAct() && button("Start a job", () => openStartForm(), { class: "primary" }),
    );
  }

  function draw() {
    const bySection = Map.groupBy(families(cards), ({ urgency }) => urgency);
    const sections = SECTIONS.map((each, urgency) => bySection.has(urgency) && section(each, bySection.get(urgency)));
    sections.splice(1, 0, isWhole() && toReview());
    render(list, sections, isSearching ? loading("Searching older jobs") : [!cards.size && nothing(), pager(next)]);
  }

  function drawControls() {
    render(
      chips,
      FILTERS.map(({ name, title, statuses }) =>
        h(
          "button.chip",
          { "aria-pressed": String(name === chosen.status), onclick: () => choose({ status: name }) },
          title,
          countOf(statuses) > 0 && h("span.count", number(countOf(statuses))),
        ),
      ),
    );
    const menu = (name, label, values, text) =>
      select(
        { "aria-label": label, onchange: ({ target }) => choose({ [name]: target.value }) },
        [
          ["", `Any ${label.toLowerCase()}`],
          ...[...new Set([...values, chosen[name]])].filter(Boolean).map((value) => [value, text(value)]),
        ],
        chosen[name],
      );
    render(
      menus,
      menu("agent", "Agent", choices.agents_used, String),
      menu("repo", "Repository", choices.repositories_used, lastPart),
    );
    render(notes, problems());
  }

  // The dispatcher looks through a bounded number of jobs per request, so a search may take several.
  async function load() {
    const asked = JSON.stringify(chosen);
    const status = FILTERS.find(({ name }) => name === chosen.status)?.statuses;
    const found = new Map();
    let before = chosen.before;
    let matches = 0;
    heardMeanwhile = new Map();
    for (let round = 0; !signal.aborted; round++) {
      const page = await get("/cards", { ...chosen, status, before, limit: PAGE - matches });
      if (asked !== JSON.stringify(chosen)) return;
      for (const job of [...page.cards, ...page.relatives]) found.set(job.id, job);
      for (const [id, job] of heardMeanwhile) if (found.has(id)) found.set(id, job);
      matches += page.cards.length;
      [cards, next, before, wasLongSearch] = [found, page.next, page.next, round > 0];
      isSearching = isNarrowed() && Boolean(page.next) && matches < PAGE;
      draw();
      if (!isSearching) return;
    }
  }

  const refresh = coalesced(
    () => load().catch((error) => (!cards || error.status === 422) && render(list, failure(error, refresh))),
    120,
  );

  function choose(change) {
    Object.assign(chosen, change, { before: "" });
    history.replaceState(null, "", address("/", chosen));
    drawControls();
    refresh();
  }

  on(
    "cards",
    (changed) => {
      const isRearranged = changed.some(
        (job) =>
          cards?.get(job.id)?.status !== job.status && (cards?.has(job.id) || statusSeen.get(job.id) !== job.status),
      );
      for (const job of changed) {
        heardMeanwhile.set(job.id, job);
        if (cards?.has(job.id)) cards.set(job.id, job);
        if (job.finished_at) statusSeen.delete(job.id);
        else statusSeen.set(job.id, job.status);
      }
      if (changed.some((job) => cards?.has(job.id))) draw();
      if (isRearranged && !wasLongSearch) refresh();
    },
    signal,
  );
  on("stale", refresh, signal);
  on("pulse", () => !isNarrowed() && refresh(), signal); // why a job is queued changes without an event of its own
  onStatus(drawControls, signal);
  onStatus(() => cards && draw(), signal);

  const search = h("input", {
    type: "search",
    "aria-label": "Search jobs",
    placeholder: "Search jobs",
    value: chosen.q,
    maxlength: 200,
    oninput: () => choose({ q: search.value.trim() }),
  });
  root.append(
    h("header.page-head", h("h1", "Jobs"), h("search.toolbar", h("label.search", icon("search"), search), menus)),
    chips,
    notes,
    list,
  );
  drawControls();
  // On a phone the chosen status may lie beyond the edge.
  if (chosen.status)
    chips.querySelector('[aria-pressed="true"]')?.scrollIntoView({ block: "nearest", inline: "center" });
  refresh()
    .then(() => get("/choices"))
    .then(
      (found) => (choices = found),
      () => {},
    )
    .then(drawControls);
}
