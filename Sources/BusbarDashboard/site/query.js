// The daemon's paths and conditions, and the short form in which a filter is typed: `state=open total>=10`.

import { Fault } from "./api.js";
import { isEmpty, isObject, parse, print } from "./json.js";

const OPERATORS = { "!=": "ne", "<=": "lte", ">=": "gte", "=": "eq", "<": "lt", ">": "gt" };
const CONDITION = /([^\s=<>!]+)\s*(!=|<=|>=|=|<|>)\s*("(?:[^"\\]|\\.)*"|[^\s"=<>]\S*)(?:\s+|$)/gy;

/** Yields `[path, value]` for each value that is not opened further. Arrays are opened only if `intoArrays`. */
export function* leaves(value, { intoArrays = false } = {}, path = undefined) {
  const isOpened = (isObject(value) && !isEmpty(value)) || (intoArrays && Array.isArray(value));
  if (!isOpened) {
    yield [path, value];
    return;
  }
  for (const [name, member] of Object.entries(value)) {
    const step = name.replace(/[.\\]/g, "\\$&");
    yield* leaves(member, { intoArrays }, path === undefined ? step : `${path}.${step}`);
  }
}

function malformed(message) {
  return new Fault({ code: "bad_data", message, retry: false });
}

/** The `where` that a filter stands for, or `undefined` if it is blank. One that begins with `{` is JSON already. */
export function parseFilter(filter = "") {
  const text = filter.trim();
  if (text === "") return undefined;
  if (text.startsWith("{")) {
    try {
      return parse(text);
    } catch (error) {
      throw malformed(`The filter begins with { but is not JSON. ${error.message}`);
    }
  }
  const where = new Map();
  let end = 0;
  for (const [whole, path, sign, value] of text.matchAll(CONDITION)) {
    if (where.get(path)?.[OPERATORS[sign]] !== undefined) throw malformed(`The filter has ${path}${sign} twice.`);
    where.set(path, { ...where.get(path), [OPERATORS[sign]]: parseValue(value) });
    end += whole.length;
  }
  if (end < text.length) {
    throw malformed(
      `The filter cannot be read from ${text.slice(end)} on. Write PATH=VALUE, or use !=, <, <=, > or >=.`,
    );
  }
  return Object.fromEntries(where);
}

/** As on the command line, a value is JSON if it can be, and otherwise text. */
function parseValue(text) {
  try {
    return parse(text);
  } catch {
    return text;
  }
}

/** A filter that also asks for this value at this path, in the short form if that can say it. */
export function narrowed(filter = "", path, value) {
  const json = print({ ...parseFilter(filter), [path]: { eq: value } });
  const short = `${filter} ${path}=${print(value)}`.trim();
  try {
    return print(parseFilter(short)) === json ? short : json;
  } catch {
    return json;
  }
}
