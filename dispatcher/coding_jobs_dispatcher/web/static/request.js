// An approval or a question that a job waits on, with the means to answer it.

import { post, requestId } from "./api.js";
import { h } from "./dom.js";
import { canAct } from "./session.js";
import { acting, button } from "./ui.js";

export function requestBox(request) {
  const respond = (response, more) => post(`/requests/${request.id}/${response}`, { ...more, request_id: requestId() });
  const textIn = (element) => element.closest("form").elements.text.value;
  const isQuestion = request.kind === "question";
  // A phone shows no scroll bar, and what is approved may go on below the box.
  const isLong = [request.title, request.detail].some((text) => text.length > 240 || text.split("\n").length > 6);
  const label = isQuestion ? "Your answer" : "Reason for denying";
  const input = h("input", {
    name: "text",
    "aria-label": label,
    placeholder: label,
    required: isQuestion,
    autocomplete: "off",
  });
  const deny = (element) => respond("deny", { text: textIn(element) });
  const controls = isQuestion
    ? [
        request.options.length > 0 &&
          h(
            ".actions",
            request.options.map((text) => button(text, () => respond("answer", { text }))),
          ),
        h(".actions", input, h("button.primary", "Answer"), button("Decline", deny)),
      ]
    : h(
        ".actions",
        button("Approve", () => respond("approve"), { class: "primary" }),
        button("Always", () => respond("approve", { always: true }), {
          title: "Also approve identical requests of this job",
        }),
        h("button", "Deny"),
        input,
      );
  const onsubmit = acting((form) => (isQuestion ? respond("answer", { text: textIn(form) }) : deny(form)));
  return h(
    "form.request",
    { "data-key": request.id, "aria-label": isQuestion ? "Question" : "Approval", onsubmit },
    h(
      "p.eyebrow",
      isQuestion ? "The agent asks" : "The agent needs approval for",
      isLong && h("span.tag", "long; scroll to read it all"),
    ),
    h(isQuestion ? "p.question" : "pre", { tabindex: isQuestion ? null : 0 }, request.title),
    request.detail && request.detail !== request.title && h("pre", { tabindex: 0 }, request.detail),
    canAct() && controls,
  );
}
