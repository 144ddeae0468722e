// The frame around the views: navigation, refreshing, the keyboard, the theme, and the notice of an outage.
//
// A view is a function of the URL's arguments and of `refresh`, which asks for a load now. It returns
// `{title, trail?, summary?, controls?, filters?, everyMs?, load}`. The controls and filters are built once. `load`
// gives the rest of the page, and is called again every `everyMs`, though never twice at once.

import { address, here } from "./address.js";
import { Fault, Outage } from "./api.js";
import { changes } from "./changes.js";
import { consumers } from "./consumers.js";
import { html, update } from "./dom.js";
import { entities } from "./entities.js";
import { feeds, rejected } from "./feeds.js";
import { flows } from "./flows.js";
import { clock, rate } from "./format.js";
import { links } from "./links.js";
import { health, monitor, watch } from "./monitor.js";
import { overview } from "./overview.js";
import { plugins } from "./plugins.js";
import { parked, pending, timers } from "./queues.js";
import { card, empty } from "./widgets.js";
import { workers } from "./workers.js";

const SECTIONS = [
  { path: "", label: "Overview", view: overview },
  { path: "plugins", label: "Plugins", view: plugins },
  { path: "entities", label: "Entities", view: entities },
  { path: "changes", label: "Changes", view: changes },
  { path: "flows", label: "Flows", view: flows },
  { path: "parked", label: "Parked", view: parked, counter: "parked", tone: "bad" },
  { path: "timers", label: "Timers", view: timers, counter: "timers" },
  { path: "workers", label: "Workers", view: workers },
  { path: "consumers", label: "Consumers", view: consumers },
  { path: "rejected", label: "Rejected", view: rejected, counter: "rejected_inputs", tone: "warn" },
  { path: "feeds", label: "Feeds", view: feeds, key: "f" },
  { path: "links", label: "Links", view: links, key: "l" },
  { path: "pending", label: "Pending", view: pending, counter: "pending", key: "w" },
];
const FAULT_TITLES = { forbidden: "Data is hidden", not_found: "Not found", not_leader: "This is a standby" };

const find = (selector) => document.querySelector(selector);
const currentSection = () => here() && SECTIONS.find(({ path }) => path === (here().path[0] ?? ""));

function nowhere() {
  return {
    title: "No such view",
    load: () => card(null, empty("Nothing is at this address", "The menu has every view.")),
  };
}

let leave;

function show() {
  leave?.();
  let [isShown, wake] = [true, () => {}];
  leave = () => (isShown = false);
  const page = (currentSection()?.view ?? nowhere)(here()?.path.slice(1), () => wake());

  const trail = page.trail?.map(([label, href]) => [html("a", { href }, label), " / "]);
  const heading = html("h1", { tabindex: -1 }, page.title);
  const titles = html("div", trail && html("p.trail", trail), heading, page.summary && html("p.muted", page.summary));
  const body = html("div.stack");
  const header = html("header", titles, html("div.controls", page.controls));
  find("main").replaceChildren(header, html("div.filters", page.filters), body);
  document.title = `${page.title} · Busbar`;
  drawFrame();

  (async () => {
    while (isShown) {
      const woken = new Promise((resolve) => (wake = resolve));
      const repeats = (document.hidden && body.hasChildNodes()) || (await load(page, body));
      if (repeats) setTimeout(wake, page.everyMs ?? 1000);
      await woken;
    }
  })();
}

/** Returns whether loading again could give anything new. */
async function load(page, body) {
  try {
    update(body, await page.load());
    return true;
  } catch (error) {
    if (error instanceof Outage) return true;
    if (!(error instanceof Fault)) console.error(error);
    update(body, card(null, empty(FAULT_TITLES[error.code] ?? "This cannot be shown", error.message)));
    return error.retry;
  }
}

function drawFrame() {
  const { stats, outage, heardAt } = monitor;
  const current = currentSection();
  const entries = SECTIONS.map((section, index) => {
    const { path, label, counter, tone = "", key = String((index + 1) % 10) } = section;
    const attributes = {
      href: address([path]),
      "aria-current": section === current && "page",
      "aria-keyshortcuts": key,
    };
    const total = stats?.[counter] > 0 && html(`span.badge.${tone}`, rate(stats[counter]));
    return html("a", attributes, html("kbd", { "aria-hidden": "true" }, key), label, total);
  });
  update(find("aside nav"), entries);

  const { label, tone } = health();
  update(find("#health"), html(`span.${tone}`, label));
  const since = heardAt && ` What is shown is from ${clock(heardAt)}.`;
  update(find("#outage"), outage && html("p", html("strong", outage.message), since, " This page keeps trying."));
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input:not([type=checkbox]), select")) return;
  const target = find(event.key === "/" ? "main [type=search]" : `[aria-keyshortcuts="${CSS.escape(event.key)}"]`);
  if (!target) return;
  event.preventDefault();
  if (target.matches("input")) target.select();
  else target.click();
}

function setUpTheme() {
  const themes = ["system", "light", "dark"];
  const button = find("#theme");
  const apply = (theme) => {
    document.documentElement.dataset.theme = theme;
    button.textContent = `Theme: ${theme}`;
  };
  button.addEventListener("click", () => {
    const next = themes[(themes.indexOf(document.documentElement.dataset.theme) + 1) % themes.length];
    apply(next);
    localStorage.setItem("theme", next);
  });
  apply(localStorage.getItem("theme") ?? "system");
}

addEventListener("keydown", onKey);
addEventListener("hashchange", () => {
  if (!monitor.stats) return;
  show();
  find("h1").focus({ preventScroll: true });
  scrollTo(0, 0);
});
find("#skip").addEventListener("click", () => find("h1")?.focus());
// Views rely on the stats, so the first is shown once those have come.
watch(() => (monitor.stats && !leave ? show() : drawFrame()));
setUpTheme();
