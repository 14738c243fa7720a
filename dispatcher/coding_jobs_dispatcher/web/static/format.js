// Numbers, times and states as words.

import { h } from "./dom.js";

export const ENDINGS = ["succeeded", "failed", "cancelled", "timed_out", "orphaned"];
export const hasEnded = (job) => ENDINGS.includes(job.status);

export const number = (count) => count.toLocaleString("en");
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const words = (name) => name.replaceAll("_", " ");
export const lastPart = (repo) =>
  repo
    .replace(/(\.git)?\/*$/, "")
    .split(/[/:]/)
    .at(-1);
export const dollars = (amount) => (amount > 0 && amount < 0.01 ? "<$0.01" : `$${amount.toFixed(2)}`);

export function duration(seconds) {
  const whole = Math.max(0, Math.floor(seconds));
  const parts = [
    [Math.floor(whole / 86400), "d"],
    [Math.floor(whole / 3600) % 24, "h"],
    [Math.floor(whole / 60) % 60, "m"],
    [whole % 60, "s"],
  ];
  const first = parts.findIndex(([count]) => count);
  return first < 0
    ? "<1s"
    : parts
        .slice(first, first + 2)
        .filter(([count]) => count)
        .map((part) => part.join(""))
        .join(" ");
}

export function bytes(count) {
  if (count < 1e6) return `${Math.round(count / 1e3)} kB`;
  return count < 1e9 ? `${(count / 1e6).toFixed(1)} MB` : `${(count / 1e9).toFixed(1)} GB`;
}

export function cost({ usage, cost_is_estimate }) {
  if (usage.cost_usd) return `${cost_is_estimate ? "~" : ""}${dollars(usage.cost_usd)}`;
  const tokens = usage.input_tokens + usage.output_tokens;
  return tokens ? `${number(tokens)} tokens` : "";
}

const secondsSince = (moment) => (Date.now() - Date.parse(moment)) / 1000;

const CLOCKS = {
  elapsed: (moment) => duration(secondsSince(moment)),
  relative(moment) {
    const seconds = secondsSince(moment);
    const rough = duration(Math.abs(seconds)).split(" ")[0];
    return seconds < -1 ? `in ${rough}` : seconds < 60 ? "just now" : `${rough} ago`;
  },
};

const DATE_AND_TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
export const dateAndTime = (moment) => DATE_AND_TIME.format(new Date(moment));
export const timeOfDay = (moment) => TIME.format(new Date(moment));

const clock = (kind, moment) =>
  h("time", { datetime: moment, title: dateAndTime(moment), "data-clock": kind }, CLOCKS[kind](moment));

export const ago = (moment) => clock("relative", moment);

export function runTime({ started_at, finished_at }) {
  if (!started_at) return null;
  return finished_at
    ? duration((Date.parse(finished_at) - Date.parse(started_at)) / 1000)
    : clock("elapsed", started_at);
}

setInterval(() => {
  for (const element of document.querySelectorAll("[data-clock]")) {
    const text = CLOCKS[element.dataset.clock](element.dateTime);
    if (element.textContent !== text) element.textContent = text;
  }
}, 1000);
