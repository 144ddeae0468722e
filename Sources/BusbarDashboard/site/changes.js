// The live feed of changes.

import { here } from "./address.js";
import { html } from "./dom.js";
import { choice, chosenPlugins, filter, pluginChoice } from "./filters.js";
import { count, counted } from "./format.js";
import { inline } from "./json.js";
import { monitor } from "./monitor.js";
import { Tail } from "./tail.js";
import {
  badge,
  batchBadge,
  card,
  empty,
  entityLink,
  flowLink,
  moment,
  muted,
  notice,
  originBadge,
  table,
} from "./widgets.js";

/** The daemon filters by topic only, so a filter by status reads more. */
const CHANGES_A_READ_BY_STATUS = 500;
const STATUSES = {
  new: { label: "New", holds: ({ prev, state }) => prev === 0 && state !== null },
  changed: { label: "Changed", holds: ({ prev, state }) => prev > 0 && state !== null },
  deleted: { label: "Deleted", holds: ({ state, erased }) => state === null && !erased },
  erased: { label: "Erased", holds: ({ erased }) => erased },
  announced: { label: "With notices", holds: ({ notices }) => notices.length > 0 },
};
const COLUMNS = {
  Seq: "number.tight",
  Time: "tight",
  Command: "tight",
  Key: "name",
  Notices: "tight",
  State: "rest",
  Flow: "tight",
};

/** The tail that the filters in the URL call for, unless they exclude each other. */
function chosenTail() {
  const { topic = "", status } = here().query;
  const options = Object.hasOwn(STATUSES, status)
    ? { limit: CHANGES_A_READ_BY_STATUS, keeps: STATUSES[status].holds }
    : {};
  const plugins = chosenPlugins().map((plugin) => `${plugin}/`);
  if (plugins.length === 0 || plugins.some((prefix) => topic.startsWith(prefix))) return new Tail(topic, options);
  const topics = plugins.filter((prefix) => prefix.startsWith(topic));
  return topics.length > 0 ? new Tail(topics, options) : undefined;
}

export function changes(_path, refresh) {
  let tail, tailAddress;
  let isPaused = false;
  const toggle = ({ target }) => {
    isPaused = !isPaused;
    target.textContent = isPaused ? "Resume" : "Pause";
    refresh();
  };
  const statuses = Object.entries(STATUSES).map(([name, { label }]) => [name, label]);
  return {
    title: "Changes",
    summary: "The journal as it grows, newest first.",
    controls: [
      filter("topic", "Topic prefix, such as kv/site-1", refresh),
      html("button.pause", { type: "button", "aria-keyshortcuts": "p", onclick: toggle }, "Pause"),
    ],
    filters: [choice("status", "Status", [["", "Any status"], ...statuses], refresh), pluginChoice(refresh)],
    async load() {
      const isNew = tailAddress !== location.hash;
      if (isNew) [tail, tailAddress] = [chosenTail(), location.hash];
      if (!tail)
        return card(null, empty("No change can match", "The topic is of none of the plugins that are ticked."));
      if (isNew || !isPaused) await tail.poll();

      const { entries, isSampling, start } = tail;
      const head = Math.max(monitor.stats.head ?? 0, entries[0]?.seq ?? 0);
      const live = isSampling ? badge("Sampling", "warn") : badge("Live", "good");
      const hint = [
        start > 0 && `None of the last ${count(head - start)} matches. `,
        "They appear here as they commit.",
      ];
      const content = entries.length > 0 ? table(COLUMNS, entries.map(row)) : empty("No changes yet", hint);
      return card(isPaused ? badge("Paused") : live, content, muted(`head ${count(head)}`));
    },
  };
}

function row(entry) {
  const { seq, skipped, time, command, plugin, key, notices, state } = entry;
  if (skipped) return { key: `gap ${seq}`, note: `${counted(skipped, "change")} skipped to keep up` };
  const cells = [
    muted(String(seq)),
    moment(time, { precise: true }),
    [html("code.command", command), [batchBadge(entry), originBadge(entry)].map((mark) => mark && [" ", mark])],
    entityLink(plugin, key),
    [notices.slice(0, 2).map((each) => notice(each)), notices.length > 2 && muted(`+${notices.length - 2}`)],
    state === null ? badge(entry.erased ? "erased" : "deleted", "bad") : inline(state, 120),
    flowLink(entry),
  ];
  return { key: seq, cells };
}
