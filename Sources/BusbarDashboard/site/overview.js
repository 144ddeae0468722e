// Is it healthy, and how busy is it?

import { address } from "./address.js";
import { chart, colour } from "./chart.js";
import { concerns, refusedFlows } from "./concerns.js";
import { html } from "./dom.js";
import { count, counted, duration, latency, rate, size, sum } from "./format.js";
import { monitor, perSecond, quantile, recent } from "./monitor.js";
import { storage } from "./storage.js";
import { alarming, card, code, empty, facts, muted, table } from "./widgets.js";

export function overview() {
  return {
    title: "Overview",
    summary: "The bus in the last two minutes. Figures are over the last five seconds.",
    load() {
      const { stats } = monitor;
      return [
        html("div.concerns", concerns(stats)),
        tiles(stats),
        throughput(stats),
        html("div.pair", latencies(), errors()),
        html("div.pair", outcomes(stats), daemon(stats)),
        storage(stats),
      ];
    },
  };
}

function tiles(stats) {
  const tile = (name, value, note) => html("div.card", html("dt", name), html("dd", value), html("dd.muted", note));
  const [median, slowest] = [0.5, 0.99].map((fraction) => latency(quantile(recent(), "command_seconds", fraction)));
  const failed = stats.commands - sum(Object.values(stats.outcomes).map(({ ok }) => ok));
  return html(
    "dl.tiles",
    tile("Commands a second", rate(perSecond(recent(), "commands")), `${count(stats.commands)} since the start`),
    tile("Median latency", median, `99% within ${slowest}`),
    tile("Errors a second", rate(perSecond(recent(), "errors")), `${count(failed)} since the start`),
    tile(
      "Follow-ups pending",
      count(stats.pending),
      `${count(stats.parked)} parked, ${counted(stats.timers, "timer")}`,
    ),
  );
}

const NO_PLUGIN = "no such plugin";

/** The names that have been counted within the charts' window. */
function active(tally) {
  const entries = monitor.samples.flatMap((sample) => [...sample[tally]]);
  return [...new Set(entries.filter(([, amount]) => amount > 0).map(([name]) => name))].sort();
}

/** The entries of `stats.outcomes` for the plugins that have had a command. */
const used = (stats) => Object.entries(stats.outcomes).filter(([, counts]) => sum(Object.values(counts)) > 0);
const pluginColour = (stats, plugin) => colour(used(stats).findIndex(([name]) => name === plugin));

function throughput(stats) {
  const series = active("commands").map((plugin) => ({
    name: plugin || NO_PLUGIN,
    colour: pluginColour(stats, plugin),
    measure: (samples) => perSecond(samples, "commands", plugin),
  }));
  const whenEmpty = "No commands yet. The charts begin when the page opens.";
  return chart({ title: "Commands a second, by plugin", series, format: rate, least: 2, isStacked: true, whenEmpty });
}

function latencies() {
  const series = [
    ["median", 0, "command_seconds", 0.5],
    ["99%", 4, "command_seconds", 0.99],
    ["commit median", 1, "commit_seconds", 0.5],
  ].map(([name, index, histogram, fraction]) => ({
    name,
    colour: colour(index),
    measure: (samples) => quantile(samples, histogram, fraction),
  }));
  return chart({ title: "Latency", series, format: latency, least: 0.001 });
}

function errors() {
  const series = active("errors").map((error, index) => ({
    name: error,
    colour: error === "refused" ? "warn" : error === "internal" ? "bad" : colour(index),
    measure: (samples) => perSecond(samples, "errors", error),
  }));
  const whenEmpty = "No errors.";
  return chart({ title: "Errors a second, by code", series, format: rate, least: 2, isStacked: true, whenEmpty });
}

function outcomes(stats) {
  const rows = used(stats).map(([plugin, { ok, refused = 0, ...failures }]) => {
    const name = plugin ? html("a", { href: address(["plugins", plugin]) }, plugin) : muted(NO_PLUGIN);
    const breakdown = Object.entries(failures).map(([error, total]) => `${error}: ${count(total)}`);
    const cells = [
      [html(`i.swatch.${pluginColour(stats, plugin)}`), name],
      rate(perSecond(recent(), "commands", plugin)),
      count(ok),
      refused > 0 ? html("a.warn", { href: refusedFlows([plugin]) }, count(refused)) : muted("0"),
      html("span", { title: breakdown.join("\n") }, alarming(sum(Object.values(failures)), "bad")),
    ];
    return { key: plugin, cells };
  });
  const columns = { Plugin: "", "A second": "number", Done: "number", Refused: "number", Failed: "number" };
  return card(
    "Commands since the start",
    rows.length > 0 ? table(columns, rows) : empty("None yet", "Try ", code("busbar send counter.add door amount=1")),
  );
}

function daemon(stats) {
  return card(
    "Daemon",
    facts([
      ["Role", stats.role],
      ["Up for", duration(stats.uptime_ms)],
      ["Connections", count(stats.connections)],
      ["Head", count(stats.head)],
      ["Oldest change", count(stats.head > 0 ? stats.oldest : undefined)],
      ["Journal", size(stats.journal_bytes)],
      ["On disk", size(stats.store_bytes)],
      ["Memory", size(stats.resident_bytes)],
      ["Waiting commands", size(stats.waiting_bytes)],
      ["Duplicates", count(stats.duplicates)],
      ["Dropped replies", count(stats.dropped_replies)],
      ["Rejected inputs", count(stats.rejected_inputs)],
    ]),
  );
}
