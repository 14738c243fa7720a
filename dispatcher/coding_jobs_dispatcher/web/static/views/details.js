// What is on record about a job.

import { statusPill } from "../card.js";
import { h } from "../dom.js";
import { dateAndTime, dollars, duration, number, plural, words } from "../format.js";
import { callout, command, jobLink } from "../ui.js";

const mono = (text) => text && h("span.mono", text);
const lines = (items) => items.length > 0 && items.map((item) => h("div", item));

function verification({ verify, checks }) {
  const commands = checks.map((check) => mono(check.command));
  if (!verify) return lines(commands);
  const files = (label, paths) => paths.length > 0 && [`${label}: `, mono(paths.slice(0, 10).join(", "))];
  return lines(
    [
      ...commands,
      `${verify.passed ? "Passed" : "Failed"}${verify.rounds ? ` after ${plural(verify.rounds, "fix round")}` : ""}`,
      files("Changed tests", verify.changed_tests),
      files("Changed the check", verify.changed_check_files),
      files("Created what the check names", verify.created_check_files),
      files("Not in the commit", verify.uncommitted_files),
    ].filter(Boolean),
  );
}

export function details(job, { relatives }) {
  const related = (isWanted) =>
    lines(
      relatives
        .filter(isWanted)
        .map((other) =>
          h(
            "span.related",
            statusPill(other),
            jobLink(other.id, job.candidates.includes(other.id) ? other.agent : other.name),
          ),
        ),
    );
  const { input_tokens, output_tokens, cost_usd } = job.usage;
  const entries = {
    Job: command(job.id),
    Reason: job.reason && job.reason !== job.status && words(job.reason),
    Agent: [job.agent, job.model, job.effort, job.role && `as ${job.role}`].filter(Boolean).join(", "),
    Permissions: `${job.permission_level}, sandbox ${job.sandbox}`,
    Repository: lines(job.roots.map((root) => mono(`${root.source?.repo ?? root.repo} at ${root.base.slice(0, 10)}`))),
    Branch: mono(job.branch + (job.commit ? ` at ${job.commit.slice(0, 10)}` : "")),
    Target: job.workspace !== "current" && mono(job.target),
    "Merge failed": job.merge_failure?.error,
    Merged: job.merged && mono(`${job.merged.into} at ${job.merged.commit.slice(0, 10)}`),
    Verify: verification(job),
    Tokens:
      input_tokens + output_tokens > 0 &&
      `${number(input_tokens)} in, ${number(output_tokens)} out${cost_usd ? `, ${dollars(cost_usd)}` : ""}`,
    Parent: related((other) => other.id === job.parent_id),
    Children: related((other) => other.parent_id === job.id),
    Candidates: related((other) => job.candidates.includes(other.id)),
    "Resumed from": job.resumed_from && jobLink(job.resumed_from),
    After: lines(job.after.slice(0, 10).map((id) => jobLink(id))),
    Loaded: lines(Object.entries(job.loaded).map(([kind, names]) => `${kind}: ${names.join(", ")}`)),
    "Left off": job.left_off.join(", "),
    Denied: lines(job.denied.map(mono)),
    "To allow it": job.blocked.length > 0 && mono(`coding-jobs allow ${job.id}`),
    "Not committed": lines(job.left_out.map(mono)),
    Worker: job.worker,
    Worktree: mono(job.worktree_path),
    Session: mono(job.session_id),
    Timeout: duration(job.timeout),
    Created: dateAndTime(job.created_at),
    Ended: job.finished_at && dateAndTime(job.finished_at),
    Output: job.output != null && h("pre", JSON.stringify(job.output, null, 2)),
  };
  return [
    job.warnings.map((warning) => callout("warn", warning)),
    h(
      "dl.facts",
      Object.entries(entries).map(([label, value]) => value && [h("dt", label), h("dd", { "data-key": label }, value)]),
    ),
  ];
}
