// Jobs and cost by day.

import { get } from "../api.js";
import { h, svg } from "../dom.js";
import { dollars, number, plural } from "../format.js";
import { keepShowing, table } from "../lists.js";
import { heading } from "../ui.js";

const RANGES = [7, 30, 90];
const HEIGHT = 150;
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });
const dayName = ({ day }) => DAY.format(new Date(day));
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);

const OUTCOMES = [
  { label: "Succeeded", tone: "good", value: ({ jobs }) => jobs.succeeded },
  { label: "Failed", tone: "bad", value: ({ jobs }) => jobs.failed + jobs.timed_out + jobs.orphaned },
  { label: "Cancelled", tone: "faint", value: ({ jobs }) => jobs.cancelled },
  { label: "Unfinished", tone: "busy", value: ({ jobs }) => jobs.queued + jobs.running + jobs.waiting },
];
const COST = { label: "Cost", tone: "accent", value: ({ usage }) => usage.cost_usd ?? 0 };
const jobsOn = (day) => sum(OUTCOMES, ({ value }) => value(day));
const tokensOn = ({ usage }) => usage.input_tokens + usage.output_tokens;

/** A round number at or above `value` whose half is round too. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [2, 4, 6, 8, 10].find((step) => step * power >= value) * power;
}

function chart(title, days, series, format, least) {
  const top = ceiling(Math.max(least, ...days.map((day) => sum(series, ({ value }) => value(day)))));
  const bar = (day, index) => {
    let y = HEIGHT;
    return svg(
      "g",
      svg("title", `${dayName(day)}: ${series.map(({ label, value }) => `${label} ${format(value(day))}`).join(", ")}`),
      svg("rect.column", { x: index * 10, y: 0, width: 10, height: HEIGHT }),
      series.map(({ tone, value }) => {
        const height = (value(day) / top) * HEIGHT;
        return height > 0 && svg("rect", { class: tone, x: index * 10 + 1.5, y: (y -= height), width: 7, height });
      }),
    );
  };
  return h(
    "figure.panel.chart",
    h(
      "figcaption",
      h("h2", title),
      series.length > 1 &&
        h(
          ".legend",
          series.map(({ label, tone }) => h("span", h("i", { class: tone }), label)),
        ),
    ),
    h(
      ".y-axis",
      [top, top / 2, 0].map((value) => h("span", format(value))),
    ),
    svg(
      "svg",
      {
        viewBox: `0 0 ${days.length * 10} ${HEIGHT}`,
        preserveAspectRatio: "none",
        role: "img",
        "aria-label": `${title}; the table below has the figures`,
      },
      [0, HEIGHT / 2, HEIGHT].map((y) => svg("line", { x1: 0, x2: days.length * 10, y1: y, y2: y })),
      days.map(bar),
    ),
    h(
      ".x-axis",
      [days[0], days[Math.floor(days.length / 2)], days.at(-1)].map((day) => h("span", dayName(day))),
    ),
  );
}

function draw(days) {
  const [succeeded, failed] = OUTCOMES.map(({ value }) => sum(days, value));
  const figure = (label, text) => h(".panel.figure", h("span", label), h("strong", text));
  const rows = days
    .filter((day) => jobsOn(day) || tokensOn(day))
    .reverse()
    .map((day) => ({
      key: day.day,
      cells: [
        h("span.strong", dayName(day)),
        ...OUTCOMES.map(({ value }) => number(value(day))),
        number(tokensOn(day)),
        dollars(COST.value(day)),
      ],
    }));
  return [
    h(
      ".figures",
      figure("Jobs", number(sum(days, jobsOn))),
      figure("Succeeded", succeeded + failed ? `${Math.round((100 * succeeded) / (succeeded + failed))}%` : "–"),
      figure("Cost", dollars(sum(days, COST.value))),
      figure("Tokens", number(sum(days, tokensOn))),
    ),
    h(".charts", chart("Jobs by day", days, OUTCOMES, number, 2), chart("Cost by day", days, [COST], dollars, 0.02)),
    rows.length > 0 &&
      table("Jobs and cost by day", ["Day", ...OUTCOMES.map(({ label }) => label), "Tokens", "Cost"], rows),
  ];
}

export default function usageView(root, { query, signal }) {
  const days = RANGES.find((count) => String(count) === query.get("days")) ?? 30;
  const content = h(".stack");
  root.append(
    heading("Usage", "Jobs count on the day they were queued. Only some agents report a cost."),
    h(
      ".chips",
      RANGES.map((count) =>
        h("a.chip", { href: `/usage?days=${count}`, "aria-current": count === days && "true" }, plural(count, "day")),
      ),
    ),
    content,
  );
  keepShowing(content, { load: () => get("/history", { days }), draw, events: "stale pulse", signal });
}
