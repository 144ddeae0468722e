// Why is that stuck? What waits for an operator, a moment, a worker or a reader.

import { address, here } from "./address.js";
import { read } from "./api.js";
import { html } from "./dom.js";
import { count, counted, duration, NOTHING, relative, shellWord } from "./format.js";
import { inline } from "./json.js";
import { isStaffed, monitor } from "./monitor.js";
import {
  alarming,
  badge,
  card,
  code,
  empty,
  entityLink,
  failure,
  flowLink,
  moment,
  muted,
  obstacle,
  pager,
  pluginOf,
  table,
  terminal,
} from "./widgets.js";

const ITEMS_A_PAGE = 50;

const listing = (columns, rows, ...whenEmpty) =>
  card(null, rows.length > 0 ? table(columns, rows) : empty(...whenEmpty));
const page = (verb) => read(verb, { after: here().query.after, limit: ITEMS_A_PAGE });

export function pending() {
  return {
    title: "Pending",
    summary: "Follow-ups that have yet to finish, oldest first. Timers and parked ones have their own views.",
    everyMs: 2000,
    async load() {
      const { pending, next } = await page("pending");
      const rows = pending.map((followUp) => {
        const { id, command, key, attempts } = followUp;
        const cells = [
          html("code.command", command),
          entityLink(pluginOf(command), key),
          obstacle(followUp),
          alarming(attempts, "warn"),
          flowLink({ id }),
        ];
        return { key: id, cells };
      });
      const columns = { Command: "tight", Key: "name", "Waits for": "", Attempts: "number", Flow: "tight" };
      const none = ["Nothing is pending", "A follow-up is here until it finishes or is parked."];
      return [listing(columns, rows, ...none), pager("after", next)];
    },
  };
}

export function parked() {
  return {
    title: "Parked",
    summary: "Follow-ups and timers that failed for good. Mend the cause, then retry or discard each.",
    everyMs: 2000,
    async load() {
      const { parked, next } = await page("parked");
      const none = card(null, empty("Nothing is parked", "A follow-up comes here when it cannot succeed."));
      return [parked.length > 0 ? parked.map(parkedCard) : none, pager("after", next)];
    },
  };
}

function parkedCard({ id, command, key, data, attempts, error, detail, holding }) {
  const held = html("a", { href: address(["pending"]) }, counted(holding, "follow-up"));
  const section = card(
    [html("code.command", command), entityLink(pluginOf(command), key)],
    html(
      "div.padded.stack",
      failure(error),
      detail && html("pre.detail", { tabindex: 0 }, detail),
      html("p", muted("Data "), inline(data, 2000)),
      holding > 0 && html("p.holding", "It holds up ", held, "."),
      html(
        "div.pair",
        ["retry", "discard"].map((verb) => terminal(`busbar ${verb} ${shellWord(id)}`)),
      ),
    ),
    html("span.aside", muted(counted(attempts, "attempt")), flowLink({ id })),
  );
  section.dataset.key = id;
  return section;
}

export function timers() {
  return {
    title: "Timers",
    summary: "Delayed follow-ups and clients' schedules.",
    async load() {
      const { timers, next } = await page("timers");
      const rows = timers.map(({ id, name, command, key, due, every_ms, client }) => ({
        key: id,
        cells: [
          relative(due),
          moment(due),
          html("code.command", command),
          entityLink(pluginOf(command), key),
          [name ?? muted(NOTHING), client && muted(` of ${client}`)],
          every_ms ? `every ${duration(every_ms)}` : muted("once"),
        ],
      }));
      const columns = { Due: "due", At: "tight", Command: "tight", Key: "name", Name: "name", Repeats: "tight" };
      return [listing(columns, rows, "No timers", code("busbar schedule"), " sets one."), pager("after", next)];
    },
  };
}

export function workers() {
  return {
    title: "Workers",
    summary: "The plugins that other processes serve.",
    load() {
      const rows = Object.entries(monitor.stats.workers).map(([plugin, pool]) => ({
        key: plugin,
        cells: [
          html("a.key", { href: address(["plugins", plugin]) }, plugin),
          isStaffed(pool) ? badge("served", "good") : badge("no worker", pool.waiting > 0 ? "bad" : "warn"),
          alarming(pool.waiting, "warn"),
          count(pool.out),
          count(pool.idle_workers),
          pool.last_seen_ms === null ? muted("never") : relative(Date.now() - pool.last_seen_ms),
        ],
      }));
      const numbers = { "Tasks waiting": "number", "Tasks out": "number", "Idle workers": "number" };
      const columns = { Plugin: "", Status: "", ...numbers, "Last asked": "number.due" };
      return [
        listing(columns, rows, "No worker plugins", "A ", code("[workers.NAME]"), " table declares one."),
        Object.entries(monitor.stats.workers).map(membersCard),
      ];
    },
  };
}

/** A plugin's named workers, the highest release first. */
function membersCard([plugin, { members }]) {
  if (members.length === 0) return undefined;
  const sorted = members.toSorted((a, b) => b.release - a.release || a.worker.localeCompare(b.worker));
  const rows = sorted.map(({ worker, release, out, last_seen_ms }) => ({
    key: `${release} ${worker}`,
    cells: [code(worker), String(release), count(out), relative(Date.now() - last_seen_ms)],
  }));
  const columns = { Worker: "name", Release: "number", "Tasks out": "number", "Last asked": "number.due" };
  const section = card(`Workers of ${plugin}`, table(columns, rows), muted("Seen in the last five minutes"));
  section.dataset.key = plugin;
  return section;
}

export function consumers() {
  return {
    title: "Consumers",
    summary: "Readers whose place the daemon remembers. The journal is kept for them past its age limit.",
    load() {
      const { consumers, consumer_lag, head, oldest } = monitor.stats;
      const rows = Object.entries(consumers).map(([name, place]) => {
        const lag = consumer_lag[name];
        const share = { max: Math.max(head - oldest + 1, 1), value: lag, "aria-label": "Share of the journal unread" };
        const status =
          place < oldest - 1
            ? badge("lost changes", "bad")
            : lag > 0
              ? badge("behind", "warn")
              : badge("up to date", "good");
        return { key: name, cells: [code(name), status, count(place), count(lag), html("progress", share)] };
      });
      const columns = { Consumer: "name", Status: "", Place: "number", Lag: "number", "Journal unread": "" };
      return listing(columns, rows, "No consumers", code("busbar watch --consumer NAME"), " is one.");
    },
  };
}
