// A number in an entity's state over time, from its latest changes.

import { here } from "./address.js";
import { read } from "./api.js";
import { frame, HEIGHT, WIDTH } from "./chart.js";
import { html, svg } from "./dom.js";
import { choice } from "./filters.js";
import { clock, counted } from "./format.js";
import { isNumber } from "./json.js";
import { leaves } from "./query.js";
import { card, empty } from "./widgets.js";

const [CHANGES_PLOTTED, CHANGES_A_POLL, PATHS_OFFERED] = [1000, 20, 1000];
const exact = new Intl.NumberFormat("en", { maximumSignificantDigits: 15 });
/** What a state that is itself a number is listed as. A lone backslash is no path. */
const WHOLE_STATE = "\\";

/** The numbers in an entity's latest changes. After the first read it asks only for what is new. */
export class Readings {
  /** Oldest first, as `{seq, time, numbers}`. `numbers` maps paths to values. */
  points = [];
  #until;

  constructor(plugin, key) {
    Object.assign(this, { plugin, key });
  }

  async poll(until) {
    const known = until === this.#until && this.points.at(-1)?.seq;
    const latest = known ? await this.#read(until, CHANGES_A_POLL) : [];
    const fresh = latest.filter(({ seq }) => seq > known);
    // An erasure takes the earlier numbers too.
    const joins = latest.some(({ seq }) => seq === known) && !fresh.some(({ erased }) => erased);
    const points = joins ? [...this.points, ...fresh] : await this.#read(until, CHANGES_PLOTTED);
    this.points = points.slice(-CHANGES_PLOTTED);
    this.#until = until;
  }

  async #read(until, limit) {
    const { changes } = await read("history", { plugin: this.plugin, key: this.key, until, limit });
    return changes.reverse().map(({ seq, time, state, erased }) => {
      const numbers = [...leaves(state, { intoArrays: true })].filter(
        ([, value]) => isNumber(value) && Number.isFinite(Number(value)),
      );
      return { seq, time, erased, numbers: new Map(numbers.map(([path = WHOLE_STATE, value]) => [path, value])) };
    });
  }
}

export function plotCard({ points: all }, refresh) {
  const paths = new Set(all.toReversed().flatMap(({ numbers }) => [...numbers.keys()]));
  const offered = [...paths].slice(0, PATHS_OFFERED);
  const asked = here().query.plot;
  const varies = (path) =>
    new Set(
      all
        .map(({ numbers }) => numbers.get(path))
        .filter(isNumber)
        .map(Number),
    ).size > 1;
  const path = asked ?? offered.find(varies);
  if (!path) return undefined;
  const label = (each) => (each === WHOLE_STATE ? "state" : each);

  const options = [...new Set([...offered, path])].map((each) => [each, label(each)]);
  const points = all.map(({ time, numbers }) => ({ time, value: numbers.get(path) }));
  const content = paths.has(path)
    ? plot(label(path), points.slice(points.findIndex(({ value }) => value !== undefined)))
    : empty("Nothing to plot", "None of its latest changes has a number there.");
  const section = card("Over time", content, choice("plot", "The number to plot", options, refresh, path));
  section.dataset.key = "plot";
  return section;
}

function plot(name, points) {
  const values = points.map(({ value }) => value).filter(isNumber);
  const sorted = values.toSorted((one, other) => one - other);
  const [bottom, top] = scale(Number(sorted[0]), Number(sorted.at(-1)));
  // A clock that was set back must not turn the line back.
  let latest = Number.NEGATIVE_INFINITY;
  const times = points.map(({ time }) => (latest = Math.max(latest, Date.parse(time))));
  const span = latest - times[0];
  const lefts = times.map((time, index) => WIDTH * (span > 0 ? (time - times[0]) / span : index / times.length));

  // A value holds until the next change, so the line goes in steps. It breaks where the state has no such number.
  const steps = points.map(({ value }, index) => {
    if (value === undefined) return "";
    const y = HEIGHT * ((top - value) / (top - bottom));
    const start = points[index - 1]?.value === undefined ? `M${lefts[index]} ${y}` : `V${y}`;
    return `${start}H${lefts[index + 1] ?? WIDTH}`;
  });
  const tips = points.map(({ time, value }, index) => {
    const place = { x: lefts[index], width: (lefts[index + 1] ?? WIDTH) - lefts[index], height: HEIGHT };
    return value !== undefined && svg("rect.tip", place, svg("title", `${clock(time, { precise: true })}\n${value}`));
  });
  const figure = (label, value) => html("li", label, html("b", String(value)));
  return [
    frame({
      title: `${name} over time`,
      scale: [top, top / 2 + bottom / 2, bottom].map(exact.format),
      times: [0, span / 2, span].map((offset) => clock(times[0] + offset, { precise: span < 10_000 })),
      content: [svg("path.line.series-0", { d: steps.join("") }), svg("g", tips)],
    }),
    html(
      "ul.legend",
      figure("Last", values.at(-1)),
      figure("Lowest", sorted[0]),
      figure("Highest", sorted.at(-1)),
      html("li", `in ${counted(values.length, "change")}`),
    ),
  ];
}

/** Round bounds that take in both values, and are never equal. */
function scale(lowest, highest) {
  const magnitude = Math.max(Math.abs(lowest), Math.abs(highest));
  const range = Math.max(highest - lowest || magnitude || 1, magnitude * 1e-12);
  const step = 10 ** Math.floor(Math.log10(range / 2));
  const bounds = [Math.floor(lowest / step) * step, Math.ceil(highest / step) * step];
  return bounds[0] < bounds[1] ? bounds : [bounds[0] - step, bounds[1] + step];
}
