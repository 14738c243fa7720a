// Which view the address names. A view gets an element to fill and a signal that tells it when it is left.

import { h } from "./dom.js";

let routes = [];
let leaving = new AbortController();

async function show() {
  leaving.abort();
  leaving = new AbortController();
  const [, section, ...parts] = location.pathname.split("/");
  const { title, module, nav = section } = routes.find((route) => route.section === section);
  const root = h(".view");
  const main = document.querySelector("main");
  main.replaceChildren(root);
  main.scrollTo(0, 0);
  for (const link of document.querySelectorAll("#sections a:not([target])"))
    link.ariaCurrent = link.pathname === `/${nav}` ? "page" : null;
  setTitle(title);
  const { signal } = leaving;
  const { default: view } = await import(module);
  if (!signal.aborted) view(root, { parts, query: new URLSearchParams(location.search), signal });
}

export function go(address) {
  history.pushState(null, "", address);
  show();
  document.querySelector("main").focus({ preventScroll: true });
}

const titleParts = { view: "", waiting: 0 };

export function setTitle(view = titleParts.view, waiting = titleParts.waiting) {
  Object.assign(titleParts, { view, waiting });
  document.title = `${waiting ? `(${waiting}) ` : ""}${view} · coding-jobs`;
}

export const isPlainClick = (event) =>
  !(event.button || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);

export function startRouting(all) {
  routes = all;
  addEventListener("popstate", show);
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href]");
    const isOurs = link?.origin === location.origin && !link.target && !link.hash && !link.hasAttribute("download");
    if (!isOurs || event.defaultPrevented || !isPlainClick(event)) return;
    event.preventDefault();
    link.closest("dialog")?.close();
    go(link.href);
  });
  show();
  // The other views are fetched once the first is up, so that they are there when the dispatcher is not.
  setTimeout(() => routes.forEach(({ module }) => import(module)), 1000);
}
