// Polls the daemon's counters for as long as the page is open, and turns them into rates for the charts.

import { read, sleep } from "./api.js";
import { sum } from "./format.js";

export const WINDOW_MS = 120_000;
const INTERVAL_MS = 1000;

export const monitor = {
  /** The latest result of `bus.stats`, and when it came. */
  stats: undefined,
  heardAt: undefined,
  /** Why the latest poll failed, if it did. */
  outage: undefined,
  /** What happened between each poll and the next, oldest first. */
  samples: [],
};

/** Calls `onPoll` after each poll, for ever. */
export async function watch(onPoll) {
  for (;;) {
    try {
      record(await read("stats"));
    } catch (error) {
      monitor.outage = error;
    }
    onPoll();
    await sleep(INTERVAL_MS);
  }
}

function record(stats) {
  const now = Date.now();
  const old = monitor.stats;
  if (!monitor.outage && old?.start_seconds === stats.start_seconds && stats.uptime_ms > old.uptime_ms) {
    monitor.samples.push({ start: monitor.heardAt, end: now, ...growth(old, stats) });
  }
  const samples = monitor.samples.filter(({ end }) => end > now - WINDOW_MS);
  Object.assign(monitor, { stats, samples, heardAt: now, outage: undefined });
}

function growth(old, stats) {
  const [commands, errors] = [new Map(), new Map()];
  const add = (tally, name, amount) => tally.set(name, (tally.get(name) ?? 0) + amount);
  for (const [plugin, outcomes] of Object.entries(stats.outcomes)) {
    for (const [outcome, total] of Object.entries(outcomes)) {
      const amount = total - (old.outcomes[plugin]?.[outcome] ?? 0);
      add(commands, plugin, amount);
      if (outcome !== "ok") add(errors, outcome, amount);
    }
  }
  // A reload that moves a feed to another socket starts its counts again.
  const messages = new Map(
    Object.entries(stats.subscriptions ?? {}).map(([name, feed]) => {
      const before = old.subscriptions?.[name]?.messages ?? 0;
      return [name, feed.messages - (before <= feed.messages ? before : 0)];
    }),
  );
  const buckets = (name) => stats[name].counts.map((total, index) => total - old[name].counts[index]);
  const seconds = (stats.uptime_ms - old.uptime_ms) / 1000;
  return {
    seconds,
    commands,
    errors,
    messages,
    command_seconds: buckets("command_seconds"),
    commit_seconds: buckets("commit_seconds"),
  };
}

/** The last few samples, over which a figure is steady enough to read. */
export const recent = () => monitor.samples.slice(-5);

/** How many `commands`, `errors` or `messages` there were each second: those of one plugin, code or feed, or all. */
export function perSecond(samples, tally, name) {
  if (samples.length === 0) return undefined;
  const amount = (sample) => (name === undefined ? sum([...sample[tally].values()]) : (sample[tally].get(name) ?? 0));
  return sum(samples.map(amount)) / sum(samples.map(({ seconds }) => seconds));
}

/** Estimates a quantile as Prometheus does, along a straight line through the bucket that it falls in. */
export function quantile(samples, histogram, fraction) {
  const { bounds, counts } = monitor.stats[histogram];
  const totals = counts.map((_, index) => sum(samples.map((sample) => sample[histogram][index])));
  let rank = sum(totals) * fraction;
  for (const [index, total] of totals.entries()) {
    if (total > 0 && rank <= total) {
      const lower = Number(bounds[index - 1] ?? 0);
      return lower + ((bounds[index] ?? lower) - lower) * (rank / total);
    }
    rank -= total;
  }
  return undefined;
}

/** `{label, tone, advice?}`. */
export function health() {
  const { stats, outage } = monitor;
  if (outage) return { label: "Not answering", tone: "bad" };
  if (stats.healthy) return { label: "Healthy", tone: "good" };
  if (stats.role === "standby") {
    const advice = "This daemon does not lead: another does, or the database is out of reach.";
    return { label: "Standby", tone: "warn", advice };
  }
  if (stats.disk_full) {
    return { label: "Disk full", tone: "bad", advice: "The disk is full. Writes resume when there is room." };
  }
  return { label: "Cannot commit", tone: "bad", advice: "The store is not taking commits. The daemon's log says why." };
}

/** How long a worker may be away, with none waiting and no task out, before it counts as missing. */
const ABSENCE_MS = 10_000;

/** Whether any worker serves a plugin, given its entry in `stats.workers`. */
export function isStaffed({ out, idle_workers, last_seen_ms }) {
  return out > 0 || idle_workers > 0 || (last_seen_ms !== null && last_seen_ms < ABSENCE_MS);
}

/** Whether a plugin lives on other buses. */
export const isLinked = (plugin) => Object.values(monitor.stats.links).some((link) => link.plugin === plugin);

/** The entry of `stats.links` that copies an entity, with its `name`, if there is one. */
export function linkOf(plugin, key) {
  return Object.entries(monitor.stats.links)
    .map(([name, link]) => ({ name, ...link }))
    .find((link) => link.plugin === plugin && key.startsWith(link.under + link.prefix));
}
