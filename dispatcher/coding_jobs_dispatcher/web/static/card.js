// A job at a glance.

import { h, icon } from "./dom.js";
import { ago, cost, hasEnded, lastPart, runTime } from "./format.js";
import { requestBox } from "./request.js";
import { session } from "./session.js";
import { changes, pill, sentence, verdict } from "./ui.js";

const fact = (symbol, label, content, title) =>
  content &&
  h("span.fact", { title: title ?? label }, icon(symbol), h("span.unseen", `${label}: `), h("span", content));

export function statusPill(job) {
  if (job.out_of_contact) return pill("waiting", "out of contact");
  if (job.cancel_requested && !job.finished_at) return pill(job.status, "cancelling");
  return pill(
    job.status,
    job.status === "running" && ["setup", "verify"].includes(job.phase) ? `running ${job.phase}` : undefined,
  );
}

export const facts = (job) => [
  fact("agent", "Agent", job.agent),
  fact("repo", "Repository", lastPart(job.repo), job.repo),
  job.owner !== session.me.user && fact("user", "Owner", job.owner),
  fact("clock", "Time", runTime(job)),
  fact("coin", "Cost", cost(job)),
];

export const outcome = (job) => [
  verdict(job.verdict, job.commit),
  changes(job.changes) || (job.status === "succeeded" && h("span.nowrap", "changed nothing")),
  job.merged && h("span.verdict.merged", icon("merge"), `merged into ${job.merged.into}`),
];

const line = (job) => (hasEnded(job) && job.status !== "succeeded" && job.line ? sentence(job.line) : job.line);

export function card(job, ...below) {
  return h(
    "article.card",
    { "data-key": job.id, "data-status": job.status, "aria-label": job.name },
    h(
      ".card-head",
      statusPill(job),
      h("h3", h("a.card-title", { href: `/jobs/${job.id}` }, job.name)),
      h("span.when", ago(job.finished_at ?? job.created_at)),
    ),
    job.request
      ? requestBox(job.request)
      : h("p.line", { class: job.status === "running" && "mono", title: job.line }, line(job)),
    h(".card-foot", facts(job), h("span.outcome", outcome(job))),
    below,
  );
}
