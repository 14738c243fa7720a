// The small parts that views are made of.

import { coalesced } from "./api.js";
import { h, icon, render } from "./dom.js";
import { number, plural, words } from "./format.js";
import { on } from "./live.js";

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

export function verdict(text) {
  if (!text) return null;
  const [tone, symbol] =
    text === "verified"
      ? ["good", "check"]
      : text.startsWith("verified")
        ? ["warn", "check"]
        : text.startsWith("red")
          ? ["bad", "cross"]
          : ["", "dash"];
  return h("span.verdict", { class: tone }, icon(symbol), text);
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

export const field = (label, control, hint) =>
  h("label.field", h("span", label), control, hint && h("small", sentence(hint)));

export const checkbox = (label, attributes) => h("label.check", h("input", { type: "checkbox", ...attributes }), label);

/** `options` are [value, label] pairs, or values that are their own label. */
export function select(attributes, options, chosen) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return h(
    "select",
    attributes,
    pairs.map(([value, label]) => h("option", { value, selected: value === chosen, "data-key": value }, label)),
  );
}

export function submitOnControlEnter(event) {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form.requestSubmit();
}

/** On a phone each row becomes a block, with the headings as labels. */
export function table(caption, headings, rows) {
  const cell = (content, column) => h("td", { "data-label": headings[column] }, content);
  return h(
    ".table-frame",
    h(
      "table.rows",
      h("caption.unseen", caption),
      h(
        "thead",
        h(
          "tr",
          headings.map((text) => h("th", { scope: "col" }, text || h("span.unseen", "Actions"))),
        ),
      ),
      h(
        "tbody",
        rows.map(({ key, cells, tone }) => h("tr", { "data-key": key, class: tone }, cells.map(cell))),
      ),
    ),
  );
}

export function dialog(title, ...content) {
  const close = h("button.plain", { "aria-label": "Close", onclick: () => element.close() }, icon("cross"));
  const element = h("dialog", { "aria-label": title }, h("h2", title), content, close);
  element.addEventListener("close", () => element.remove());
  document.body.append(element);
  element.showModal();
  return element;
}

/** Resolves to the values of the dialog's fields, or to null if the user backs out. */
export function confirm({ title, text, yes, no = "Cancel", isRisky = false, fields = [] }) {
  return new Promise((resolve) => {
    const form = h(
      "form.stack",
      { method: "dialog", onsubmit: () => resolve(Object.fromEntries(new FormData(form))) },
      h("p", sentence(text)),
      fields,
      h(
        ".actions",
        h("button", { type: "button", autofocus: isRisky, onclick: () => element.close() }, no),
        h("button", { class: isRisky ? "danger" : "primary", autofocus: !isRisky }, yes),
      ),
    );
    const element = dialog(title, form);
    element.addEventListener("close", () => resolve(null));
  });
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

/**
 * Keep `root` showing `draw(await load())`, loading again on the named events. What is shown stays while the
 * dispatcher is away. Returns the function that loads again.
 */
export function keepShowing(root, { load, draw, events = "cards stale pulse", pause = 500, signal }) {
  let isShown = false;
  const refresh = coalesced(
    async () => {
      if (signal.aborted) return;
      try {
        render(root, draw(await load()));
        isShown = true;
      } catch (error) {
        if (!isShown || (error.status && error.status !== 503)) render(root, failure(error, refresh));
      }
    },
    pause,
    2,
  );
  render(root, loading());
  on(events, refresh, signal);
  refresh();
  return refresh;
}

/** Links to the older page and back to the newest, for a list whose cursor is `before` in the address. */
export function pager(next) {
  const query = new URLSearchParams(location.search);
  const isFirst = !query.has("before");
  query.delete("before");
  if (isFirst && !next) return null;
  return h(
    "nav.pager",
    { "aria-label": "Pages" },
    !isFirst && h("a.button", { href: `${location.pathname}?${query}` }, "Newest"),
    next && h("a.button", { href: `?${new URLSearchParams([...query, ["before", next]])}`, rel: "next" }, "Older"),
  );
}
