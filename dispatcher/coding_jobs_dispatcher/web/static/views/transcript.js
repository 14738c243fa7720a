// A job's events as rows: read as a conversation, or raw.

import { fromTree, h, icon } from "../dom.js";
import { number, timeOfDay } from "../format.js";
import { pill, sentence } from "../ui.js";

const PROMPT_SHOWN = 20_000;
const LINES_AT_EACH_END = 15;
const RECEIPTS = {
  queued: "not yet delivered",
  delivered: "delivered",
  undelivered: "not delivered; a resume takes it along",
};

/** Builds each row once, and again only when its key changes. */
function remembering() {
  let known = new Map();
  return (rows) => {
    known = new Map(rows.map(({ key, build }) => [key, known.get(key) ?? build()]));
    for (const [key, element] of known) element.dataset.key = key;
    return [...known.values()];
  };
}

const row = (event, kind, ...content) =>
  h(
    ".row",
    { class: `${kind}${event.data.subagent ? " by-subagent" : ""}`, "data-seq": event.seq },
    h("time", { datetime: event.at }, timeOfDay(event.at)),
    h(".content", content),
  );

const subagent = ({ data }) =>
  data.subagent && h("span.subagent", { title: "A step of a subagent" }, icon("agent"), data.subagent);

const steer = (text, state) => h(".bubble", h("p.eyebrow", "Steer", pill(state, RECEIPTS[state])), h("p.text", text));

/** The middle of a flood is folded, which also spares the browser its layout. */
function output(text) {
  const lines = text.split("\n");
  if (lines.length <= 4 * LINES_AT_EACH_END) return h("pre", text);
  const [head, middle, tail] = [
    [0, LINES_AT_EACH_END],
    [LINES_AT_EACH_END, -LINES_AT_EACH_END],
    [-LINES_AT_EACH_END],
  ].map((range) => lines.slice(...range));
  return [
    h("pre", head.join("\n")),
    h("details", h("summary.footnote", `${number(middle.length)} more lines`), h("pre", middle.join("\n"))),
    h("pre", tail.join("\n")),
  ];
}

function call(event, outputs, opened) {
  const hasFailed = outputs.some(({ data }) => data.failed);
  const ontoggle = ({ target }) => (target.open ? opened.add(event.seq) : opened.delete(event.seq));
  return h(
    "details.call",
    { open: opened.has(event.seq), ontoggle },
    h(
      "summary",
      icon("next"),
      subagent(event),
      h("span.mono", event.text.split("\n", 1)[0].slice(0, 300)),
      hasFailed && pill("failed"),
    ),
    (event.text.includes("\n") || event.text.length > 40) && h("pre", event.text),
    outputs.length ? h("pre.result", outputs.map(({ text }) => text).join("\n")) : h("p.footnote", "No output."),
  );
}

/**
 * The outputs of each call, by the call's number. An agent's call has one output at most, in the order of the calls,
 * so several outputs in a row belong to as many calls before them. A setup or verify command has any number.
 */
function outputsByCall(events) {
  const found = new Map();
  for (const steps of Map.groupBy(events, ({ data }) => data.subagent).values()) {
    let calls = [];
    let outputs = [];
    const settle = () => {
      outputs.forEach((output, index) => {
        const owner = (output.data.tool && calls.at(Math.max(index - outputs.length, -calls.length))) || calls.at(-1);
        found.get(owner.seq).push(output);
      });
      [calls, outputs] = [[], []];
    };
    for (const event of steps) {
      if (event.kind === "output" && calls.length && !event.data.stream) outputs.push(event);
      if (event.kind === "message" || (event.kind === "tool" && outputs.length)) settle();
      if (event.kind === "tool") {
        calls.push(event);
        found.set(event.seq, []);
      }
    }
    settle();
  }
  return found;
}

function describe(event, outputs, opened) {
  switch (event.kind) {
    case "message":
      return row(event, "message", subagent(event), h(".markdown", event.markdown.map(fromTree)));
    case "tool":
      return row(event, "tool", call(event, outputs, opened));
    case "output":
      return row(event, "output", subagent(event), output(event.text));
    case "steer":
      return row(event, "steer", steer(event.text, "delivered"));
    case "status":
      return row(event, "status", pill(event.data.status), sentence(event.text.replace(/^[a-z_]+:? ?/, "")));
    default:
      return row(event, event.kind, event.text);
  }
}

export function transcriptRows(currentJob) {
  const remember = remembering();
  const opened = new Set();
  return (events, { isAtStart, isAtEnd, isCut }) => {
    const { prompt, steers, id } = currentJob();
    const outputs = outputsByCall(events);
    const folded = new Set([...outputs.values()].flat());
    const delivered = new Set(events.map(({ kind, data }) => kind === "steer" && data.id));
    const shown = events.filter((event) => event.text && event.kind !== "session" && !folded.has(event));
    const task = () =>
      h(
        ".row.prompt",
        h(
          ".content",
          h(
            ".bubble",
            h("p.eyebrow", "Task"),
            h("p.text", prompt.slice(0, PROMPT_SHOWN)),
            prompt.length > PROMPT_SHOWN &&
              h("a", { href: `/api/v1/jobs/${id}`, download: `${id}.json` }, "Download the job with its whole prompt"),
          ),
        ),
      );
    return remember(
      [
        isAtStart && { key: "prompt", build: task },
        isCut && {
          key: "cut",
          build: () => h(".row.note", h(".content", "The log of the earlier events is no longer kept.")),
        },
        ...shown.map((event) => ({
          key: [event.seq, outputs.get(event.seq)?.[0]?.seq, outputs.get(event.seq)?.length].join(" "),
          build: () => describe(event, outputs.get(event.seq), opened),
        })),
        ...steers
          .filter((each) => isAtEnd && each.state !== "delivered" && !delivered.has(each.id))
          .map((each) => ({
            key: `${each.id} ${each.state}`,
            build: () => h(".row.steer", h(".content", steer(each.text, each.state))),
          })),
      ].filter(Boolean),
    );
  };
}

export function rawRows() {
  const remember = remembering();
  const build = (event) =>
    h(".raw-row", { "data-seq": event.seq }, h("span.seq", String(event.seq)), h("code", JSON.stringify(event)));
  return (events) => remember(events.map((event) => ({ key: String(event.seq), build: () => build(event) })));
}
