// The results that are not merged yet, with what to know about each, and merge, resolve and remove.

import { coalesced, get } from "../api.js";
import { confirm } from "../dialogs.js";
import { h, render } from "../dom.js";
import { runErrand } from "../errand.js";
import { checkbox, field } from "../fields.js";
import { cost, lastPart, plural } from "../format.js";
import { pager, table } from "../lists.js";
import { on } from "../live.js";
import { canAct } from "../session.js";
import { button, changes, command, empty, failure, heading, loading, sentence, verdict } from "../ui.js";

export default function reviewView(root, { query, signal }) {
  const [actions, list] = [h(".actions"), h("div", loading())];
  const picked = new Set();
  let page = null;
  let isInspected = false;

  async function act(title, errand) {
    const outcome = await runErrand(title, errand, (failed, dialog) => remedies(title, errand, failed, dialog));
    if (!outcome.error) {
      picked.clear();
      for (const box of list.querySelectorAll(":checked")) box.checked = false;
    }
    refresh();
  }

  const resolve = (errand) => act("Resolve", { ...errand, action: "resolve" });

  function remedies(title, errand, outcome, dialog) {
    const offer = (label, kind, next) => button(label, () => (dialog.close(), next()), { class: kind });
    if (outcome.needs_yes) return offer("Merge anyway", "danger", () => act(title, { ...errand, yes: true }));
    const first = outcome.landing_first ?? [];
    const handOver = () => (first.length ? resolveAfter(first, errand) : resolve(errand));
    return outcome.can_resolve && offer("Have the agent resolve it", "primary", handOver);
  }

  async function resolveAfter(first, errand) {
    const names = first.map((id) => `“${page.rows.find(({ job }) => job.id === id)?.job.name ?? id}”`).join(", ");
    const text = `The agent must see what it collides with, so this merges ${names} now, and then hands the rest over.`;
    const yes = `Merge ${plural(first.length, "result")} and resolve`;
    if (await confirm({ title: "Merge the earlier picks first?", text, yes })) await resolve(errand);
  }

  async function merge(rows) {
    const what =
      rows.length === 1
        ? `“${rows[0].job.name}”, as of commit ${rows[0].commits[0].slice(0, 10)},`
        : `${plural(rows.length, "result")}, all or none, in the order in which you picked them,`;
    const answer = await confirm({
      title: "Merge",
      text: `This lands ${what} in ${lastPart(rows[0].job.repo)}.`,
      yes: "Merge",
      fields: [
        field(
          "Into branch",
          h("input", {
            name: "into",
            placeholder: rows[0].target ?? "",
            required: !rows[0].target,
            autocapitalize: "off",
          }),
        ),
        rows.length === 1 &&
          field("Commit message", h("textarea", { name: "message", rows: 2, placeholder: "From the agent's work" })),
        checkbox("Run the commit hooks and verify first", { name: "verify", checked: true }),
        checkbox("One commit for each job", { name: "squash", checked: true }),
        checkbox("Keep the worktree and branch", { name: "keep" }),
      ],
    });
    if (!answer) return;
    const errand = {
      action: "merge",
      ids: rows.map(({ job }) => job.id),
      commits: rows.flatMap((row) => row.commits),
      into: answer.into.trim() || null,
      message: answer.message?.trim() || null,
      verify: "verify" in answer,
      squash: "squash" in answer,
      keep: "keep" in answer,
    };
    await act("Merge", errand);
  }

  async function confirmResolve({ job, commits }) {
    const text =
      "The target branch is merged into the job's worktree, and its agent clears the conflicts in a new job. If none is left by now, the result is merged.";
    if (await confirm({ title: "Resolve the conflicts?", text, yes: "Resolve" }))
      await resolve({ ids: [job.id], commits });
  }

  async function remove({ job }) {
    const text = `The worktree of “${job.name}” is removed and leaves this list. Its branch stays, and you can restore it under Worktrees.`;
    if (await confirm({ title: "Remove this result?", text, yes: "Remove", isRisky: true }))
      await act("Remove", { action: "remove", ids: [job.id] });
  }

  function rowActions(row) {
    if (!canAct()) return null;
    const named = (verb) => ({ "aria-label": `${verb} ${row.job.name}` });
    const removal = row.can_remove && button("Remove", () => remove(row), named("Remove"));
    if (row.why_not_here)
      return h(".by-hand", h("small", row.why_not_here), h(".actions", command(row.command), removal));
    return h(
      ".actions",
      row.can_resolve
        ? button("Resolve", () => confirmResolve(row), named("Resolve"))
        : button("Merge", () => merge([row]), { class: row.job.status === "succeeded" && "primary", ...named("Merge") }),
      removal,
    );
  }

  function cells(row) {
    const { job } = row;
    const onchange = ({ target }) => {
      picked[target.checked ? "add" : "delete"](job.id);
      draw();
    };
    return [
      h(
        ".task",
        canAct() &&
          !row.why_not_here &&
          h("input", { type: "checkbox", "aria-label": `Pick ${job.name}`, checked: picked.has(job.id), onchange }),
        h(
          "div",
          h("a.strong", { href: `/jobs/${job.id}/diff` }, job.name),
          h("small", h("span.mono", job.id), ` · ${lastPart(job.repo)}${row.target ? ` → ${row.target}` : ""}`),
          row.remarks.length > 0 &&
            h(
              "ul.remarks",
              row.remarks.map((remark) => h("li", sentence(remark))),
            ),
        ),
      ),
      h("span.nowrap", job.agent),
      verdict(job.verdict),
      changes(job.changes),
      cost(job) && h("span.nowrap", cost(job)),
      rowActions(row),
    ];
  }

  function draw() {
    const chosen = [...picked].map((id) => page.rows.find(({ job }) => job.id === id)).filter(Boolean);
    render(
      actions,
      !isInspected && page.rows.length > 0 && loading("Looking for conflicts"),
      chosen.length > 0 && button(`Merge ${chosen.length} picked`, () => merge(chosen), { class: "primary" }),
    );
    render(
      list,
      page.rows.length
        ? table(
            "Results to review",
            ["Task", "Agent", "Verify", "Size", "Cost", ""],
            page.rows.map((row) => ({
              key: row.job.id,
              tone: row.job.id === query.get("job") && "marked",
              cells: cells(row),
            })),
          )
        : empty(
            "check",
            "Nothing to review",
            "When a job ends with changes, its result waits here until you merge or remove it.",
          ),
      pager(page.next),
    );
  }

  // The records come at once. What only git knows takes a worker a moment.
  const refresh = coalesced(
    async () => {
      try {
        for (const inspect of signal.aborted ? [] : [false, true]) {
          const fresh = await get("/review", { inspect, before: query.get("before") });
          const earlier = (row) => (inspect ? null : page?.rows.find(({ job }) => job.id === row.job.id));
          [page, isInspected] = [{ ...fresh, rows: fresh.rows.map((row) => earlier(row) ?? row) }, inspect];
          draw();
        }
      } catch (error) {
        if (!page || error.status) render(list, failure(error, refresh));
      }
    },
    300,
    2,
  );

  on(
    "cards",
    (changed) =>
      changed.some(
        (job) =>
          job.finished_at || page?.rows.some((row) => row.job.worktree_id === job.worktree_id),
      ) && refresh(),
    signal,
  );
  on("stale", refresh, signal);
  root.append(heading("Review", "Results that are not merged yet.", actions), list);
  refresh();
}
