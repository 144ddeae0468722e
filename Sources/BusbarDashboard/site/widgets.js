// The pieces that the views share.

import { address, amended, here } from "./address.js";
import { html } from "./dom.js";
import { clock, count, counted } from "./format.js";
import { inline, isEmpty } from "./json.js";
import { linkOf } from "./monitor.js";

export const badge = (text, tone = "") => html(`span.badge.${tone}`, text);
export const muted = (...content) => html("span.muted", content);
export const code = (text) => html("code", text);
export const moment = (time, options) => html("time", { datetime: time, title: time }, clock(time, options));
export const empty = (title, ...hint) => html("div.empty", html("strong", title), html("p", hint));

export function card(title, content, aside) {
  return html("section.card", title && html("header", html("h2", title), aside), content);
}

/** A list of `[name, value]`, less those that have no value. */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value !== undefined);
  return html(
    "dl.facts",
    given.map(([name, value]) => html("div", html("dt", name), html("dd", value))),
  );
}

/**
 * `columns` maps each heading to the class of its cells, or lists `[heading, class, sorter?]`, where a sorter is
 * `{order, content}`. A row is `{key, cells}`, or `{key, note}` to span them.
 */
export function table(columns, rows) {
  const headings = Array.isArray(columns) ? columns : Object.entries(columns);
  const head = html(
    "tr",
    headings.map(([heading, kind, sorter]) =>
      html(`th.${kind}`, { scope: "col", "aria-sort": sorter?.order }, sorter?.content ?? heading),
    ),
  );
  const body = rows.map(({ key, cells, note }) => {
    const content = cells
      ? headings.map(([heading, kind], index) => html(`td.${kind}`, { "data-heading": heading }, cells[index]))
      : html("td.note", { colspan: headings.length }, note);
    return html("tr", { "data-key": key }, content);
  });
  return html("div.scroller", html("table", html("thead", head), html("tbody", body)));
}

/** A card with a table, or with `empty(...whenEmpty)` if there are no rows. */
export const listing = (columns, rows, ...whenEmpty) =>
  card(null, rows.length > 0 ? table(columns, rows) : empty(...whenEmpty));

/** Links to the first page and the next. `cursor` is the query's name for where a page starts. */
export function pager(cursor, next, [firstLabel, nextLabel] = ["First page", "Next page"]) {
  const links = [
    here().query[cursor] && html("a.button", { href: amended({ [cursor]: undefined }) }, firstLabel),
    next && html("a.button", { href: amended({ [cursor]: next }), rel: "next" }, nextLabel),
  ].filter(Boolean);
  return links.length > 0 && html("div.pager", links);
}

export function field(label, attributes) {
  const plain = { type: "search", autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  return html("input", { ...plain, placeholder: label, "aria-label": label, ...attributes });
}

/** A shell command, with a button that copies it. */
export function terminal(command) {
  const button = html("button", { type: "button", "aria-label": `Copy ${command}`, onclick: copy }, "Copy");
  return html("div.terminal", code(command), button);
}

async function copy({ target }) {
  const command = target.previousSibling;
  try {
    await navigator.clipboard.writeText(command.textContent);
    toast("Copied.");
  } catch {
    // Browsers keep the clipboard from plain HTTP beyond loopback.
    getSelection().selectAllChildren(command);
    toast("Selected. Press Ctrl+C to copy it.");
  }
}

function toast(text) {
  document.getElementById("toast").replaceChildren(html("p", text));
}

const pluginOf = (command) => command.split(".")[0];

export const entityLink = (plugin, key) => html("a.key", { href: address(["entities", plugin, key]) }, key);

/** The plugin that a step or follow-up is aimed at. The name of a command such as `bus.put` does not tell it. */
export const targetOf = ({ plugin, command }) =>
  plugin ?? (pluginOf(command) === "bus" ? undefined : pluginOf(command));

/** A link to the entity that a step or follow-up is aimed at, by default with its key as the text. */
export function targetLink(step, text) {
  const plugin = targetOf(step);
  if (!plugin) return undefined;
  return text ? html("a", { href: address(["entities", plugin, step.key]) }, text) : entityLink(plugin, step.key);
}

/** The entity that sent a follow-up, if one did. */
export const sender = ({ from }) =>
  from && html("span.sender", `from ${from.plugin} `, entityLink(from.plugin, from.key));

export function flowLink({ id, client }, text = "Trace") {
  return html("a", { href: address(["flows", id], { client }), title: `The flow of ${id}` }, text);
}

/** Marks a change that committed together with others. */
export function batchBadge({ batch }) {
  return batch && badge(batch.first === batch.last ? "batch" : `batch ${batch.first} to ${batch.last}`);
}

/** Marks a change that a link copied, with its seq at the home. */
export function originBadge({ origin }) {
  return origin && badge(`from ${origin.link}, seq ${origin.seq}`);
}

export function notice({ name, data }, { withData = false } = {}) {
  return html("span.notice", badge(name, "info"), withData && !isEmpty(data) && inline(data));
}

/** An error object of the protocol. Where there is a `detail`, the message only points to the log, and is left out. */
export function failure({ code: errorCode, reason, message }, detail) {
  const label = reason ? `${errorCode}: ${reason}` : errorCode;
  const tone = ["refused", "gave_up"].includes(errorCode) ? "warn" : "bad";
  return html("p.failure", html(`code.${tone}`, label), " ", detail ? html("span.detail", detail) : message);
}

/** The daemon says `worker` also of a follow-up that waits for a link's home. */
function server(followUp) {
  const link = linkOf(targetOf(followUp), followUp.key);
  if (link) return html("a", { href: address(["links"]) }, `the link ${link.name}`);
  return html("a", { href: address(["workers"]) }, "a worker");
}

const WAITS = {
  worker: server,
  retry: () => "a retry",
  turn: () => "its turn",
  parked: ({ behind }) => html("span.bad", "the parked follow-up ", behind && flowLink({ id: behind }, code(behind))),
};

/** What a pending follow-up waits for. */
export const obstacle = (followUp) => WAITS[followUp.waits_for]?.(followUp) ?? followUp.waits_for;

/** The same as a sentence, if the follow-up or timer waits at all. */
export function waiting(followUp) {
  const tries = followUp.attempts > 0 && `, after ${counted(followUp.attempts, "attempt")}`;
  return followUp.waits_for && html("p.wait", "Waits for ", obstacle(followUp), tries, ".");
}

/** A number that is drawn to the eye unless it is zero. */
export const alarming = (number, tone) => html(`span.${number > 0 ? tone : "muted"}`, count(number));
