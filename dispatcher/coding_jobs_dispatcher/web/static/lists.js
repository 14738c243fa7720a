// Tables, and keeping a list fresh and paged.

import { coalesced } from "./api.js";
import { h, render } from "./dom.js";
import { on } from "./live.js";
import { failure, loading } from "./ui.js";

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
