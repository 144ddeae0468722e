// The latest flows, and how each of them stands.

import { here } from "./address.js";
import { Fault, read } from "./api.js";
import { html } from "./dom.js";
import { choice, chosenPlugins, pluginChoice, pluginNames } from "./filters.js";
import { attemptsLink, finder, flow } from "./flow.js";
import { counted } from "./format.js";
import { Tail } from "./tail.js";
import { culprit, FLOW_STATUSES, isOver, readFlow, verdict } from "./traces.js";
import { card, empty, failure, flowLink, moment, muted, obstacle, table, targetLink, targetOf } from "./widgets.js";

const [FLOWS_LISTED, FLOWS_SEARCHED, TIMER_FLOWS_READ] = [25, 200, 3];
const COLUMNS = { Time: "tight", Flow: "tight", Key: "name", Status: "tight", "Went on to": "" };
/** The lists whose follow-ups lead to flows of a status, however long ago those began. */
const LISTS = { stuck: "parked", running: "pending" };

export const flows = ([id], refresh) => (id === undefined ? latestFlows(refresh) : flow(id));

function latestFlows(refresh) {
  const search = new FlowSearch();
  const statuses = Object.entries(FLOW_STATUSES).map(([name, { label }]) => [name, label]);
  return {
    title: "Flows",
    summary: "A flow is a command with all the follow-ups that came of it.",
    controls: finder(),
    filters: [choice("status", "Status", [["", "Any status"], ...statuses], refresh), pluginChoice(refresh)],
    everyMs: 5000,
    async load() {
      const plugins = chosenPlugins();
      const status = Object.keys(FLOW_STATUSES).find((name) => name === here().query.status);
      const { found, searched } = await search.run(plugins, status);
      const hint = "A command that changed nothing, such as one that was refused, is in its entity's history.";
      const none = empty(status || plugins.length > 0 ? "No such flow lately" : "No flows yet", hint);
      const scope = status && muted(`among ${counted(searched, "recent flow")}`);
      return card("Latest flows", found.length > 0 ? table(COLUMNS, found.map(row)) : none, scope);
    },
  };
}

/** Finds flows by their changes. Each plugin has its own tail, so that a busy one does not hide the others. */
class FlowSearch {
  #tails = new Map();
  /** The flows of the last run that are over, by the id that they were read by. */
  #finished = new Map();

  async run(plugins, status) {
    const matches = (flow) =>
      (plugins.length === 0 || flow.steps.some((step) => plugins.includes(targetOf(step)))) &&
      (!status || FLOW_STATUSES[status].holds(flow));
    // A plugin that refuses makes no change, so a search by status goes by the changes of all.
    const topics = (status ? pluginNames() : plugins).map((plugin) => `${plugin}/`);
    const leads = [...(await this.#waiting(status)), ...(await this.#leads(topics.length > 0 ? topics : [""]))];

    const [found, finished] = [new Map(), new Map()];
    let searched = 0;
    for (const { id, client } of leads.slice(0, FLOWS_SEARCHED)) {
      const flow = this.#finished.get(id) ?? (await flowIfRetained(id, client));
      if (!flow) continue;
      searched += 1;
      if (isOver(flow)) finished.set(id, flow);
      if (matches(flow)) found.set(flow.steps[0].id, { flow, lead: { id, client } });
      if (found.size === FLOWS_LISTED) break;
    }
    this.#finished = finished;
    const began = ({ flow }) => Date.parse(flow.steps[0].time ?? flow.steps[0].due) || Date.now();
    return { found: [...found.values()].sort((one, other) => began(other) - began(one)), searched };
  }

  async #waiting(status) {
    const list = LISTS[status];
    if (!list) return [];
    const page = await read(list, { limit: FLOWS_LISTED });
    return page[list].filter(({ group }) => !group).map(({ id }) => ({ id }));
  }

  /** A change of each flow, newest first. Of a plugin's changes that stand alone, such as readings, only the latest. */
  async #leads(topics) {
    this.#tails = new Map(topics.map((topic) => [topic, this.#tails.get(topic) ?? new Tail(topic, { limit: 200 })]));
    const tails = [...this.#tails.values()];
    await Promise.all(tails.map((tail) => tail.poll()));
    if (tails.some(({ hasErased }) => hasErased)) this.#finished.clear();
    const changes = tails.flatMap(({ entries }) => entries.filter(({ skipped }) => !skipped));
    changes.sort((one, other) => other.seq - one.seq);
    const leads = [...Map.groupBy(changes, ({ flow, id }) => flow ?? id).values()];
    const isKept = (group, index) => index < FLOWS_LISTED || group.some(({ flow, cause }) => flow ?? cause);
    const byPlugin = Map.groupBy(leads, ([{ plugin }]) => plugin);
    const kept = new Set([...byPlugin.values()].flatMap((groups) => groups.filter(isKept)));
    return leads.filter((group) => kept.has(group)).map((group) => group.at(-1));
  }
}

async function flowIfRetained(id, client) {
  try {
    const flow = await readFlow(id, client, TIMER_FLOWS_READ);
    return flow.steps.length > 0 ? flow : undefined;
  } catch (error) {
    if (error instanceof Fault && error.code === "not_found") return undefined;
    throw error;
  }
}

function row({ flow, lead }) {
  const [first, ...rest] = flow.steps;
  const later = [...new Set(rest.map(({ command }) => command))].map((command) => html("code.chip", command));
  const step = culprit(flow);
  const why =
    step &&
    html(
      "div.culprit",
      html(
        "p",
        html("code.command", step.command),
        " ",
        targetLink(step),
        step.waits_for && [" waits for ", obstacle(step)],
      ),
      step.error && failure(step.error),
      attemptsLink(step),
    );
  const time = first.time ?? first.due;
  const cells = [
    time && moment(time),
    flowLink(lead, html("code.command", first.command)),
    targetLink(first),
    verdict(flow),
    [html("span.chips", later), why],
  ];
  return { key: first.id, cells };
}
