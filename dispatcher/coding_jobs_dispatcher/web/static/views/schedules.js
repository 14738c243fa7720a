// Schedules, with their next and last runs.

import { get, post, remove, requestId } from "../api.js";
import { confirm } from "../dialogs.js";
import { h } from "../dom.js";
import { ago, dateAndTime, duration, lastPart } from "../format.js";
import { keepShowing, table } from "../lists.js";
import { go } from "../router.js";
import { canAct } from "../session.js";
import { openStartForm } from "../start_form.js";
import { button, empty, heading, jobLink, pill, sentence } from "../ui.js";

function when({ cron, every, at, tz }) {
  if (cron) return [h("code", cron), h("small", tz)];
  return every ? `every ${duration(every)}` : ["once", h("small", dateAndTime(at))];
}

function lastRun({ runs: [run], failures }) {
  if (!run) return h("span.faint", "never");
  return [
    pill(run.status),
    h(
      "small",
      run.job_ids.length ? jobLink(run.job_ids[0], ago(run.due_at)) : ago(run.due_at),
      failures > 1 && ` · ${failures} failures in a row`,
    ),
    run.error && h("small.bad", sentence(run.error)),
  ];
}

export default function schedulesView(root, { signal }) {
  const list = h("div");

  function actions({ name, state }) {
    const path = `/schedules/${name}`;
    const named = (verb) => ({ "aria-label": `${verb} ${name}` });
    const run = async () => go(`/jobs/${(await post(`${path}/run`, { request_id: requestId() })).id}`);
    const drop = async () => {
      const text = "It starts no more jobs. Those that it has started stay.";
      if (await confirm({ title: `Remove the schedule ${name}?`, text, yes: "Remove", isRisky: true }))
        await remove(path).then(refresh);
    };
    return h(
      ".actions",
      button("Run now", run, named("Run now")),
      state === "active" && button("Pause", () => post(`${path}/pause`).then(refresh), named("Pause")),
      state === "paused" && button("Resume", () => post(`${path}/resume`).then(refresh), named("Resume")),
      button("Remove", drop, named("Remove")),
    );
  }

  const cells = (schedule) => [
    [
      h("span.strong", schedule.name),
      h("small", schedule.task),
      h("small", `${lastPart(schedule.repo)} · follows ${schedule.follows}`),
    ],
    pill(schedule.state),
    when(schedule),
    schedule.next_run_at && ago(schedule.next_run_at),
    lastRun(schedule),
    canAct() && actions(schedule),
  ];

  const draw = (schedules) =>
    schedules.length
      ? table(
          "Schedules",
          ["Schedule", "State", "When", "Next run", "Last run", ""],
          schedules.map((each) => ({ key: each.id, cells: cells(each) })),
        )
      : empty(
          "calendar",
          "No schedules",
          "A schedule starts a job by the clock. Add one here, or with `coding-jobs schedule add`.",
        );

  const add = () => openStartForm({ isSchedule: true });
  root.append(heading("Schedules", "Jobs that a clock starts.", canAct() && button("Add a schedule", add)), list);
  const refresh = keepShowing(list, { load: () => get("/schedules"), draw, pause: 200, signal });
}
