// What a merge of a job would change, by file. Files and their lines come in pages, and only when they are in view.

import { get } from "../api.js";
import { fromTree, h, icon, render } from "../dom.js";
import { hasEnded, number, plural } from "../format.js";
import { button, callout, command, empty, lineCounts, loading } from "../ui.js";

const OPEN_AT_FIRST = 20;
const SIGNS = { added: "+", removed: "−" };

function line({ kind, old, new: fresh, code }) {
  const cells = [
    h("td.number", old && String(old)),
    h("td.number", fresh && String(fresh)),
    h("td.sign", SIGNS[kind]),
    h("td.code", code.map(fromTree)),
  ];
  return h("tr", { class: kind }, cells);
}

function fileSection(path, file, isOpen, watcher) {
  const body = h(".file-body", loading());
  let isLoaded = false;

  async function showPage(page) {
    const { lines } = await get(`${path}/files/${file.index}`, { page });
    const turn = (label, to) =>
      button(label, () => showPage(to).then(() => section.scrollIntoView()), {
        disabled: to < 0 || to >= file.pages || to === page,
      });
    const pages =
      file.pages > 1 &&
      h(
        ".more",
        turn("First", 0),
        turn("Previous", page - 1),
        h("span", `Page ${number(page + 1)} of ${number(file.pages)}`),
        turn("Next", page + 1),
        turn("Last", file.pages - 1),
      );
    render(
      body,
      h("table.diff", { "data-key": page, "aria-label": `Changes to ${file.path}` }, h("tbody", lines.map(line))),
      pages,
    );
  }

  function load() {
    if (isLoaded || !section.open) return;
    isLoaded = true;
    if (!file.pages) return render(body, h("p.footnote", file.is_binary ? "A binary file." : "No line has changed."));
    showPage(0).catch((error) =>
      render(
        body,
        callout(
          "bad",
          error.message,
          button("Try again", () => showPage(0)),
        ),
      ),
    );
  }

  const section = h(
    "details.file",
    { open: isOpen, ontoggle: () => isOpen || load() },
    h(
      "summary",
      icon("next"),
      h("span.mono.path", file.old_path && `${file.old_path} → `, file.path),
      file.change !== "modified" && h("span.tag", file.change),
      file.mode && h("span.tag", file.mode),
      !file.is_binary && lineCounts(file),
    ),
    body,
  );
  section.addEventListener("inview", () => {
    isOpen = false;
    load();
  });
  watcher.observe(section);
  return section;
}

export function diffPane(currentJob, signal) {
  const element = h(".pane.padded", { tabindex: 0 });
  const watcher = new IntersectionObserver(
    (entries) => {
      for (const { target, isIntersecting } of entries) if (isIntersecting) target.dispatchEvent(new Event("inview"));
    },
    { root: element, rootMargin: "300px" },
  );
  signal.addEventListener("abort", () => watcher.disconnect());
  let shownFor = null;

  function show(diff) {
    const path = `/jobs/${currentJob().id}/diff/${diff.snapshot}`;
    const [files, more] = [h(".files"), h(".more")];
    let asked = "";

    async function showFiles(after) {
      const q = asked;
      const page = await get(`${path}/files`, { q, after });
      if (q !== asked) return;
      watcher.disconnect();
      files.replaceChildren(
        ...page.files.map((file, index) => fileSection(path, file, index < OPEN_AT_FIRST, watcher)),
      );
      render(
        more,
        !page.files.length && h("span", "No file has that in its path."),
        after > 0 && button("First files", () => showFiles(0)),
        page.next && button("Next files", () => showFiles(page.next)),
      );
      element.scrollTop = 0;
    }

    const filter = (event) => {
      asked = event?.target.value ?? "";
      showFiles(0).catch((error) => files.replaceChildren(callout("bad", error.message)));
    };
    element.replaceChildren(
      h(
        ".diff-head",
        h("strong", plural(diff.changes.files, "file")),
        lineCounts(diff.changes),
        diff.changes.files > 5 &&
          h("input", { type: "search", "aria-label": "Filter files", placeholder: "Filter files", oninput: filter }),
        h(
          ".actions",
          button("Refresh", load),
          h("a.button", { href: `/api/v1${path}/patch`, download: `${currentJob().id}.patch` }, "Download"),
        ),
      ),
      ...(diff.note ? [callout("warn", diff.note)] : []),
      files,
      more,
    );
    filter();
  }

  async function load() {
    const job = currentJob();
    element.replaceChildren(loading("Asking the worker for the changes"));
    try {
      const diff = await get(`/jobs/${job.id}/diff`);
      if (diff.changes.files) return show(diff);
      const text = hasEnded(job) ? "This job changed nothing." : "The job has changed nothing so far.";
      element.replaceChildren(empty("file", "No changes", text, button("Refresh", load)));
    } catch (error) {
      element.replaceChildren(
        empty(
          "alert",
          "The changes cannot be shown here",
          error.message,
          command(`coding-jobs diff ${job.id}`),
          button("Try again", load),
        ),
      );
    }
  }

  function refresh() {
    const state = String(hasEnded(currentJob()));
    if (state !== shownFor) load();
    shownFor = state;
  }

  return { element, refresh };
}
