// One entity's whole story: its state, what waits for it or comes from it, what failed, and its history.

import { address, here } from "./address.js";
import { Fault, read } from "./api.js";
import { html } from "./dom.js";
import { count, counted, relative, shellWord } from "./format.js";
import { historyCard, historyControls } from "./history.js";
import { block, inline, isEmpty } from "./json.js";
import { linkBadge, staleness } from "./links.js";
import { isLinked } from "./monitor.js";
import { plotCard, Readings } from "./plot.js";
import { parkedCard, repetition } from "./queues.js";
import { card, empty, failure, flowLink, moment, muted, sender, targetLink, terminal, waiting } from "./widgets.js";

/** The most that `bus.inspect` lists of each kind. */
const LIST_LIMIT = 100;

export function entity(plugin, key, refresh) {
  const readings = new Readings(plugin, key);
  return {
    title: key,
    trail: [
      ["Entities", address(["entities"])],
      [plugin, address(["entities", plugin])],
    ],
    controls: html("a.button", { href: address(["changes"], { topic: `${plugin}/${key}/` }) }, "Follow its changes"),
    filters: historyControls(refresh),
    everyMs: 2000,
    async load() {
      const { at } = here().query;
      const [seen, history, past] = await Promise.all([
        read("inspect", { plugin, key }),
        historyCard(plugin, key),
        at && pastCard(plugin, key, at),
        readings.poll(at),
      ]);
      const { waiting: commands, timers, pending, parked, failures } = seen;
      const busy = `${counted(commands, "command")} from clients ${commands === 1 ? "is" : "are"} waiting or running.`;
      return [
        isLinked(plugin) && staleness(plugin, key),
        commands > 0 && html("p.concern.info", { "data-key": "waiting" }, busy),
        parked.map(parkedCard),
        html(
          "div.split",
          { "data-key": "story" },
          html(
            "div.stack",
            past,
            stateCard(plugin, key, seen),
            list(
              "Pending",
              pending.map((each) => followUpItem(each)),
            ),
            list("Timers", timers.map(timerItem)),
            list("Latest failures", alike(failures).map(failureItem)),
          ),
          html("div.stack", plotCard(readings, refresh), history),
        ),
      ];
    },
  };
}

function stateCard(plugin, key, { version, state }) {
  const present = version > 0 ? block(state) : empty("It does not exist", "It was deleted, or never created.");
  // A key that begins with a dash would be read as a flag.
  const operands = `${key.startsWith("-") ? "-- " : ""}${shellWord(plugin)} ${shellWord(key)}`;
  const command = html("div.padded", terminal(`busbar inspect ${operands}`));
  return card("State", [present, command], [isLinked(plugin) && linkBadge(plugin, key), muted(`version ${version}`)]);
}

async function pastCard(plugin, key, at) {
  const title = ["State at ", moment(at)];
  try {
    const { version, state } = await read("get", { plugin, key, at });
    return card(title, version > 0 ? block(state) : empty("It did not exist"), muted(`version ${version}`));
  } catch (error) {
    if (error instanceof Fault && error.code === "gone") return card(title, empty("No longer known", error.message));
    throw error;
  }
}

function list(title, items) {
  if (items.length === 0) return undefined;
  const section = card(title, html("ul.items", items), items.length === LIST_LIMIT && muted(`the first ${LIST_LIMIT}`));
  section.dataset.key = title;
  return section;
}

function followUpItem(followUp, ...content) {
  const { id, command, data } = followUp;
  return html(
    "li",
    { "data-key": id },
    html(
      "header",
      html("code.command", command),
      targetLink(followUp),
      sender(followUp),
      html("span.aside", flowLink({ id })),
    ),
    content,
    waiting(followUp),
    data && !isEmpty(data) && html("p", inline(data)),
  );
}

function timerItem(timer) {
  const { name, due } = timer;
  return followUpItem(
    timer,
    html("p", name && [html("code.chip", name), " "], `Due ${relative(due)}, at `, moment(due), "."),
    repetition(timer),
  );
}

/** Groups the attempts of one command that failed in the same way. */
const alike = (failures) => [
  ...Map.groupBy(failures, ({ id, command, error, detail }) => JSON.stringify([id, command, error, detail])).values(),
];

function failureItem(attempts) {
  const [{ time, command, error, detail }] = attempts;
  const times = attempts.length > 1 && muted(`${count(attempts.length)} times`);
  return html(
    "li",
    html("header", html("code.command", command), times, html("span.aside", moment(time))),
    failure(error, detail),
  );
}
