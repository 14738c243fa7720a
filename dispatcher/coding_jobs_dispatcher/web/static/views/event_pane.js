// A window on a job's events. It holds a few hundred at most, and follows the end while the reader is there.

import { coalesced, get } from "../api.js";
import { h, render } from "../dom.js";
import { number } from "../format.js";
import { button, failure, loading } from "../ui.js";

const PAGE = 200;
const MOST_EVENTS = 600;
const MOST_CHARACTERS = 400_000;
const NEAR_THE_END = 60;

/** As many of these as fit, counted from the front. */
function fitting(events) {
  let characters = 0;
  const over = events.findIndex(
    (event, index) => index >= MOST_EVENTS || (characters += event.text.length) > MOST_CHARACTERS,
  );
  return over < 0 ? events : events.slice(0, over);
}

const isHalfFull = (events) => fitting([...events, ...events]).length < 2 * events.length;
const keepingTheEnd = (events) => fitting(events.toReversed()).reverse();

export function eventPane(jobId, { label, rows, isRaw = false, signal }) {
  const [above, list, below] = [
    h(".more"),
    h(".events", { role: "log", "aria-label": label, "aria-live": "off" }, loading()),
    h(".more.sticky"),
  ];
  const element = h(".pane", { tabindex: 0, class: isRaw && "raw" }, above, list, below);
  const read = (query) => get(`/jobs/${jobId}/transcript`, { ...query, limit: PAGE, raw: isRaw });
  let events = null;
  let page = null; // the latest answer, which says where the log starts and ends
  let isFollowing = true;
  let turn = Promise.resolve();

  const last = () => events.at(-1)?.seq ?? 0;
  const inTurn = (step) => (turn = turn.catch(() => {}).then(step));

  function draw() {
    const earlier = page.has_earlier ? events[0].seq - 1 : 0;
    const later = page.latest - last();
    render(
      above,
      earlier > 0 && [
        button("Show earlier", () => inTurn(showEarlier)),
        button("Go to the start", () => inTurn(showStart)),
        h("span", `${number(earlier)} before these`),
      ],
    );
    render(list, rows(events, { isAtStart: !earlier, isAtEnd: later <= 0, isCut: !earlier && events[0]?.seq > 1 }));
    render(
      below,
      !isFollowing &&
        later > 0 && [
          button("Show later", () => inTurn(showLater)),
          button("Go to the end", () => inTurn(showEnd)),
          h("span", `${number(later)} after these`),
        ],
    );
    if (isFollowing) element.scrollTop = element.scrollHeight;
  }

  /** Show these events, with the row of `anchor` staying where the reader has it. */
  function drawAround(anchor, shown, hasEarlier) {
    const row = () => [...list.children].findLast((child) => Number(child.dataset.seq) <= anchor) ?? list.firstChild;
    const before = row().getBoundingClientRect().top;
    [events, page.has_earlier] = [shown, hasEarlier];
    draw();
    if (!isFollowing) element.scrollTop += row().getBoundingClientRect().top - before;
  }

  async function showEnd() {
    page = await read({});
    [events, isFollowing] = [page.events, true];
    draw();
  }

  async function showStart() {
    page = await read({ after: 0 });
    [events, isFollowing] = [page.events, false];
    draw();
    element.scrollTop = 0;
  }

  async function showEarlier() {
    page = await read({ before: events[0].seq });
    isFollowing = false;
    drawAround(events[0].seq, fitting([...page.events, ...events]), page.has_earlier);
  }

  async function showLater() {
    const hadEarlier = page.has_earlier;
    page = await read({ after: last() });
    const shown = keepingTheEnd([...events, ...page.events]);
    drawAround(last(), shown, hadEarlier || shown[0] !== events[0]);
  }

  async function catchUp() {
    if (!events) return showEnd();
    // Nothing is taken from under a reader who has scrolled up.
    if (!isFollowing && (last() < page.latest || isHalfFull(events))) {
      page.latest = (await get(`/jobs/${jobId}/transcript`, { limit: 1, raw: true })).latest;
      return draw();
    }
    const before = last();
    await showLater();
    const [gained, behind] = [last() - before, page.latest - last()];
    if (!isFollowing || !gained || behind <= 0) return;
    // What would not fit the window anyway is left to "Show earlier".
    await (behind > 3 * gained ? showEnd() : refresh());
  }

  const refresh = coalesced(
    () => signal.aborted || inTurn(catchUp).catch((error) => events || render(list, failure(error, refresh))),
    30,
    1,
  );
  element.addEventListener("scroll", () => {
    const isAtBottom = element.scrollHeight - element.scrollTop - element.clientHeight < NEAR_THE_END;
    if (events && element.isConnected) isFollowing = isAtBottom && (isFollowing || last() >= page.latest);
  });
  new ResizeObserver(() => isFollowing && (element.scrollTop = element.scrollHeight)).observe(element);
  return { element, refresh };
}
