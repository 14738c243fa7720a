// The workers, what each offers, and draining and scaling them.

import { get, post, remove } from "../api.js";
import { confirm } from "../dialogs.js";
import { h } from "../dom.js";
import { checkbox, field } from "../fields.js";
import { duration, plural } from "../format.js";
import { keepShowing, table } from "../lists.js";
import { isAdmin } from "../session.js";
import { button, empty, heading, pill, sentence, toast } from "../ui.js";

function offers({ agents, labels }) {
  const tag = ([name, offer]) =>
    !offer.problem && h("span.tag", { title: offer.sandbox_problem, class: offer.sandbox_problem && "warn" }, name);
  return h(
    ".tags",
    Object.entries(agents).map(tag),
    labels.map((label) => h("span.tag.accent", { title: "Label" }, label)),
  );
}

export default function workersView(root, { signal }) {
  const list = h("div");
  const pathOf = ({ name }) => `/workers/${encodeURIComponent(name)}`;

  async function drain(worker) {
    const text = "It takes no new job until you undo this.";
    const answer = await confirm({
      title: `Drain ${worker.name}?`,
      text,
      yes: "Drain",
      fields: [checkbox("Move its running jobs to other workers", { name: "move" })],
    });
    if (!answer) return;
    const { moving, staying } = await post(`${pathOf(worker)}/drain`, { move: "move" in answer });
    if ("move" in answer)
      toast(
        [
          `Moving ${plural(moving.length, "job")}.`,
          ...Object.entries(staying).map(([id, why]) => `${id} stays: ${why}`),
        ].join(" "),
      );
  }

  async function scale(worker) {
    const slots = field(
      "Slots",
      h("input", { name: "slots", type: "number", min: 0, required: true, value: worker.slots, autofocus: true }),
    );
    const answer = await confirm({
      title: `Scale ${worker.name}`,
      text: "How many jobs it runs at once. Running jobs go on.",
      yes: "Scale",
      fields: [slots],
    });
    if (answer) await post(`${pathOf(worker)}/scale`, { slots: Number(answer.slots) });
  }

  async function forget(worker) {
    const text = "Do this for a worker that is gone for good. It is listed again if it comes back.";
    if (await confirm({ title: `Remove ${worker.name}?`, text, yes: "Remove", isRisky: true }))
      await remove(pathOf(worker));
  }

  function actions(worker) {
    const action = (label, act) =>
      button(label, () => act(worker).then(refresh), { "aria-label": `${label} ${worker.name}` });
    return h(
      ".actions",
      action("Scale", scale),
      worker.draining
        ? action("Undo drain", () => post(`${pathOf(worker)}/drain`, { undo: true }))
        : action("Drain", drain),
      !worker.healthy && action("Remove", forget),
    );
  }

  const cells = (worker) => [
    [
      h("span.strong", worker.name),
      h("small", [worker.host, worker.version].filter(Boolean).join(" · ")),
      worker.problem && h("small.bad", sentence(worker.problem)),
    ],
    worker.healthy
      ? pill(worker.draining ? "draining" : "online")
      : [pill("offline", "out of contact"), h("small", `for ${duration(worker.seen_seconds_ago)}`)],
    h(
      "span.nowrap",
      h("meter", { max: worker.slots || 1, value: worker.busy, "aria-label": "Busy slots" }),
      `${worker.busy} of ${worker.slots} busy`,
    ),
    offers(worker),
    isAdmin() && actions(worker),
  ];

  const draw = (workers) =>
    workers.length
      ? table(
          "Workers",
          ["Worker", "State", "Slots", "Agents and labels", ""],
          workers.map((worker) => ({ key: worker.name, cells: cells(worker) })),
        )
      : empty("server", "No workers", "Jobs wait until one joins. `coding-jobs worker` starts one.");

  root.append(heading("Workers", "The machines that run jobs."), list);
  const refresh = keepShowing(list, { load: () => get("/workers"), draw, pause: 300, signal });
}
