// The readers of the journal, and how far behind each is.

import { html } from "./dom.js";
import { count } from "./format.js";
import { monitor } from "./monitor.js";
import { badge, code, listing } from "./widgets.js";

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
