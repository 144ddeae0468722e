// Charts of the monitor's samples. The plot is stretched to its box, so the labels are HTML around it.

import { html, svg } from "./dom.js";
import { clock, duration, sum } from "./format.js";
import { monitor, recent, WINDOW_MS } from "./monitor.js";
import { card } from "./widgets.js";

export const [WIDTH, HEIGHT] = [1200, 200];
const COLOURS = 8;

export const colour = (index) => `series-${index % COLOURS}`;

/**
 * Each series is `{name, colour, measure}`, where `measure(samples)` is a number or `undefined`. They are drawn as
 * stacked bars, or else as lines. `least` is the lowest that the top of the scale goes.
 */
export function chart({ title, series, format, least, isStacked = false, whenEmpty }) {
  const { samples } = monitor;
  const columns = samples.map((sample) => series.map(({ measure }) => measure([sample])));
  const peaks = columns
    .map((values) => values.map((value) => value ?? 0))
    .flatMap((all) => (isStacked ? sum(all) : all));
  const top = roundUp(Math.max(least, ...peaks));
  const x = (time) => Math.max(0, WIDTH * (1 - (monitor.heardAt - time) / WINDOW_MS));
  const slots = samples.map(({ start, end }, index) => {
    const heights = columns[index].map((value) => (value === undefined ? undefined : (HEIGHT * value) / top));
    return { left: x(start), right: x(end), heights };
  });

  const tips = slots.map(({ left, right }, index) => {
    const lines = series.map(({ name }, position) => `${name}: ${format(columns[index][position])}`);
    const tip = svg("title", [clock(samples[index].end), ...lines].join("\n"));
    return svg("rect.tip", { "data-key": samples[index].end, x: left, width: right - left, height: HEIGHT }, tip);
  });
  const paths = series.map(({ colour }, index) =>
    svg(`path.${isStacked ? "bars" : "line"}.${colour}`, { d: (isStacked ? bars : line)(slots, index) }),
  );
  const legend = series.map(({ name, colour, measure }) =>
    html("li", html(`i.swatch.${colour}`), name, html("b", format(measure(recent())))),
  );
  return card(title, [
    frame({
      title,
      scale: [format(top), format(top / 2), "0"],
      times: [`${duration(WINDOW_MS)} ago`, `${duration(WINDOW_MS / 2)} ago`, "now"],
      content: [paths, svg("g", tips)],
    }),
    html("ul.legend", legend.length > 0 ? legend : html("li", whenEmpty)),
  ]);
}

/** A grid with three labels on each axis, around `content` that is drawn in `WIDTH` by `HEIGHT`. */
export function frame({ title, scale, times, content }) {
  const axis = (kind, labels) =>
    html(
      `div.${kind}`,
      { "aria-hidden": "true" },
      labels.map((text) => html("span", text)),
    );
  const plot = svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": title },
    svg("path.grid", { d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${WIDTH}`).join("") }),
    content,
  );
  return html("div.chart", axis("scale", scale), plot, axis("times", times));
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 1.2, 1.6, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value);
}

function bars(slots, index) {
  const bar = ({ left, right, heights }) => {
    const base = HEIGHT - sum(heights.slice(0, index));
    return `M${left} ${base}v${-heights[index]}H${Math.max(left, right - 2)}V${base}z`;
  };
  return slots
    .filter(({ heights }) => heights[index] > 0)
    .map(bar)
    .join("");
}

/** Breaks where there is no value or no sample. A point on its own is a stroke of no length, which shows as a dot. */
function line(slots, index) {
  const segment = ({ left, right, heights }, position) => {
    if (heights[index] === undefined) return "";
    const previous = slots[position - 1];
    const continues = previous?.right === left && previous.heights[index] !== undefined;
    return `${continues ? "L" : "M"}${(left + right) / 2} ${HEIGHT - heights[index]}${continues ? "" : "h0"}`;
  };
  return slots.map(segment).join("");
}
