// The form for a new job or schedule. The API checks what is entered, and its refusal is shown as it is.

import { address, get, post, requestId } from "./api.js";
import { dialog } from "./dialogs.js";
import { h, render } from "./dom.js";
import { checkbox, field, select, submitOnControlEnter } from "./fields.js";
import { go } from "./router.js";
import { isAdmin } from "./session.js";
import { acting, callout, toast } from "./ui.js";

const NUMBERS = ["best_of", "max_cost"];
const TIMINGS = {
  cron: ["By cron", "30 2 * * mon-fri"],
  every: ["At an interval", "6h"],
  at: ["Once", "2030-01-31 09:00"],
};

const text = (name, attributes) =>
  h("input", { name, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });
const count = (name, attributes) => h("input", { name, type: "number", ...attributes });
const choice = (name, options) => select({ name }, [["", "Default"], ...options]);

let draft = ""; // a dialog is easily closed by mistake

function valuesOf(form) {
  const given = [...new FormData(form)].filter(([, value]) => value.trim());
  const typed = (name, value) =>
    form.elements[name].type === "checkbox"
      ? true
      : NUMBERS.includes(name)
        ? Number(value)
        : name === "prompt"
          ? value
          : value.trim();
  return Object.fromEntries(given.map(([name, value]) => [name, typed(name, value)]));
}

/** A path is looked at by a worker that has it. The dispatcher fetches a URL itself. */
async function locate({ repo, base, dirty, checkout_on, ...job }) {
  const isPath = /^[/~]/.test(repo);
  if (!isPath && !repo.includes(":")) throw new Error("Give the repository as a URL, or by its whole path.");
  if (dirty && !isPath) throw new Error("Only a checkout has uncommitted changes; give its path, or leave them out.");
  if (!isPath) return { job: { ...job, repo, base }, place: { repo, base }, notes: [] };
  const { submitter, ...found } = await post(address("/checkouts/locate", { worker: checkout_on }), {
    repo,
    base,
    dirty,
    branch: job.branch,
    target: job.target,
  });
  return { job: { ...job, submitter }, ...found };
}

async function submit({ schedule, timing, when, ...values }, request_id) {
  const { job, place, notes } = await locate(values);
  job.submitter = { ...job.submitter, request_id };
  if (schedule) {
    const tz = Intl.DateTimeFormat().resolvedOptions().timeZone;
    const added = await post("/schedules", {
      name: schedule,
      [timing]: when,
      tz,
      place,
      job,
    });
    return { next: "/schedules", notes: added.warnings };
  }
  const started = await post("/jobs", job);
  return { next: started.candidates.length ? "/" : `/jobs/${started.id}`, notes: [...notes, ...started.warnings] };
}

function scheduleFields() {
  const when = text("when", { required: true, placeholder: TIMINGS.cron[1] });
  const onchange = ({ target }) => (when.placeholder = TIMINGS[target.value][1]);
  return [
    field("Name of the schedule", text("schedule", { required: true, autofocus: true })),
    h(
      ".pairs",
      field(
        "Runs",
        select(
          { name: "timing", onchange },
          Object.entries(TIMINGS).map(([name, [label]]) => [name, label]),
        ),
      ),
      field("When", when),
    ),
  ];
}

function moreOptions(choices, isSchedule) {
  const isFleet = choices.workers.length > 0;
  return h(
    "details",
    h("summary", "More options"),
    h(
      ".stack",
      h(
        ".pairs",
        field(
          "Permissions",
          choice("permission_level", [
            ["edit", "Edit its worktree"],
            ["safe", "Only read"],
          ]),
        ),
        field("Priority", choice("priority", ["high", "normal", "low"])),
        field("Model", text("model")),
        field("Effort", text("effort")),
        field("Role", text("role", { placeholder: "such as reviewer" })),
        field("Timeout", text("timeout", { placeholder: "1h" })),
        field("Cost limit, in dollars", count("max_cost", { min: 0.01, step: "any" })),
        field("Best of", count("best_of", { min: 1, max: 20 })),
        !isSchedule && field("Its own branch", text("branch", { placeholder: "cj/…" })),
        field("Branch to merge into", text("target")),
        !isSchedule && field("Title", text("name", { maxlength: 200 })),
        isFleet && field("Run on", choice("on", [...new Set([...choices.workers, ...choices.labels])])),
        isFleet && isAdmin() && field("Worker that has the checkout", choice("checkout_on", choices.workers)),
      ),
      isAdmin() && checkbox("Include my uncommitted changes", { name: "dirty" }),
      isFleet && checkbox("Go on elsewhere if its machine is lost", { name: "failover" }),
    ),
  );
}

export async function openStartForm({ isSchedule = false } = {}) {
  const choices = await get("/choices");
  const problem = h(".stack", { hidden: true });
  const request_id = requestId();
  const report = (error) => {
    problem.hidden = false;
    render(problem, callout("bad", error.message));
    form.lastChild.scrollIntoView({ block: "nearest" });
  };
  const onsubmit = acting(async () => {
    const { next, notes } = await submit(valuesOf(form), request_id);
    draft = "";
    element.close();
    go(next);
    for (const note of notes) toast(note, "warn");
  }, report);
  const prompt = {
    name: "prompt",
    rows: 4,
    required: true,
    autofocus: !isSchedule,
    placeholder: "What should the agent do?",
    onkeydown: submitOnControlEnter,
  };
  const repository = {
    required: true,
    list: "repositories",
    value: choices.repositories[0],
    placeholder: isAdmin() ? "/path/to/checkout, or a URL" : "A URL that your token grants",
  };
  const form = h(
    "form.stack",
    { onsubmit },
    isSchedule && scheduleFields(),
    field("Task", h("textarea", { ...prompt, oninput: ({ target }) => (draft = target.value) }, draft)),
    field("Repository", text("repo", repository)),
    h(
      "datalist",
      { id: "repositories" },
      choices.repositories.map((value) => h("option", { value })),
    ),
    h(
      ".pairs",
      field("Agent", choice("agent", choices.agents)),
      field("Start from", text("base", { placeholder: "HEAD" })),
    ),
    field("Verify with", text("verify", { placeholder: "The repository's setting, if any" })),
    checkbox("Ask me when it needs approval", { name: "ask", checked: !isSchedule }),
    moreOptions(choices, isSchedule),
    problem,
    h(".actions", h("button.primary", isSchedule ? "Add the schedule" : "Start the job")),
  );
  const element = dialog(isSchedule ? "New schedule" : "New job", form);
}
