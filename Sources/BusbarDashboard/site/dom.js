// Builds and updates elements. A string only ever becomes a text node or an attribute, so data cannot become markup.

/** `html("a.quiet", {href}, "text")`. The attributes may be left out. Lists are flattened, null and false dropped. */
export const html = builder("http://www.w3.org/1999/xhtml");
export const svg = builder("http://www.w3.org/2000/svg");

function builder(namespace) {
  return (selector, ...content) => {
    const [tag, ...classes] = selector.split(".");
    const element = document.createElementNS(namespace, tag);
    element.classList.add(...classes.filter(Boolean));
    const attributes = content[0]?.constructor === Object ? content.shift() : {};
    for (const [name, value] of Object.entries(attributes)) {
      if (typeof value === "function") element.addEventListener(name.replace(/^on/, ""), value);
      else if (isPresent(value)) element.setAttribute(name, value === true ? "" : value);
    }
    for (const node of nodes(content)) element.append(node);
    return element;
  };
}

const isPresent = (value) => value !== undefined && value !== null && value !== false;
const keyOf = (node) => node?.dataset?.key;

function nodes(content) {
  return content
    .flat(Infinity)
    .filter(isPresent)
    .map((part) => (part instanceof Node ? part : new Text(part)));
}

/**
 * Makes an element's children look like `content`, keeping the nodes that it can so that focus, selection and open
 * details outlive a refresh. Children with a `data-key` are matched by it. A node that is kept keeps its old listeners.
 */
export function update(parent, ...content) {
  const wanted = nodes(content);
  const wantedKeys = new Set(wanted.map(keyOf));
  const keyed = new Map();
  for (const child of [...parent.children].filter(keyOf)) {
    if (wantedKeys.has(keyOf(child))) keyed.set(keyOf(child), child);
    else child.remove();
  }
  let place = parent.firstChild;
  for (const next of wanted) {
    const old = keyOf(next) ? keyed.get(keyOf(next)) : !keyOf(place) && place;
    keyed.delete(keyOf(next));
    const node = old?.nodeName === next.nodeName ? morph(old, next) : next;
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function morph(old, next) {
  if (old.isEqualNode(next)) return old;
  if (old instanceof Text) return Object.assign(old, { data: next.data });
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !next.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  update(old, [...next.childNodes]);
  return old;
}
