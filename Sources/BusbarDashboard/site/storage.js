// What the store holds: each plugin's share of the journal, and the indexes.

import { address } from "./address.js";
import { html } from "./dom.js";
import { size, sum } from "./format.js";
import { badge, card, code, table } from "./widgets.js";

export function storage({ plugin_bytes: bytes = {}, indexes = {} }) {
  const cards = [journal(bytes), indexList(indexes)].filter(Boolean);
  return cards.length > 0 && html("div.pair", { "data-key": "storage" }, cards);
}

function journal(bytes) {
  const shares = Object.entries(bytes).filter(([, amount]) => amount > 0);
  const total = sum(Object.values(bytes));
  const rows = shares
    .sort(([, one], [, other]) => other - one)
    .map(([plugin, amount]) => ({
      cells: [
        html("a", { href: address(["entities", plugin]) }, plugin),
        size(amount),
        html("progress", { max: total, value: amount, "aria-label": "Share of the journal" }),
      ],
    }));
  return rows.length > 0 && card("Journal by plugin", table({ Plugin: "", Size: "number", Share: "" }, rows));
}

function indexList(indexes) {
  const rows = Object.entries(indexes).map(([name, { ready }]) => ({
    cells: [code(name), ready ? badge("ready", "good") : badge("being built", "info")],
  }));
  return rows.length > 0 && card("Indexes", table({ Index: "name", Status: "" }, rows));
}
