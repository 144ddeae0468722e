// Who serves the plugins of other processes, and what waits for them.

import { address } from "./address.js";
import { html } from "./dom.js";
import { count, relative } from "./format.js";
import { isStaffed, monitor } from "./monitor.js";
import { badge, card, code, listing, muted, table } from "./widgets.js";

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
          pool.waiting > 0 ? html("a.warn", { href: address(["pending"]) }, count(pool.waiting)) : muted("0"),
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
