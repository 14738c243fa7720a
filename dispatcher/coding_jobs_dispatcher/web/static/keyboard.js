// Shortcuts. Each is for something that Tab and Enter also reach.

import { dialog } from "./dialogs.js";
import { h } from "./dom.js";
import { go } from "./router.js";

const PLACES = {
  j: "",
  r: "review",
  n: "notices",
  s: "schedules",
  w: "workers",
  t: "worktrees",
  u: "usage",
  k: "keys",
};
const HELP = [
  ["n", "Start a job"],
  ["/", "Search, or write to the job"],
  ["j k", "Next or previous job"],
  ["Ctrl Enter", "Send"],
  ...Object.entries(PLACES).map(([key, place]) => [`g ${key}`, `Go to ${place || "jobs"}`]),
  ["?", "This list"],
];

export function showShortcuts() {
  dialog(
    "Keyboard shortcuts",
    h(
      "dl.facts",
      HELP.map(([keys, text]) => [
        h(
          "dt",
          keys.split(" ").map((key) => h("kbd", key)),
        ),
        h("dd", text),
      ]),
    ),
  );
}

function step(by) {
  const links = [...document.querySelectorAll(".card-title")];
  const current = links.indexOf(document.activeElement.closest(".card")?.querySelector(".card-title"));
  links[Math.max(current + by, 0)]?.focus();
}

const ACTIONS = {
  n: () => document.querySelector("#new-job:not([hidden])")?.click(),
  "/": () => document.querySelector("main [type=search], .composer textarea")?.focus(),
  j: () => step(1),
  k: () => step(-1),
  "?": showShortcuts,
};

let previous = "";
document.addEventListener("keydown", (event) => {
  const isTyping = event.target.closest("input, textarea, select, dialog");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const action = previous === "g" && event.key in PLACES ? () => go(`/${PLACES[event.key]}`) : ACTIONS[event.key];
  previous = event.key;
  if (!action) return;
  event.preventDefault();
  action();
});
