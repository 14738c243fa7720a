// What jobs have reported, newest first.

import { get, post } from "../api.js";
import { h } from "../dom.js";
import { ago } from "../format.js";
import { keepShowing, pager, table } from "../lists.js";
import { canAct, refreshStatus, session } from "../session.js";
import { button, callout, command, empty, heading, pill } from "../ui.js";

export default function noticesView(root, { query, signal }) {
  const list = h("div");
  const unread = !query.has("all");

  async function markRead(notices) {
    await post(
      "/notices/read",
      notices.map(({ id }) => id),
    );
    refresh();
    refreshStatus();
  }

  async function markAllRead() {
    for (let page; (page = await get("/notices", { unread: true, limit: 500 })).notices.length;)
      await markRead(page.notices);
  }

  const cells = (notice) => [
    [
      h(notice.job_id ? "a.summary" : "p", { href: notice.job_id && `/jobs/${notice.job_id}` }, notice.summary),
      h(
        "small",
        [notice.origin, ...notice.channels]
          .filter(Boolean)
          .map((place) => `to ${place}`)
          .join(" · "),
      ),
      Object.entries(notice.undelivered).map(([channel, why]) => h("small.bad", `Not delivered to ${channel}: ${why}`)),
      !notice.job_id && command(notice.next_command),
    ],
    notice.kind === "ending" ? pill(notice.status) : pill("waiting", notice.kind),
    ago(notice.created_at),
    h(".actions", unread && canAct() && button("Mark as read", () => markRead([notice]))),
  ];

  const draw = ({ notices, next }) => [
    h(
      ".notes",
      session.status?.notice_problems.map((text) => callout("warn", text)),
    ),
    notices.length
      ? table(
          "Notices",
          ["Notice", "About", "When", ""],
          notices.map((notice) => ({ key: notice.id, cells: cells(notice) })),
        )
      : empty(
          "bell",
          unread ? "No unread notices" : "No notices",
          "A job that was started from a chat or with `--notify` reports here when it ends or needs you.",
        ),
    pager(next),
  ];

  const chip = (label, href, isChosen) => h("a.chip", { href, "aria-current": isChosen && "true" }, label);
  root.append(
    heading(
      "Notices",
      "What jobs have reported to chats and channels.",
      canAct() && button("Mark all as read", markAllRead),
    ),
    h(".chips", chip("Unread", "/notices", unread), chip("All", "/notices?all=1", !unread)),
    list,
  );
  const refresh = keepShowing(list, {
    load: () => get("/notices", { unread, newest_first: true, after: query.get("before") }),
    draw,
    pause: 200,
    signal,
  });
}
