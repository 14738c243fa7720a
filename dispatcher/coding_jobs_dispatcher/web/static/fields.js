// The controls of forms.

import { h } from "./dom.js";
import { sentence } from "./ui.js";

export const field = (label, control, hint) =>
  h("label.field", h("span", label), control, hint && h("small", sentence(hint)));

export const checkbox = (label, attributes) => h("label.check", h("input", { type: "checkbox", ...attributes }), label);

/** `options` are [value, label] pairs, or values that are their own label. */
export function select(attributes, options, chosen) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return h(
    "select",
    attributes,
    pairs.map(([value, label]) => h("option", { value, selected: value === chosen, "data-key": value }, label)),
  );
}

export function submitOnControlEnter(event) {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form.requestSubmit();
}
