// The frame around the views: navigation, badges, theme and the state of the connection.

import { get, sleep } from "./api.js";
import { number } from "./format.js";
import { showShortcuts } from "./keyboard.js";
import { connect, on } from "./live.js";
import { setTitle, startRouting } from "./router.js";
import { canAct, isAdmin, onStatus, session } from "./session.js";
import { openStartForm } from "./start_form.js";
import { acting, toast } from "./ui.js";

const THEMES = ["system", "light", "dark"];
const byId = (id) => document.getElementById(id);

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  localStorage.setItem("theme", theme);
  byId("theme-name").textContent = `Theme: ${theme}`;
}

function showMore(isOpen) {
  byId("more").ariaExpanded = isOpen;
}

setTheme(document.documentElement.dataset.theme);
byId("theme").onclick = () =>
  setTheme(THEMES[(THEMES.indexOf(document.documentElement.dataset.theme) + 1) % THEMES.length]);
byId("shortcuts").onclick = showShortcuts;
byId("new-job").onclick = acting(() => openStartForm());
byId("flower").onclick = (event) => {
  if (session.counts.flower_port) return;
  event.preventDefault();
  toast("Flower has not been started; run `coding-jobs flower`, which prints its login.", "warn");
};
byId("skip").onclick = () => document.querySelector("main").focus();
document.addEventListener("click", ({ target }) => {
  if (!target.closest("#theme")) showMore(Boolean(target.closest("#more")) && byId("more").ariaExpanded !== "true");
});

on("connection", (state) => {
  if (document.body.dataset.connection === state) return;
  document.body.dataset.connection = state;
  byId("connection").textContent = state === "live" ? "Live" : "Reconnecting…";
});

onStatus(() => {
  const { waiting } = session.status.jobs;
  for (const [name, count] of Object.entries({
    jobs: waiting,
    review: session.counts.in_review,
    notices: session.counts.unread_notices,
  })) {
    byId(`badge-${name}`).textContent = count > 999 ? "999+" : count ? number(count) : "";
  }
  setTitle(undefined, waiting);
  byId("flower").hidden = !isAdmin();
  byId("flower").href = `http://${location.hostname}:${session.counts.flower_port ?? 5555}/`;
});

connect();
while (!(session.me = await get("/me").catch(() => null))) await sleep(700);
byId("who").textContent = session.me.user === "local" ? "" : `${session.me.user} · ${session.me.access}`;
byId("new-job").hidden = !canAct();
startRouting([
  { section: "", title: "Jobs", module: "./views/jobs.js" },
  { section: "jobs", title: "Job", module: "./views/job.js", nav: "" },
  { section: "review", title: "Review", module: "./views/review.js" },
  { section: "notices", title: "Notices", module: "./views/notices.js" },
  { section: "schedules", title: "Schedules", module: "./views/schedules.js" },
  { section: "workers", title: "Workers", module: "./views/workers.js" },
  { section: "worktrees", title: "Worktrees", module: "./views/worktrees.js" },
  { section: "usage", title: "Usage", module: "./views/usage.js" },
  { section: "keys", title: "Keys", module: "./views/keys.js" },
]);
