// Cards in groups: children under their parent, candidates side by side.

import { card } from "../card.js";
import { h } from "../dom.js";
import { ENDINGS } from "../format.js";

/** By urgency. */
export const SECTIONS = [
  { name: "waiting", title: "Needs you", statuses: ["waiting"] },
  { name: "running", title: "Running", statuses: ["running"] },
  { name: "queued", title: "Queued", statuses: ["queued"] },
  { name: "ended", title: "Ended", statuses: ENDINGS },
];

/** A family is one job, or the candidates of a best-of, with all their children. It is as urgent as any of them. */
export function families(cards) {
  const children = Map.groupBy(cards.values(), (job) => (cards.has(job.parent_id) ? job.parent_id : null));
  const below = (job) => children.get(job.id) ?? [];
  const urgency = (job) =>
    Math.min(
      SECTIONS.findIndex(({ statuses }) => statuses.includes(job.status)),
      ...below(job).map(urgency),
    );
  const tree = (job) =>
    card(
      job,
      below(job).length > 0 && h(".children", { role: "group", "aria-label": "Child jobs" }, below(job).map(tree)),
    );
  return [...Map.groupBy(children.get(null) ?? [], (job) => job.candidates[0] ?? job.id)].map(([key, jobs]) => ({
    urgency: Math.min(...jobs.map(urgency)),
    created_at: jobs[0].created_at,
    asked_at: jobs[0].request?.created_at ?? jobs[0].created_at,
    element:
      jobs.length === 1
        ? tree(jobs[0])
        : h(
            ".best-of",
            { "data-key": `best-of ${key}`, role: "group", "aria-label": `Best of ${jobs.length}` },
            h("p.eyebrow", `Best of ${jobs.length}`),
            h(
              ".candidates",
              jobs.toSorted((a, b) => a.candidates.indexOf(a.id) - b.candidates.indexOf(b.id)).map(tree),
            ),
          ),
  }));
}
