// What is this entity's state, and how did it get there?

import { address, here } from "./address.js";
import { read } from "./api.js";
import { html } from "./dom.js";
import { counted, shellWord } from "./format.js";
import { block, differences, inline, isObject } from "./json.js";
import { monitor } from "./monitor.js";
import {
  badge,
  card,
  code,
  empty,
  entityLink,
  facts,
  filter,
  flowLink,
  moment,
  muted,
  notice,
  pager,
  table,
  terminal,
} from "./widgets.js";

const [ENTITIES_A_PAGE, CHANGES_A_PAGE, DIFFERENCES_SHOWN] = [50, 25, 20];

export const entities = ([plugin, key], refresh) =>
  key === undefined ? browser(plugin, refresh) : entity(plugin, key);

function browser(plugin, refresh) {
  return {
    title: "Entities",
    summary: "Every entity of a plugin, in the order of their keys.",
    controls: filter("prefix", "Keys that begin with…", refresh),
    everyMs: 2000,
    async load() {
      const { prefix, after } = here().query;
      const names = (await read("describe")).plugins.map(({ name }) => name);
      if (names.length === 0) return card(null, empty("No plugins", "The configuration turns them all off."));
      plugin ??= busiest(names);
      const { entities, next } = await read("list", { plugin, prefix, after, limit: ENTITIES_A_PAGE });
      const tabs = names.map((name) =>
        html("a", { href: address(["entities", name]), "aria-current": name === plugin && "true" }, name),
      );
      const rows = entities.map(({ key, version, state }) => ({
        key,
        cells: [entityLink(plugin, key), String(version), inline(state, 200)],
      }));
      const hint = prefix ? ["No key of ", code(plugin), " begins with ", code(prefix), "."] : "A command creates one.";
      const none = next ? empty("Only deleted entities here", "The next page goes on.") : empty("No entities", hint);
      return [
        html("nav.tabs", { "aria-label": "Plugins" }, tabs),
        card(null, rows.length > 0 ? table({ Key: "name", Version: "number.tight", State: "rest" }, rows) : none),
        pager("after", next),
      ];
    },
  };
}

function busiest(plugins) {
  const done = (plugin) => monitor.stats.outcomes[plugin]?.ok ?? 0;
  return plugins.reduce((best, plugin) => (done(plugin) > done(best) ? plugin : best));
}

function entity(plugin, key) {
  return {
    title: key,
    trail: [
      ["Entities", address(["entities"])],
      [plugin, address(["entities", plugin])],
    ],
    controls: html("a.button", { href: address(["changes"], { topic: `${plugin}/${key}/` }) }, "Follow its changes"),
    everyMs: 2000,
    async load() {
      const before = Number(here().query.before) || undefined;
      // The oldest change on the page is compared with one more.
      const [{ version, state }, history] = await Promise.all([
        read("get", { plugin, key }),
        read("history", { plugin, key, before, limit: CHANGES_A_PAGE + 1 }),
      ]);
      const { changes } = history;
      const shown = history.next && changes.length > 1 ? changes.slice(0, -1) : changes;
      const next = history.next && (shown.at(-1)?.seq ?? history.next);
      const timeline = html(
        "ol.timeline",
        shown.map((change, index) => entry(change, changes[index + 1])),
      );
      const noHistory = empty("No changes here", version > 0 ? "The journal no longer has them." : "None is recorded.");
      const present = version > 0 ? block(state) : empty("It does not exist", "It was deleted, or never created.");
      const command = terminal(`busbar get ${shellWord(plugin)} ${shellWord(key)}`);
      return html(
        "div.split",
        card("State", [present, html("div.padded", command)], muted(`version ${version}`)),
        html(
          "div.stack",
          card(before ? `History before seq ${before}` : "History", shown.length > 0 ? timeline : noHistory),
          pager("before", next, ["Newest", "Older"]),
        ),
      );
    },
  };
}

function entry(change, previous) {
  const { seq, prev, time, command, state, notices, data, id, client, cause, meta } = change;
  const before = prev === 0 ? null : previous?.state;
  const [label, tone] =
    state === null && before !== null
      ? ["deleted", "bad"]
      : before === null && state !== null
        ? ["created", "good"]
        : [];
  const particulars = facts([
    ["Id", code(id)],
    ["Client", client],
    ["Cause", cause && flowLink({ id: cause }, code(cause))],
    ["Meta", meta && inline(meta, Infinity)],
    ["Data", data && block(data)],
    ["State after", block(state)],
  ]);
  return html(
    `li.${tone ? `is-${tone}` : ""}`,
    { "data-key": seq },
    html(
      "header",
      html("code.command", command),
      label && badge(label, tone),
      html("span.aside", muted(`seq ${seq}`), moment(time, { precise: true }), flowLink(change)),
    ),
    before === undefined ? html("p.muted", "The state before this is not at hand.") : comparison(before, state),
    notices.length > 0 &&
      html(
        "p.chips",
        notices.map((each) => notice(each, { withData: true })),
      ),
    html("details", html("summary", "Command and whole state"), particulars),
  );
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
