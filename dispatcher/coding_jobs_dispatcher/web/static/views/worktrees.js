// The retained worktrees, with their sizes.

import { get } from "../api.js";
import { statusPill } from "../card.js";
import { confirm } from "../dialogs.js";
import { h } from "../dom.js";
import { runErrand } from "../errand.js";
import { ago, bytes, hasEnded, lastPart } from "../format.js";
import { keepShowing, pager, table } from "../lists.js";
import { on } from "../live.js";
import { canAct, isAdmin } from "../session.js";
import { button, command, empty, heading, jobLink, pill } from "../ui.js";

export default function worktreesView(root, { query, signal }) {
  const list = h("div");
  const act = (title, errand) => runErrand(title, errand).then(refresh);

  async function remove({ worktree_id }) {
    const text = "What is in it is saved first and its branch stays, so you can restore it.";
    if (await confirm({ title: `Remove ${worktree_id}?`, text, yes: "Remove", isRisky: true }))
      await act("Remove", { action: "remove", ids: [worktree_id] });
  }

  async function cleanUp() {
    const text =
      "Worktrees, caches, logs and records that are older than the `keep_*` settings allow are removed. Unmerged work stays on its branch.";
    if (await confirm({ title: "Clean up?", text, yes: "Clean up", isRisky: true }))
      await act("Clean up", { action: "gc" });
  }

  function action({ job, is_on_disk, why_not_here }) {
    if (!canAct() || !hasEnded(job)) return null;
    if (why_not_here)
      return h(
        ".by-hand",
        h("small", why_not_here),
        command(`coding-jobs worktree ${is_on_disk === false ? "restore" : "remove"} ${job.worktree_id}`),
      );
    const named = (verb) => ({ "aria-label": `${verb} ${job.worktree_id}` });
    if (is_on_disk) return button("Remove", () => remove(job), named("Remove"));
    return button("Restore", () => act("Restore", { action: "restore", ids: [job.worktree_id] }), named("Restore"));
  }

  const cells = (row) => [
    [
      h("span.strong", jobLink(row.job.id, row.job.name)),
      h("small.mono", `${row.job.worktree_id} · ${row.job.branch}`),
    ],
    row.is_on_disk === false ? pill("removed") : statusPill(row.job),
    lastPart(row.job.repo),
    ago(row.job.created_at),
    row.bytes != null && bytes(row.bytes),
    h(".actions", action(row)),
  ];

  const draw = ({ rows, next }) => [
    rows.length
      ? table(
          "Worktrees",
          ["Latest job", "Status", "Repository", "Age", "Size", ""],
          rows.map((row) => ({ key: row.job.worktree_id, cells: cells(row) })),
        )
      : empty(
          "repo",
          "No worktrees",
          "Each job works in a git worktree of its own, which stays until you merge or remove it.",
        ),
    pager(next),
  ];

  root.append(
    heading(
      "Worktrees",
      "Each is shown with the latest job that worked in it.",
      isAdmin() && button("Clean up", cleanUp),
    ),
    list,
  );
  const refresh = keepShowing(list, {
    load: () => get("/worktree-sizes", { before: query.get("before") }),
    draw,
    events: "stale",
    signal,
  });
  on("cards", (changed) => changed.some(hasEnded) && refresh(), signal);
}
