// A flow as a tree: a command, every follow-up that came of it, and its timers with their own flows.

import { address, here } from "./address.js";
import { html } from "./dom.js";
import { count, counted, relative, shellWord } from "./format.js";
import { monitor } from "./monitor.js";
import { readFlow, verdict } from "./traces.js";
import {
  badge,
  card,
  code,
  failure,
  field,
  flowLink,
  moment,
  muted,
  targetOf,
  targetLink,
  terminal,
  waiting,
} from "./widgets.js";

const TONES = { done: "good", refused: "warn", gave_up: "warn", parked: "bad", pending: "info", set: "info" };
/** A flow that loops can have thousands of steps, each inside the last. */
const [DONE_STEPS_SHOWN, STEPS_SHOWN, DEEPEST] = [200, 400, 10];
const TIMER_FLOWS_READ = 20;

export function finder(id) {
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

export function flow(id) {
  return {
    title: id,
    trail: [["Flows", address(["flows"])]],
    controls: finder(id),
    everyMs: 2000,
    async load() {
      const { client } = here().query;
      const whole = await readFlow(id, client, TIMER_FLOWS_READ);
      const { steps, stuck, truncated } = whole;
      const { roots, shown, isFlattened } = grow(steps, id);
      const cause = steps[0]?.cause;
      const isStuckFurtherOn = stuck && !steps.some(({ status }) => status === "parked");
      const parked = html("a", { href: address(["parked"]) }, "parked");
      return card(
        counted(steps.length, "step") + (truncated ? " or more" : ""),
        [
          cause && html("p.padded.muted", "Set off by ", flowLink({ id: cause }, code(cause)), "."),
          isStuckFurtherOn && html("p.padded.bad", "A step beyond those that are drawn is ", parked, "."),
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
        verdict(whole),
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
  const below =
    children.length > 0 &&
    html(
      "ul",
      children.map((child) => branch(child, chosen)),
    );
  return html(`li.${step.isTimer ? "timer" : ""}`, { "data-key": step.id }, box(step, chosen), below);
}

function box(step, chosen) {
  const { id, command, key, status, seq, time, due, error, isTimer, leadsOn } = step;
  const tone = TONES[status] ?? "muted";
  const plugin = targetOf(step);
  const change = seq && plugin && address(["entities", plugin, key], { before: seq + 1 });
  return html(
    `div.step.is-${tone}`,
    { "aria-current": id === chosen && "true" },
    html(
      "header",
      html("code.command", command),
      targetLink(step),
      html("span.aside", isTimer && muted("timer"), badge(status.replace("_", " "), tone)),
    ),
    html(
      "p.muted",
      code(id),
      seq && [" · ", html("a", { href: change }, `seq ${seq}`)],
      time && [" · ", moment(time, { precise: true })],
    ),
    status === "set" && due && html("p.wait", `Due ${relative(due)}, at `, moment(due), "."),
    waiting(step),
    error && failure(error),
    attemptsLink(step),
    leadsOn && html("p", flowLink({ id }, "Go on to its flow")),
    status === "parked" && terminal(`busbar retry ${shellWord(id)}`),
  );
}

/** A trace does not say why a use case failed, but its entity's page does. */
export function attemptsLink(step) {
  const hasFailed = step.error?.code === "internal" || step.error?.reason === "attempts";
  return hasFailed && html("p", targetLink(step, "See why its attempts failed"));
}
