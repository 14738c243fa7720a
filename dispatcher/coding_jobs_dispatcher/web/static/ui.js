// The small parts that views are made of.

import { h, icon } from "./dom.js";
import { number, plural, words } from "./format.js";

const TONES = {
  good: ["succeeded", "active", "delivered", "online", "merged"],
  busy: ["running", "starting", "unfinished"],
  warn: ["waiting", "paused", "draining", "undelivered", "orphaned"],
  bad: ["failed", "timed_out", "refused", "offline"],
};

export function pill(state, label = words(state)) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(state));
  return h("span.pill", { class: tone }, label);
}

export function verdict(text, commit) {
  if (!text) return null;
  const [tone, symbol] =
    text === "verified"
      ? ["good", "check"]
      : text.startsWith("verified")
        ? ["warn", "check"]
        : text.startsWith("red")
          ? ["bad", "cross"]
          : ["", "dash"];
  const label = commit ? text.replace(/^verified/, `verified at ${commit.slice(0, 7)}`) : text;
  return h("span.verdict", { class: tone }, icon(symbol), label);
}

export const lineCounts = ({ insertions, deletions }) =>
  h("span.line-counts", h("span.good", `+${number(insertions)}`), " ", h("span.bad", `−${number(deletions)}`));

export const changes = (counts) =>
  counts.files > 0 && h("span.nowrap", plural(counts.files, "file"), " ", lineCounts(counts));

/** A sentence of the dispatcher's, in which `backticks` mark commands. */
export const sentence = (text) => text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));

export const jobLink = (id, text = id) => h("a", { href: `/jobs/${id}`, class: text === id && "mono" }, text);

export const callout = (tone, text, ...more) =>
  h(".callout", { class: tone, role: tone === "bad" ? "alert" : null }, icon("alert"), h("p", sentence(text)), more);

export const empty = (symbol, title, text, ...more) =>
  h(".empty", icon(symbol), h("h2", title), h("p", sentence(text)), more);

export const loading = (text = "Loading") => h("p.loading", { role: "status" }, `${text}…`);

export const heading = (title, text, ...actions) =>
  h("header.page-head", h("div", h("h1", title), text && h("p", sentence(text))), h(".actions", actions));

export function toast(text, tone = "good") {
  const element = h(".toast", { class: tone }, icon(tone === "good" ? "check" : "alert"), h("p", sentence(text)));
  element.append(h("button.plain", { "aria-label": "Dismiss", onclick: () => element.remove() }, icon("cross")));
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), tone === "good" ? 4000 : 15_000);
}

/** A handler that runs `action` once at a time, shows that it is at work, and reports its failure. */
export function acting(action, report = (error) => toast(error.message, "bad")) {
  return async (event) => {
    event.preventDefault();
    const element = event.currentTarget;
    // By the second click of a double click, another job's button may have moved under the pointer.
    if (element.hasAttribute("aria-busy") || event.detail > 1) return;
    element.setAttribute("aria-busy", "true");
    try {
      await action(element, event.submitter);
    } catch (error) {
      report(error);
    } finally {
      element.removeAttribute("aria-busy");
    }
  };
}

/** Keyed by its label, so that a live update never turns the button under the pointer into another. */
export const button = (label, action, attributes = {}) =>
  h("button", { type: "button", "data-key": label, onclick: acting(action), ...attributes }, label);

export function command(text) {
  const copy = async (element) => {
    getSelection().selectAllChildren(element.previousSibling);
    await navigator.clipboard?.writeText(text); // only HTTPS and loopback have a clipboard
    toast(navigator.clipboard ? "Copied." : "Selected; copy it from there.");
  };
  return h(
    "span.command",
    h("code", text),
    h("button.plain", { "aria-label": `Copy ${text}`, onclick: acting(copy) }, icon("copy")),
  );
}

export function failure(error, retry) {
  const title = error.status === 404 ? "Not found" : "This cannot be shown";
  return empty(
    "alert",
    title,
    error.message,
    error.status === 404 ? h("a.button", { href: "/" }, "Back to the jobs") : button("Try again", retry),
  );
}
