// Modal dialogs.

import { h, icon } from "./dom.js";
import { sentence } from "./ui.js";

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
