// Why is that stuck? What waits for an operator, a moment or a worker.

import { address, here } from "./address.js";
import { read } from "./api.js";
import { html } from "./dom.js";
import { counted, duration, inZone, NOTHING, relative, shellWord } from "./format.js";
import { inline, isEmpty } from "./json.js";
import {
  alarming,
  badge,
  card,
  code,
  empty,
  failure,
  flowLink,
  listing,
  moment,
  muted,
  obstacle,
  pager,
  sender,
  targetLink,
  targetOf,
  terminal,
  waiting,
} from "./widgets.js";

const ITEMS_A_PAGE = 50;

const page = (verb) => read(verb, { after: here().query.after, limit: ITEMS_A_PAGE });

export function pending() {
  return {
    title: "Pending",
    summary: "Follow-ups that have yet to finish, oldest first. Timers and parked ones have their own views.",
    everyMs: 2000,
    async load() {
      const { pending, next } = await page("pending");
      const rows = pending.map((followUp) => {
        const { id, command, attempts } = followUp;
        const cells = [
          html("code.command", command),
          targetLink(followUp),
          obstacle(followUp),
          alarming(attempts, "warn"),
          sender(followUp),
          flowLink({ id }),
        ];
        return { key: id, cells };
      });
      const columns = { Command: "tight", Key: "name", "Waits for": "", Attempts: "number", Sender: "", Flow: "tight" };
      const none = ["Nothing is pending", "A follow-up is here until it finishes or is parked."];
      return [listing(columns, rows, ...none), pager("after", next)];
    },
  };
}

export function parked() {
  return {
    title: "Parked",
    summary: "Follow-ups, timers and groups' changes that failed for good. Mend the cause, then retry or discard each.",
    everyMs: 2000,
    async load() {
      const { parked, next } = await page("parked");
      const none = card(null, empty("Nothing is parked", "A follow-up comes here when it cannot succeed."));
      return [parked.length > 0 ? parked.map(parkedCard) : none, pager("after", next)];
    },
  };
}

export function parkedCard(followUp) {
  const { id, command, data, attempts, error, detail, holding, name, due, group } = followUp;
  const held = html("a", { href: address(["pending"]) }, counted(holding, "follow-up"));
  const section = card(
    [html("code.command", command), targetLink(followUp), sender(followUp)],
    html(
      "div.padded.stack",
      group && groupChange(followUp),
      failure(error, detail),
      due &&
        html(
          "p",
          "The timer ",
          name && [html("code.chip", name), " "],
          `was due ${relative(due)}, at `,
          moment(due),
          ".",
        ),
      data && !isEmpty(data) && html("p", muted("Data "), inline(data, 2000)),
      holding > 0 && !group && html("p.holding", "It holds up ", held, "."),
      html(
        "div.pair",
        ["retry", "discard"].map((verb) => terminal(`busbar ${verb} ${shellWord(id)}`)),
      ),
    ),
    html("span.aside", badge("parked", "bad"), muted(counted(attempts, "attempt")), !group && flowLink({ id })),
  );
  section.dataset.key = id;
  section.classList.add("parked");
  return section;
}

function groupChange(parked) {
  const { group, seq, key } = parked;
  const plugin = targetOf(parked);
  const href = plugin && address(["entities", plugin, key], { before: seq + 1 });
  return html(
    "p.holding",
    ["The group ", html("a", { href: address(["consumers"]) }, code(group))],
    [
      " could not handle the change at ",
      html("a", { href }, `seq ${seq}`),
      ", and gets none of this entity's later ones.",
    ],
  );
}

export function timers() {
  return {
    title: "Timers",
    summary: "Delayed follow-ups and clients' schedules.",
    async load() {
      const { timers, next } = await page("timers");
      const rows = timers.map((timer) => {
        const { id, name, command, due, client } = timer;
        const cells = [
          [relative(due), waiting(timer)],
          moment(due),
          html("code.command", command),
          targetLink(timer),
          [name ?? muted(NOTHING), client && muted(` of ${client}`), timer.from && [" ", sender(timer)]],
          repetition(timer) ?? muted("once"),
        ];
        return { key: id, cells };
      });
      const columns = { Due: "due", At: "tight", Command: "tight", Key: "name", Name: "name", Repeats: "tight" };
      return [listing(columns, rows, "No timers", code("busbar schedule"), " sets one."), pager("after", next)];
    },
  };
}

/** How a schedule repeats, if it does. */
export function repetition({ every_ms, cron, zone = "UTC", upcoming = [] }) {
  if (!cron) return every_ms && html("p", `every ${duration(every_ms)}`);
  const firings = upcoming.map((time) => html("li", html("time", { datetime: time, title: time }, inZone(time, zone))));
  return [
    html("p", html("code.chip", cron), " in ", zone),
    html("ol.upcoming", { "aria-label": "Next firings" }, firings),
  ];
}
