// Building and updating elements. Strings only ever become text nodes, and the page's policy forbids HTML strings.

const HANDLERS = ["onclick", "onsubmit", "oninput", "onchange", "onkeydown", "ontoggle"];

function flatten(children) {
  return children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));
}

function fill(element, classes, content) {
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  const names = [...classes, attributes.class].filter(Boolean).join(" ");
  for (const [name, value] of Object.entries({ ...attributes, class: names || null })) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of flatten(content)) element.append(child);
  return element;
}

/** h("a.button", {href}, "text", …). The attributes are optional, and false or null children are left out. */
export function h(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag || "div"), classes, content);
}

export function svg(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, content);
}

export const icon = (name) => svg("svg.icon", { "aria-hidden": "true" }, svg("use", { href: `#icon-${name}` }));

const keyOf = (node) => node.getAttribute?.("data-key") ?? null;

function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  const isUsers = (name) => name === "open" || name === "aria-busy";
  for (const name of old.getAttributeNames())
    if (!fresh.hasAttribute(name) && !isUsers(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value && !isUsers(name)) old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  render(old, ...fresh.childNodes);
}

/**
 * Make `parent` hold these children while keeping the elements that it has, and with them focus, selection, typed
 * text and open folds. An element with a data-key is only ever updated from one with the same key.
 */
export function render(parent, ...children) {
  const wanted = flatten(children);
  const staying = new Set(wanted);
  const spare = Map.groupBy(
    [...parent.childNodes].filter((node) => !staying.has(node)),
    (node) => `${node.nodeName} ${keyOf(node)}`,
  );
  const nodes = wanted.map((fresh) => {
    const old = fresh.parentNode === parent ? null : spare.get(`${fresh.nodeName} ${keyOf(fresh)}`)?.shift();
    if (old) patch(old, fresh);
    return old ?? fresh;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** Elements from the dispatcher's [tag, attributes, ...children] lists, as for Markdown and highlighted code. */
export function fromTree(node) {
  if (typeof node === "string") return node;
  const [tag, attributes, ...children] = node;
  return h(tag, attributes, children.map(fromTree));
}
