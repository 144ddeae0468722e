// What comes in with nobody to answer: the state of each feed, and the inputs that were turned away.

import { Fault } from "./api.js";
import { html } from "./dom.js";
import { count, NOTHING, rate, relative } from "./format.js";
import { monitor, perSecond, recent } from "./monitor.js";
import { alarming, badge, card, code, empty, moment, muted, table } from "./widgets.js";

const HIDDEN = "This bus lists its clients, so HTTP shows data only with security.http_password_file.";

export function feeds() {
  return {
    title: "Feeds",
    summary: "The publishers that the daemon subscribes to. Counts run from when each was set up.",
    load() {
      const { subscriptions = {}, latest_rejections: latest } = monitor.stats;
      const rows = Object.entries(subscriptions).map(feedRow);
      if (rows.length === 0) {
        return card(null, empty("No feeds", code("busbar sniff ENDPOINT"), " writes the table that reads one."));
      }
      const columns = { Feed: "name", Status: "" };
      for (const heading of ["A second", "Messages", "Rejected", "Missed", "Superseded"]) columns[heading] = "number";
      const theirs = latest?.filter(({ source }) => Object.hasOwn(subscriptions, source));
      return [
        card(null, table({ ...columns, "Last message": "number.due" }, rows)),
        !theirs && card(null, empty("Rejections are hidden", HIDDEN)),
        theirs?.length > 0 && card("Latest rejections", rejectionTable(theirs)),
      ];
    },
  };
}

function feedRow([name, { connected, messages, rejected, missed, superseded, last_message_ms }]) {
  const cells = [
    code(name),
    connected ? badge("connected", "good") : badge("disconnected", "bad"),
    rate(perSecond(recent(), "messages", name)),
    count(messages),
    alarming(rejected, "warn"),
    alarming(missed, "bad"),
    superseded === undefined ? muted(NOTHING) : count(superseded),
    last_message_ms === null ? muted("never") : relative(Date.now() - last_message_ms),
  ];
  return { key: name, cells };
}

export function rejected() {
  return {
    title: "Rejected inputs",
    summary: "Messages that could not be run and had nobody to be told, such as those on a push or subscribe socket.",
    load() {
      const { latest_rejections: latest, rejected_inputs: total } = monitor.stats;
      if (!latest) throw new Fault({ code: "forbidden", message: HIDDEN });
      if (latest.length === 0) return card(null, empty("Nothing was rejected", "The count starts with the daemon."));
      const title = `${count(total)} since the start`;
      return card(title, rejectionTable(latest), total > latest.length && muted(`the latest ${latest.length}`));
    },
  };
}

function rejectionTable(rejections) {
  const evidence = (label, text) => text && html("p.evidence", muted(label), code(text));
  const rows = rejections.map(({ time, source, reason, topic, sample }) => ({
    cells: [moment(time), code(source), [reason, evidence("Topic", topic), evidence("Sample", sample)]],
  }));
  return table({ Time: "tight", Source: "name.tight", Reason: "" }, rows);
}
