// The readers of the journal, alone and in groups, and how far behind each is.

import { address } from "./address.js";
import { html } from "./dom.js";
import { count } from "./format.js";
import { monitor } from "./monitor.js";
import { badge, card, code, listing, muted, table } from "./widgets.js";

export function consumers() {
  return {
    title: "Consumers",
    summary: "Readers and groups whose place the daemon remembers. The journal is kept for them past its age limit.",
    load() {
      const { consumers, groups = {} } = monitor.stats;
      const rows = Object.entries(consumers).map(consumerRow);
      const groupRows = Object.entries(groups).map(groupRow);
      const columns = { Consumer: "name", Status: "", Place: "number", Lag: "number", "Journal unread": "" };
      const groupColumns = { Group: "name", Status: "", Topic: "name", Lag: "number", Out: "number", Parked: "number" };
      return [
        (rows.length > 0 || groupRows.length === 0) &&
          listing(columns, rows, "No consumers", code("busbar watch --consumer NAME"), " is one."),
        groupRows.length > 0 && card("Groups", table(groupColumns, groupRows)),
      ];
    },
  };
}

const progress = (lag) => (lag > 0 ? badge("behind", "warn") : badge("up to date", "good"));

function consumerRow([name, place]) {
  const { consumer_lag, head, oldest } = monitor.stats;
  const lag = consumer_lag[name];
  const share = { max: Math.max(head - oldest + 1, 1), value: lag, "aria-label": "Share of the journal unread" };
  const status = place < oldest - 1 ? badge("lost changes", "bad") : progress(lag);
  return { key: name, cells: [code(name), status, count(place), count(lag), html("progress", share)] };
}

function groupRow([name, { topic, lag, out, parked }]) {
  const cells = [
    code(name),
    parked > 0 ? badge("held up", "bad") : progress(lag),
    html("a", { href: address(["changes"], { topic }) }, topic ? code(topic) : "all changes"),
    count(lag),
    count(out),
    parked > 0 ? html("a.bad", { href: address(["parked"]) }, count(parked)) : muted("0"),
  ];
  return { key: name, cells };
}
