// What needs attention, the most pressing first. Each concern leads to its cause.

import { address } from "./address.js";
import { html } from "./dom.js";
import { count, counted, relative, sum } from "./format.js";
import { health, isStaffed } from "./monitor.js";

/** For how long a rejected input stays a concern, and from how many unread changes a reader is one. */
const [REJECTION_MS, FAR_BEHIND] = [600_000, 1000];
const LINKS_NAMED = 3;

export const refusedFlows = (plugins = []) => address(["flows"], { status: "refused", plugins: plugins.join(",") });

const concern = (kind, tone, text, href, action) =>
  html(`p.concern.${tone}`, { "data-key": kind }, html("span", text), href && html("a", { href }, action));

const CHECKS = [daemon, parked, workers, links, feeds, rejections, readers, givingUp, erasures, refusals];

export const concerns = (stats) => CHECKS.map((check) => check(stats));

function daemon() {
  const { tone, advice } = health();
  return advice !== undefined && concern("daemon", tone, advice);
}

function parked({ parked: total, groups = {} }) {
  const changes = sum(Object.values(groups).map((group) => group.parked));
  const followUps = total - changes;
  const link = [address(["parked"]), "See why"];
  return [
    followUps > 0 &&
      concern("parked", "bad", `${counted(followUps, "parked follow-up")} will not run without you.`, ...link),
    changes > 0 && concern("parked changes", "bad", `Groups have ${counted(changes, "parked change")}.`, ...link),
  ];
}

function workers(stats) {
  const unstaffed = Object.entries(stats.workers).filter(([, pool]) => pool.waiting > 0 && !isStaffed(pool));
  return unstaffed.map(([plugin, { waiting }]) => {
    const text = `No worker serves ${plugin}, which has ${counted(waiting, "task")} waiting.`;
    return concern(`worker ${plugin}`, "bad", text, address(["workers"]), "See workers");
  });
}

function links(stats) {
  const all = Object.entries(stats.links);
  const troubles = [
    ...all
      .filter(([, { problem }]) => problem)
      .map(([name, { problem }]) => [name, "bad", `The link ${name} is down. ${problem}`]),
    ...all
      .filter(([, { connected, lag }]) => connected && lag >= FAR_BEHIND)
      .map(([name, { lag }]) => [name, "warn", `The link ${name} is ${counted(lag, "change")} behind its home.`]),
    ...all
      .filter(([, { skipped }]) => skipped > 0)
      .map(([name]) => [`${name} skips`, "warn", `The link ${name} has left out keys that are too long here.`]),
  ];
  const way = [address(["links"]), "See links"];
  const more = troubles.length - LINKS_NAMED;
  return [
    troubles.slice(0, LINKS_NAMED).map(([name, tone, text]) => concern(`link ${name}`, tone, text, ...way)),
    more > 0 && concern("links", "warn", `And ${counted(more, "more problem")} with links.`, ...way),
  ];
}

function feeds({ subscriptions = {}, role }) {
  const away = Object.keys(subscriptions).filter((name) => !subscriptions[name].connected);
  const text = `No publisher is connected to ${away.join(", ")}.`;
  return away.length > 0 && role === "leader" && concern("feeds", "warn", text, address(["feeds"]), "See feeds");
}

function rejections({ latest_rejections: [latest] = [], rejected_inputs: total }) {
  if (!latest || Date.now() - new Date(latest.time) > REJECTION_MS) return undefined;
  const text = `${counted(total, "input")} rejected, the latest from ${latest.source} ${relative(latest.time)}.`;
  return concern("rejected", "warn", text, address(["rejected"]), "See why");
}

function readers({ consumer_lag: lags = {}, groups = {} }) {
  const behind = [
    ...Object.entries(lags).map(([name, lag]) => [`reader ${name}`, lag]),
    ...Object.entries(groups).map(([name, { lag }]) => [`group ${name}`, lag]),
  ].filter(([, lag]) => lag >= FAR_BEHIND);
  if (behind.length === 0) return undefined;
  const [name, lag] = behind.reduce((worst, next) => (next[1] > worst[1] ? next : worst));
  const others = behind.length > 1 ? `, and ${count(behind.length - 1)} more are far behind` : "";
  const text = `The ${name} is ${counted(lag, "change")} behind${others}.`;
  return concern("readers", "warn", text, address(["consumers"]), "See readers");
}

function givingUp({ gave_up: total }) {
  const text = `${counted(total, "follow-up")} gave up since the start.`;
  return total > 0 && concern("gave up", "warn", text, address(["flows"], { status: "gave_up" }), "See flows");
}

function erasures({ erasing }) {
  return (
    erasing > 0 &&
    concern("erasing", "info", `The bytes of ${counted(erasing, "erasure")} are still being overwritten.`)
  );
}

/** Refusals are part of many applications' normal work, so this one has no colour. */
function refusals({ outcomes }) {
  const refusing = Object.entries(outcomes).filter(([, { refused }]) => refused > 0);
  const tallies = refusing.map(([plugin, { refused }]) => `${count(refused)} by ${plugin}`);
  const text = `Refusals since the start: ${tallies.join(", ")}.`;
  return refusing.length > 0 && concern("refused", "plain", text, refusedFlows(), "See flows");
}
