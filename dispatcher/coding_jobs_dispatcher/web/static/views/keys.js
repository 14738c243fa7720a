// The user's own keys. A value can be set and removed, and never read back.

import { get, put, remove } from "../api.js";
import { confirm } from "../dialogs.js";
import { h } from "../dom.js";
import { field } from "../fields.js";
import { ago } from "../format.js";
import { keepShowing, table } from "../lists.js";
import { canAct } from "../session.js";
import { acting, button, empty, heading, toast } from "../ui.js";

const pathOf = (name) => `/secrets/${encodeURIComponent(name)}`;

export default function keysView(root, { signal }) {
  const [list, agents] = [h("div"), h("datalist", { id: "key-names" })];

  async function save({ elements: { name, secret } }) {
    await put(pathOf(name.value.trim()), { value: secret.value.trim() });
    toast(`The key ${name.value.trim()} is saved.`);
    form.reset();
    refresh();
  }

  async function drop(name) {
    const text = "Jobs that need it are refused until you set it again.";
    if (await confirm({ title: `Remove the key ${name}?`, text, yes: "Remove", isRisky: true }))
      await remove(pathOf(name)).then(refresh);
  }

  const form = h(
    "form.panel.inline-form",
    { onsubmit: acting(save), "aria-label": "Set a key" },
    field(
      "Name",
      h("input", {
        name: "name",
        required: true,
        list: "key-names",
        autocomplete: "off",
        autocapitalize: "off",
        placeholder: "claude-code",
      }),
    ),
    field("Value", h("input", { name: "secret", type: "password", required: true, autocomplete: "new-password" })),
    h("button.primary", "Save"),
    agents,
  );
  const cells = ({ name, updated_at }) => [
    h("span.strong.mono", name),
    ago(updated_at),
    h(".actions", canAct() && button("Remove", () => drop(name), { "aria-label": `Remove ${name}` })),
  ];
  const draw = (keys) =>
    keys.length
      ? table(
          "Your keys",
          ["Name", "Set", ""],
          keys.map((key) => ({ key: key.name, cells: cells(key) })),
        )
      : empty(
          "key",
          "You have no keys",
          "You need one only for an agent whose mode is `byo_key`. Give it that agent's name.",
        );

  root.append(
    heading("Keys", "Your own keys, stored encrypted. The one with an agent's name is your key for that agent."),
    canAct() ? form : "",
    list,
  );
  const refresh = keepShowing(list, { load: () => get("/secrets"), draw, events: "stale", pause: 0, signal });
  get("/choices").then(
    (choices) => agents.append(...choices.agents.map((value) => h("option", { value }))),
    () => {},
  );
}
