// Draws the routes. Plugins stand in a row; arcs to the right pass above it, and arcs to the left below. Routes are
// often cycles, and this way no arrow ever crosses a plugin.

import { address } from "./address.js";
import { html, svg } from "./dom.js";

const [BOX_HEIGHT, GAP, LETTER_WIDTH, MARGIN] = [44, 56, 8.5, 24];

export const routeDrawing = (routes) => html("div.networks", networks(routes).map(drawing));

/** Splits the routes into groups that share no plugin, largest first. */
function networks(routes) {
  let groups = [];
  for (const route of routes) {
    const meets = (group) =>
      group.some(({ from, to }) => [from, to].some((end) => end === route.from || end === route.to));
    groups = [...groups.filter((group) => !meets(group)), [...groups.filter(meets).flat(), route]];
  }
  return groups.sort((one, other) => other.length - one.length);
}

function drawing(routes) {
  const names = arrange(routes);
  const boxWidth = Math.max(120, 32 + LETTER_WIDTH * Math.max(...names.map(({ length }) => length)));
  const centre = (index) => MARGIN + boxWidth / 2 + index * (boxWidth + GAP);

  const arcs = [...Map.groupBy(routes, ({ from, to }) => `${from} ${to}`).values()].map((parallel) => {
    const [from, to] = [names.indexOf(parallel[0].from), names.indexOf(parallel[0].to)];
    const span = Math.abs(to - from);
    // Longer arcs meet a box nearer its middle, so that they pass over the shorter ones.
    const inset = span === 0 ? -boxWidth / 8 : (Math.sign(to - from) * boxWidth) / (span + 2);
    const side = to < from ? 1 : -1;
    const triggers = parallel.map(({ on }) => on);
    return { start: centre(from) + inset, end: centre(to) - inset, side, rise: 24 + span * 28, triggers };
  });

  const reach = (side) => BOX_HEIGHT / 2 + MARGIN + Math.max(0, ...arcs.map((arc) => (arc.side === side) * arc.rise));
  const [width, height] = [centre(names.length - 1) + boxWidth / 2 + MARGIN, reach(-1) + reach(1)];
  const boxes = names.map((name, index) =>
    svg(
      "a",
      { href: address(["plugins", name]) },
      svg("rect", { x: centre(index) - boxWidth / 2, y: -BOX_HEIGHT / 2, width: boxWidth, height: BOX_HEIGHT, rx: 8 }),
      svg("text", { x: centre(index) }, name),
    ),
  );
  const description = routes
    .map(({ from, to, on }) => `${from} to ${to} ${on === "worker" ? "by" : "on"} a ${on}`)
    .join("; ");
  const frame = { width, height, viewBox: `0 ${-reach(-1)} ${width} ${height}` };
  return html(
    "div.scroller",
    svg("svg.routes", { ...frame, role: "group", "aria-label": description }, arcs.map(arrow), boxes),
  );
}

/** Puts the plugins with most routes in the middle, which keeps the arcs short. */
function arrange(routes) {
  const ends = Map.groupBy(
    routes.flatMap(({ from, to }) => [from, to]),
    (name) => name,
  );
  const busiestFirst = [...ends.keys()].sort((one, other) => ends.get(other).length - ends.get(one).length);
  const everyOther = (first) => busiestFirst.filter((_, index) => index % 2 === first);
  return [...everyOther(0).reverse(), ...everyOther(1)];
}

function arrow({ start, end, side, rise, triggers }) {
  const edge = (side * BOX_HEIGHT) / 2;
  const neck = edge + side * 9;
  const pull = edge + (side * rise * 4) / 3;
  return svg(
    `g.arrow.${triggers.every((on) => on === "refusal") ? "dashed" : ""}`,
    svg("path.shaft", { d: `M${start} ${edge}C${start} ${pull} ${end} ${pull} ${end} ${neck}` }),
    svg("path.head", { d: `M${end} ${edge + side}L${end - 4.5} ${neck + side}h9z` }),
    svg("text", { x: (start + end) / 2, y: edge + side * (rise + 11) }, triggers.join(", ")),
  );
}
