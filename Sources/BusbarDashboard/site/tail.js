// The latest changes of a topic, kept up to date at a bounded cost however busy the bus is.

import { read } from "./api.js";
import { monitor } from "./monitor.js";

/** How far back a new tail looks, in seqs and in reads. */
const [LOOK_BACK, FIRST_READS] = [100_000, 24];
const [ENTRIES_AT_FIRST, ENTRIES_KEPT] = [50, 200];

export class Tail {
  /** Newest first: changes, and gaps as `{skipped, seq}`. */
  entries = [];
  /** Whether the last poll had to skip changes. */
  isSampling = false;
  /** Whether the last poll met an erasure. */
  hasErased = false;
  /** The seq above which it has looked. */
  start;
  #after;
  #store;

  /** `topic` is a prefix or a list of them. `limit` is the size of a read, and `keeps` picks among its changes. */
  constructor(topic, { limit = 50, keeps = () => true } = {}) {
    Object.assign(this, { topic, limit, keeps });
  }

  async poll() {
    const { head = 0, oldest = 1, store } = monitor.stats;
    if (this.#after === undefined || store !== this.#store) {
      await this.#lookBack(head, Math.max(head - LOOK_BACK, oldest - 1));
      this.#after = head;
      this.#store = store;
    }
    await this.#goOn(oldest);
  }

  /** The journal is only read forwards, so this steps back by stretches that one read can cover. */
  async #lookBack(head, lowest) {
    let found = [];
    let [end, stretch] = [head, this.limit];
    for (let reads = 0; reads < FIRST_READS && end > lowest && found.length < ENTRIES_AT_FIRST; reads += 1) {
      const after = Math.max(end - stretch, lowest);
      const page = await this.#read(after);
      if (page.next < end) {
        stretch = Math.ceil((end - after) / 4);
        continue;
      }
      const inside = page.changes.filter(({ seq }) => seq <= end);
      found = [...found, ...inside.filter(this.keeps).reverse()];
      end = after;
      if (inside.length < this.limit / 4) stretch *= 4;
    }
    this.entries = found;
    this.start = end;
  }

  /** Takes two reads at most. */
  async #goOn(oldest) {
    const gap = (from, to) => (to > from ? [{ skipped: to - from, seq: to }] : []);
    const after = Math.max(this.#after, oldest - 1);
    let page = await this.#read(after);
    const fresh = [...gap(this.#after, after), ...page.changes];
    this.isSampling = false;
    if (page.next < page.head) {
      // Jump to where about one page is left, going by how many seqs this one took.
      const stop = page.next;
      const resume = Math.max(stop, page.head - (stop - after));
      page = await this.#read(resume);
      fresh.push(...gap(stop, resume), ...page.changes);
      this.isSampling = resume > stop;
    }
    this.#after = page.next;
    this.hasErased = false;
    for (const entry of fresh) {
      if (entry.command === "bus.erase") this.#erase(entry);
      if (entry.skipped || this.keeps(entry)) this.#add(entry);
    }
    this.entries = this.entries.slice(0, ENTRIES_KEPT);
  }

  /** Does to the changes at hand what the daemon has done to its own. */
  #erase({ plugin, key }) {
    for (const entry of this.entries) {
      if (entry.plugin === plugin && entry.key === key)
        Object.assign(entry, { state: null, notices: [], erased: true });
    }
    this.hasErased = true;
  }

  /** Gaps with nothing between them become one, so that they do not push out what a filter has found. */
  #add(entry) {
    if (entry.skipped && this.entries[0]?.skipped) this.entries[0].skipped += entry.skipped;
    else this.entries.unshift(entry);
  }

  async #read(after) {
    try {
      return await read("changes", { after, topic: this.topic, limit: this.limit });
    } catch (error) {
      // Pruning or a restore has overtaken the stats, and the next poll will know of it.
      if (error.code === "gone") Object.assign(error, { retry: true });
      throw error;
    }
  }
}
