// The live feed of changes.

import { here } from "./address.js";
import { read } from "./api.js";
import { html } from "./dom.js";
import { count, counted } from "./format.js";
import { inline } from "./json.js";
import { monitor } from "./monitor.js";
import { badge, card, code, empty, entityLink, filter, flowLink, moment, muted, notice, table } from "./widgets.js";

const [CHANGES_A_READ, ENTRIES_KEPT] = [50, 200];
/** How far back a new feed looks for changes that match its filter. */
const LOOK_BACK = 10_000;
const COLUMNS = {
  Seq: "number.tight",
  Time: "tight",
  Command: "tight",
  Key: "name",
  Notices: "tight",
  State: "rest",
  Flow: "tight",
};

/** Follows the journal at a bounded cost, however busy the bus is: two small reads a poll at most. */
class Feed {
  /** Newest first: changes, and gaps as `{skipped, seq}`. */
  entries = [];
  isSampling = false;
  #after;
  #store;

  constructor(topic) {
    this.topic = topic;
  }

  async poll() {
    const { head = 0, oldest = 1, store } = monitor.stats;
    const isNew = this.#after === undefined || store !== this.#store;
    if (isNew) [this.entries, this.#store] = [[], store];
    const start = isNew ? head - (this.topic ? LOOK_BACK : CHANGES_A_READ) : this.#after;
    const after = Math.max(start, oldest - 1);

    let page = await this.#read(after);
    let fresh = page.changes;
    this.isSampling = false;
    if (page.next < page.head) {
      // Jump to where about one page is left, going by how many seqs this one took.
      const resume = Math.max(page.next, page.head - (page.next - after));
      const gap = resume > page.next ? [{ skipped: resume - page.next, seq: resume }] : [];
      page = await this.#read(resume);
      fresh = [...fresh, ...gap, ...page.changes];
      this.isSampling = gap.length > 0 && !isNew;
    }
    if (!isNew && after > start) fresh.unshift({ skipped: after - start, seq: after });
    this.#after = page.next;
    this.entries = [...fresh.reverse(), ...this.entries].slice(0, ENTRIES_KEPT);
  }

  async #read(after) {
    try {
      return await read("changes", { after, topic: this.topic, limit: CHANGES_A_READ });
    } catch (error) {
      // Pruning or a restore has overtaken the stats, and the next poll will know of it.
      if (error.code === "gone") Object.assign(error, { retry: true });
      throw error;
    }
  }
}

export function changes(_path, refresh) {
  let feed;
  let isPaused = false;
  const toggle = ({ target }) => {
    isPaused = !isPaused;
    target.textContent = isPaused ? "Resume" : "Pause";
    refresh();
  };
  return {
    title: "Changes",
    summary: "The journal as it grows, newest first.",
    controls: [
      filter("topic", "Topic prefix, such as kv/site-1", refresh),
      html("button.pause", { type: "button", "aria-keyshortcuts": "p", onclick: toggle }, "Pause"),
    ],
    async load() {
      const { topic = "" } = here().query;
      const isNew = feed?.topic !== topic;
      if (isNew) feed = new Feed(topic);
      if (isNew || !isPaused) await feed.poll();

      const head = Math.max(monitor.stats.head ?? 0, feed.entries[0]?.seq ?? 0);
      const state = isPaused ? badge("Paused") : feed.isSampling ? badge("Sampling", "warn") : badge("Live", "good");
      const hint = topic
        ? ["None of the last ", count(LOOK_BACK), " has a topic that begins with ", code(topic), "."]
        : "They appear here as they commit.";
      const content = feed.entries.length > 0 ? table(COLUMNS, feed.entries.map(row)) : empty("No changes yet", hint);
      return card(state, content, muted(`head ${count(head)}`));
    },
  };
}

function row(entry) {
  const { seq, skipped, time, command, plugin, key, notices, state } = entry;
  if (skipped) return { key: `gap ${seq}`, note: `${counted(skipped, "change")} skipped to keep up` };
  const cells = [
    muted(String(seq)),
    moment(time, { precise: true }),
    html("code.command", command),
    entityLink(plugin, key),
    [notices.slice(0, 2).map((each) => notice(each)), notices.length > 2 && muted(`+${notices.length - 2}`)],
    state === null ? badge("deleted", "bad") : inline(state, 120),
    flowLink(entry),
  ];
  return { key: seq, cells };
}
