// A flow as a tree: a command, and every follow-up that came of it.

import { address, here } from "./address.js";
import { read } from "./api.js";
import { html } from "./dom.js";
import { count, counted, shellWord } from "./format.js";
import { monitor } from "./monitor.js";
import {
  badge,
  card,
  code,
  empty,
  entityLink,
  failure,
  field,
  flowLink,
  moment,
  obstacle,
  pluginOf,
  table,
  terminal,
} from "./widgets.js";

const TONES = { done: "good", refused: "warn", pending: "info", parked: "bad", gave_up: "warn", discarded: "muted" };
/** A flow that loops can have thousands of steps, each inside the last. */
const [DONE_STEPS_SHOWN, STEPS_SHOWN, DEEPEST] = [200, 400, 10];
const [CHANGES_SEARCHED, FLOWS_LISTED] = [200, 25];

export const flows = ([id]) => (id === undefined ? latestFlows() : flow(id));

function finder(id) {
  const onsubmit = (event) => {
    event.preventDefault();
    const { flow, client } = Object.fromEntries(new FormData(event.target));
    location.hash = address(["flows", flow], { client });
  };
  return html(
    "form",
    { role: "search", onsubmit },
    field("The id of any command", { name: "flow", value: id, required: true }),
    monitor.stats.lists_clients && field("Its client", { name: "client", value: here().query.client }),
    html("button", "Trace"),
  );
}

function latestFlows() {
  return {
    title: "Flows",
    summary: "A flow is a command with all the follow-ups that came of it.",
    controls: finder(),
    everyMs: 5000,
    async load() {
      const { head = 0, oldest = 1 } = monitor.stats;
      const after = Math.max(head - CHANGES_SEARCHED, oldest - 1);
      const { changes } = await read("changes", { after, limit: CHANGES_SEARCHED });
      const groups = [...Map.groupBy(changes, ({ flow, id }) => flow ?? id)].reverse().slice(0, FLOWS_LISTED);
      const rows = groups.map(([id, [first, ...rest]]) => {
        const later = [...new Set(rest.map(({ command }) => command))].map((command) => html("code.chip", command));
        const cells = [
          moment(first.time),
          flowLink(first, html("code.command", first.command)),
          entityLink(first.plugin, first.key),
          html("span.chips", later),
        ];
        return { key: id, cells };
      });
      const columns = { Time: "tight", Flow: "tight", Key: "name.fifth", "Went on to": "" };
      const none = empty("No flows yet", "Those that make a change appear here.");
      return card("Latest flows", rows.length > 0 ? table(columns, rows) : none);
    },
  };
}

function flow(id) {
  return {
    title: id,
    trail: [["Flows", address(["flows"])]],
    controls: finder(id),
    everyMs: 2000,
    async load() {
      const { settled, steps, truncated } = await read("trace", { id, client: here().query.client });
      const isStuck = steps.some(({ status, waits_for }) => status === "parked" || waits_for === "parked");
      const state = settled ? badge("Settled", "good") : isStuck ? badge("Stuck", "bad") : badge("Running", "info");
      const { roots, shown, isFlattened } = grow(steps, id);
      const cause = steps[0]?.cause;
      return card(
        counted(steps.length, "step") + (truncated ? " or more" : ""),
        [
          cause && html("p.padded.muted", "Set off by ", flowLink({ id: cause }, code(cause)), "."),
          html(
            "div.scroller",
            html(
              "ul.tree",
              roots.map((root) => branch(root, id)),
            ),
          ),
          isFlattened && html("p.padded.muted", `Steps more than ${DEEPEST} deep are drawn side by side.`),
          shown < steps.length && html("p.padded.muted", `${count(steps.length - shown)} of the steps are left out.`),
        ],
        state,
      );
    },
  };
}

/** Steps come after their causes. One whose cause is left out, or too deep, hangs from the nearest that will do. */
function grow(steps, chosen) {
  const top = { depth: 0, children: [] };
  const holders = new Map();
  let [shown, isFlattened] = [0, false];
  for (const step of steps) {
    const holder = holders.get(step.cause) ?? top;
    const node = { step, depth: holder.depth + 1, children: [] };
    const isShown = step.id === chosen || shown < (step.status === "done" ? DONE_STEPS_SHOWN : STEPS_SHOWN);
    if (isShown) {
      holder.children.push(node);
      shown += 1;
      isFlattened ||= node.depth === DEEPEST && holder.step.id !== step.cause;
    }
    holders.set(step.id, isShown && node.depth < DEEPEST ? node : holder);
  }
  return { roots: top.children, shown, isFlattened };
}

function branch({ step, children }, chosen) {
  const { id, command, key, status, seq, time, error, waits_for, attempts } = step;
  const plugin = pluginOf(command);
  // The step of a `bus.put` does not name its entity's plugin.
  const change = seq && plugin !== "bus" && address(["entities", plugin, key], { before: seq + 1 });
  const box = html(
    `div.step.is-${TONES[status]}`,
    { "aria-current": id === chosen && "true" },
    html(
      "header",
      html("code.command", command),
      plugin !== "bus" && entityLink(plugin, key),
      html("span.aside", badge(status.replace("_", " "), TONES[status])),
    ),
    html(
      "p.muted",
      code(id),
      seq && [" · ", html("a", { href: change }, `seq ${seq}`)],
      time && [" · ", moment(time, { precise: true })],
    ),
    waits_for &&
      html("p.wait", "Waits for ", obstacle(step), attempts > 0 && `, after ${counted(attempts, "attempt")}`, "."),
    error && failure(error),
    status === "parked" && terminal(`busbar retry ${shellWord(id)}`),
  );
  const below =
    children.length > 0 &&
    html(
      "ul",
      children.map((child) => branch(child, chosen)),
    );
  return html("li", { "data-key": id }, box, below);
}
