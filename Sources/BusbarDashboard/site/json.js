// JSON whose numbers keep every digit: reading it, comparing it and showing it.

import { html } from "./dom.js";

/** A number that a double would round or spell otherwise. It prints as written, and still does arithmetic. */
class Numeral {
  constructor(text) {
    this.text = text;
  }

  toString() {
    return this.text;
  }

  valueOf() {
    return Number(this.text);
  }

  toJSON() {
    return JSON.rawJSON(this.text);
  }
}

export function parse(text) {
  return JSON.parse(text, (_name, value, context) =>
    typeof value === "number" && context && context.source !== String(value) ? new Numeral(context.source) : value,
  );
}

export const isObject = (value) => value instanceof Object && Object.getPrototypeOf(value) === Object.prototype;

export const isNumber = (value) => typeof value === "number" || value instanceof Numeral;
export const isEmpty = (value) => isObject(value) && Object.keys(value).length === 0;

/** Yields `[kind, text]` for each piece of a value's text. Without a `margin` it is all on one line. */
function* tokens(value, margin) {
  const isArray = Array.isArray(value);
  if (!isArray && !isObject(value)) {
    yield typeof value === "string" ? ["string", JSON.stringify(value)] : ["literal", String(value)];
    return;
  }
  const breaks = margin !== undefined && !fitsOnALine(value);
  const inner = breaks ? `${margin}  ` : undefined;
  let separator = breaks ? `\n${inner}` : "";
  yield ["mark", isArray ? "[" : "{"];
  for (const [name, member] of Object.entries(value)) {
    if (separator) yield ["mark", separator];
    if (!isArray) yield ["name", `${JSON.stringify(name)}: `];
    yield* tokens(member, inner);
    separator = breaks ? `,\n${inner}` : ", ";
  }
  yield ["mark", (breaks ? `\n${margin}` : "") + (isArray ? "]" : "}")];
}

function fitsOnALine(value) {
  let room = 40;
  for (const [, text] of tokens(value)) {
    room -= text.length;
    if (room < 0) return false;
  }
  return true;
}

export const print = (value, margin) => Array.from(tokens(value, margin), ([, text]) => text).join("");

function highlight(value, room, margin) {
  const spans = [];
  for (const [kind, text] of tokens(value, margin)) {
    // Half of a number would be another number, so only strings are cut.
    if (text.length <= room) spans.push(html(`span.${kind}`, text));
    else return [...spans, kind === "string" && html("span.string", text.slice(0, room)), html("span.mark", "…")];
    room -= text.length;
  }
  return spans;
}

/** A value on one line, cut short after `room` characters. */
export const inline = (value, room = 400) => html("code.json", highlight(value, room));

/** A whole value, indented. A very large one has no colours, which would take an element for each token. */
export function block(value) {
  const text = print(value, "");
  return html("pre.json", { tabindex: 0 }, text.length > 20_000 ? text : highlight(value, Infinity, ""));
}

/** Yields `{path, before, after}` wherever two values differ. A side that has no such place is `undefined`. */
export function* differences(before, after, path = "") {
  const areArrays = Array.isArray(before) && Array.isArray(after);
  if (!areArrays && !(isObject(before) && isObject(after))) {
    if (print(before) !== print(after)) yield { path, before, after };
    return;
  }
  const member = (value, name) => (Object.hasOwn(value, name) ? value[name] : undefined);
  for (const name of new Set([...Object.keys(after), ...Object.keys(before)])) {
    const isWord = /^[\p{L}_][\p{L}\p{N}_-]*$/u.test(name);
    const step = areArrays ? `[${name}]` : isWord ? `${path && "."}${name}` : `[${JSON.stringify(name)}]`;
    yield* differences(member(before, name), member(after, name), path + step);
  }
}
