// The daemon's read-only API.

import { parse } from "./json.js";

const TIMEOUT_MS = 8000;
/** The daemon gives up a search after 30 s, and then names the index that would help. */
const SEARCH_TIMEOUT_MS = 40_000;

/** An error reply, with the protocol's `code` and `retry`. */
export class Fault extends Error {
  constructor({ code, message, retry }) {
    super(message);
    Object.assign(this, { code, retry });
  }
}

/** There was no reply. */
export class Outage extends Error {}

/** The result of `bus.VERB`. */
export async function read(verb, data) {
  // fetch refuses a relative URL on a page whose own address has a password in it.
  const url = new URL(`api/${verb}`, location.origin + location.pathname);
  if (data) url.search = `data=${encodeURIComponent(JSON.stringify(data))}`;
  const timeout = ["find", "count"].includes(verb) ? SEARCH_TIMEOUT_MS : TIMEOUT_MS;
  let response, text;
  try {
    response = await fetch(url, { signal: AbortSignal.timeout(timeout) });
    text = await response.text();
  } catch {
    throw new Outage("The daemon is not answering.");
  }
  if (!response.ok) throw new Outage(`The daemon is not answering (HTTP ${response.status}).`);
  const reply = parse(text);
  if (!reply.ok) throw new Fault(reply.error);
  return reply.result;
}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
