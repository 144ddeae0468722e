// Sends commands and follows changes with `fetch`, since `EventSource` cannot send a token.

const SEND_TIMEOUT_MS = 30_000;
// The daemon says something at least every 15 s, so a longer silence is a dead connection.
const SILENCE_MS = 35_000;

/** An error that trying again would not mend. */
export class BusError extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

const pause = () => new Promise((resolve) => setTimeout(resolve, 250 + Math.random() * 500));

/** Throws if the answer is a final error. A proxy's page of its own is not one. */
async function throwIfFinal(response) {
  const error = (await response.json().catch(() => null))?.error;
  if (error && !error.retry) throw new BusError(error);
}

/** Sends a request under one id until it has an outcome, and returns the reply. */
export async function send(token, request) {
  const id = crypto.randomUUID();
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const start = performance.now();
  for (let age = 0; age < SEND_TIMEOUT_MS; age = Math.ceil(performance.now() - start)) {
    const left = SEND_TIMEOUT_MS - age;
    const body = JSON.stringify({ id, ...request, expires_ms: left, age_ms: age || null });
    try {
      const signal = AbortSignal.timeout(left + 1000);
      const response = await fetch("/v1/commands", { method: "POST", headers, body, signal });
      if (response.ok) return await response.json();
      await throwIfFinal(response);
    } catch (error) {
      if (error instanceof BusError) throw error;
    }
    await pause();
  }
  throw new BusError({ code: "timeout", message: "No answer came. The command may or may not have been applied." });
}

/** Yields each change of a topic from now on, once and in order, through any outage. It throws at `gone`. */
export async function* follow(token, topic, onConnection = () => {}) {
  const headers = { Authorization: `Bearer ${token}` };
  for (;;) {
    const connection = new AbortController();
    try {
      const url = `/v1/changes?topic=${encodeURIComponent(topic)}`;
      const response = await fetch(url, { headers, signal: connection.signal });
      if (response.ok) {
        for await (const { id, event, data } of events(response, connection)) {
          if (event === "gone") throw new BusError(JSON.parse(data).error);
          if (id) headers["Last-Event-ID"] = id;
          if (data) yield JSON.parse(data);
          else onConnection(true);
        }
      } else {
        await throwIfFinal(response);
      }
    } catch (error) {
      if (error instanceof BusError) throw error;
    } finally {
      connection.abort();
    }
    onConnection(false);
    await pause();
  }
}

/** Yields the fields of each whole event. Busbar puts each field on one line. */
async function* events(response, connection) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const watchdog = setTimeout(() => connection.abort(), SILENCE_MS);
    const { done, value } = await reader.read().finally(() => clearTimeout(watchdog));
    if (done) return;
    const blocks = (rest + value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      yield Object.fromEntries(block.split("\n").map((line) => line.match(/^([^:]*):? ?(.*)$/s).slice(1)));
    }
  }
}
