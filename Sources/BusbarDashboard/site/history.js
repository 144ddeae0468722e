// An entity's history as a timeline: changes as differences, and between them what was refused or changed nothing.

import { here } from "./address.js";
import { read } from "./api.js";
import { html } from "./dom.js";
import { choice, setQuery, timeField } from "./filters.js";
import { counted } from "./format.js";
import { block, differences, inline, isObject } from "./json.js";
import {
  badge,
  batchBadge,
  card,
  code,
  empty,
  facts,
  failure,
  flowLink,
  moment,
  muted,
  notice,
  originBadge,
  pager,
} from "./widgets.js";

const [ENTRIES_A_PAGE, DIFFERENCES_SHOWN] = [25, 20];

/** Only changes have seqs, so a page that starts `before` one shows nothing else. Other pages start at a `cursor`. */
const showsAll = () => !here().query.before && here().query.show !== "changes";

/** The controls for what the history shows, and for the time at which the page looks. */
export function historyControls(refresh) {
  const options = [
    ["", "History with refusals"],
    ["changes", "Changes only"],
  ];
  const restart = () => {
    setQuery({ before: undefined, cursor: undefined });
    refresh();
  };
  return [choice("show", "History", options, restart, showsAll() ? "" : "changes"), timeField("at", "As of", restart)];
}

export async function historyCard(plugin, key) {
  const all = showsAll();
  const before = all ? here().query.cursor : Number(here().query.before) || undefined;
  const page = await read("history", { plugin, key, all, before, until: here().query.at, limit: ENTRIES_A_PAGE });
  const entries = page.entries ?? page.changes;

  // The oldest change on the page is compared with one more.
  const changes = entries.filter(({ outcome }) => !outcome);
  if (page.next && changes.at(-1)?.prev > 0) {
    changes.push(...(await read("history", { plugin, key, before: changes.at(-1).seq, limit: 1 })).changes);
  }
  const bySeq = new Map(changes.map((change) => [change.seq, change]));
  const items = entries.map((entry) => {
    if (entry.erased) return erasedItem(entry);
    return entry.outcome ? attemptItem(entry) : changeItem(entry, bySeq.get(entry.prev));
  });
  const none = empty("No history here", "None is recorded, or the journal no longer has it.");
  const title = before && !all ? `History before seq ${before}` : "History";
  return [
    card(title, items.length > 0 ? html("ol.timeline", items) : none),
    pager(all ? "cursor" : "before", page.next, ["Newest", "Older"]),
  ];
}

function item(entry, [label, tone], ...content) {
  const { seq, id, time, command } = entry;
  return html(
    `li.${tone ? `is-${tone}` : ""}`,
    { "data-key": seq ?? `${time} ${id}` },
    html(
      "header",
      html("code.command", command),
      label && badge(label, tone),
      batchBadge(entry),
      originBadge(entry),
      html("span.aside", seq && muted(`seq ${seq}`), moment(time, { precise: true }), flowLink(entry)),
    ),
    content,
  );
}

function particulars(summary, { id, client, cause, origin, meta, data, state }) {
  const pairs = [
    ["Id", code(id)],
    ["Client", client],
    ["Cause", cause && flowLink({ id: cause }, code(cause))],
    ["Time at home", origin?.time && moment(origin.time, { precise: true })],
    ["Meta", meta && inline(meta, Infinity)],
    ["Data", data ? block(data) : undefined],
    ["State after", state === undefined ? undefined : block(state)],
  ];
  return html("details", html("summary", summary), facts(pairs));
}

function erasedItem(entry) {
  const text = entry.command === "bus.erase" ? "The entity and its past were erased." : "What it held was erased.";
  return item(entry, ["erased", entry.command === "bus.erase" ? "bad" : ""], html("p.muted", text));
}

function attemptItem(attempt) {
  const kind = attempt.outcome === "refused" ? ["refused", "warn"] : ["no change"];
  return item(attempt, kind, attempt.error && failure(attempt.error), particulars("Command", attempt));
}

function changeItem(change, previous) {
  const { prev, state, notices } = change;
  const before = prev === 0 ? null : previous?.state;
  const chips = notices.map((each) => notice(each, { withData: true }));
  return item(
    change,
    kindOfChange(before, state),
    before === undefined ? html("p.muted", "The state before this is not at hand.") : comparison(before, state),
    chips.length > 0 && html("p.chips", chips),
    particulars("Command and whole state", change),
  );
}

function kindOfChange(before, after) {
  if (after === null && before !== null) return ["deleted", "bad"];
  if (before === null && after !== null) return ["created", "good"];
  return [];
}

function comparison(before, after) {
  // An entity that comes or goes is shown member by member too.
  const side = (state, other) => state ?? (isObject(other) ? {} : undefined);
  const found = [...differences(side(before, after), side(after, before))];
  if (found.length === 0) return html("p.muted", "No difference in the public state.");
  const lines = found
    .slice(0, DIFFERENCES_SHOWN)
    .map(({ path, before, after }) => [
      html("dt", code(path || "state")),
      html(
        "dd",
        before !== undefined && html("del", inline(before)),
        before !== undefined && after !== undefined && muted(" → "),
        after !== undefined && html("ins", inline(after)),
      ),
    ]);
  const more = found.length - lines.length;
  return [html("dl.differences", lines), more > 0 && html("p.muted", `And ${counted(more, "more difference")}.`)];
}
