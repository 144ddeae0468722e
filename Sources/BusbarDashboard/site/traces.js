// A flow together with the flows that its timers began, and what to call its state.

import { Fault, read } from "./api.js";
import { badge } from "./widgets.js";

/** Whether a timer's own trace can add to its setter's. One that gave up or was discarded may have a `then`. */
const hasFlow = ({ status }) => !["set", "cancelled", "parked"].includes(status);

/**
 * `{steps, stuck, truncated}`. Each timer is a step with `isTimer`, whose `cause` set it. Up to `flowLimit`
 * timers' flows are read too, and a timer whose flow was not has `leadsOn`.
 */
export async function readFlow(id, client, flowLimit) {
  const first = await read("trace", { id, client });
  const steps = [...first.steps];
  let flowsLeft = flowLimit;
  // The loop also meets the steps that it adds.
  for (const step of steps) {
    for (const timer of step.timers ?? []) {
      const own = { ...timer, cause: step.id, isTimer: true };
      if (hasFlow(timer) && flowsLeft > 0) {
        flowsLeft -= 1;
        const [firing, ...rest] = await stepsIfRetained(timer.id);
        steps.push({ ...own, ...firing }, ...rest);
      } else {
        steps.push({ ...own, leadsOn: hasFlow(timer) });
      }
    }
  }
  return { steps, stuck: first.stuck, truncated: first.truncated || first.pruned };
}

async function stepsIfRetained(id) {
  try {
    return (await read("trace", { id })).steps;
  } catch (error) {
    if (error instanceof Fault && error.code === "not_found") return [];
    throw error;
  }
}

const isBlocked = ({ status, waits_for }) => status === "parked" || waits_for === "parked";
const has =
  (...statuses) =>
  ({ steps }) =>
    steps.some(({ status }) => statuses.includes(status));
const isStuck = (flow) => flow.stuck || flow.steps.some(isBlocked);

/** Whether nothing more can happen in a flow. */
export const isOver = (flow) =>
  !isStuck(flow) && !has("pending", "set")(flow) && !flow.steps.some(({ leadsOn }) => leadsOn);

/** What can be said of a flow, the most pressing first. Several may hold. */
export const FLOW_STATUSES = {
  stuck: { label: "Stuck", tone: "bad", holds: isStuck },
  running: { label: "Running", tone: "info", holds: has("pending") },
  gave_up: { label: "A step gave up", tone: "warn", holds: has("gave_up") },
  discarded: { label: "A step was discarded", tone: "warn", holds: has("discarded") },
  refused: { label: "A step was refused", tone: "warn", holds: has("refused") },
  timer: { label: "Waits for a timer", tone: "info", holds: has("set") },
  settled: { label: "Settled", tone: "good", holds: isOver },
};

export function verdict(flow) {
  const { label = "Goes on in a timer", tone } = Object.values(FLOW_STATUSES).find(({ holds }) => holds(flow)) ?? {};
  return badge(label, tone);
}

/** The step that best explains why a flow did not run straight through, if any does. */
export function culprit({ steps }) {
  return (
    steps.find(({ status }) => status === "parked") ??
    steps.find(isBlocked) ??
    steps.find(({ status }) => status === "pending") ??
    steps.find(({ error }) => error)
  );
}
