// The links to other buses, and the marks that keep an old copy from passing for a fresh one.

import { address } from "./address.js";
import { html } from "./dom.js";
import { count, relative } from "./format.js";
import { linkOf, monitor } from "./monitor.js";
import { alarming, badge, code, listing, muted } from "./widgets.js";

const COLUMNS = {
  Link: "name",
  Status: "",
  Copies: "name",
  Lag: "number",
  Snapshots: "number",
  Skipped: "number",
  "Last contact": "number.due",
};

export function links() {
  return {
    title: "Links",
    summary: "The plugins of other buses that are copied here. Lag is in changes at the home, as last heard.",
    load() {
      const rows = Object.entries(monitor.stats.links).flatMap(linkRows);
      if (monitor.stats.role === "standby") return listing(COLUMNS, rows, "No links", "Only the leader runs them.");
      return listing(COLUMNS, rows, "No links", "A ", code("[[link]]"), " table declares one.");
    },
  };
}

function linkRows([name, link]) {
  const { plugin, under, prefix, lag, snapshots, skipped, last_contact_ms, problem } = link;
  const cells = [
    code(name),
    status(link),
    html("a.key", { href: address(["entities", plugin], { prefix: under + prefix }) }, `${plugin}/${under}${prefix}`),
    count(lag),
    count(snapshots),
    alarming(skipped, "warn"),
    last_contact_ms === null ? muted("never") : relative(Date.now() - last_contact_ms),
  ];
  return [{ key: name, cells }, ...(problem ? [{ key: `${name} problem`, note: html("p.cause", problem) }] : [])];
}

function status({ connected, problem }) {
  if (connected) return badge("connected", "good");
  return problem ? badge("down", "bad") : badge("connecting", "warn");
}

/** Names the link that copies an entity of a linked plugin, and stands out if the copy may be old. */
export function linkBadge(plugin, key) {
  const link = linkOf(plugin, key);
  if (!link) return badge("no link", "warn");
  return link.connected ? badge(link.name, "info") : badge(`${link.name} is down`, "bad");
}

/** A warning for the page of a linked plugin's entity, unless its link is up. */
export function staleness(plugin, key) {
  const link = linkOf(plugin, key);
  if (link?.connected) return undefined;
  const cause = link ? `the link ${link.name} is down. ${lastContact(link)}` : "no link covers its key.";
  return html(
    "p.concern.warn",
    { "data-key": "link" },
    html("span", `This copy may be old: ${cause}`),
    html("a", { href: address(["links"]) }, "See links"),
  );
}

function lastContact({ last_contact_ms }) {
  if (last_contact_ms === null) return "Its home has not answered yet.";
  return `Its home last answered ${relative(Date.now() - Math.max(last_contact_ms, 1000))}.`;
}
