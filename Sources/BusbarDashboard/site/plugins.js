// What the bus serves: the plugins, the routes between them, and each command's arguments.

import { address } from "./address.js";
import { Fault, read } from "./api.js";
import { html } from "./dom.js";
import { counted } from "./format.js";
import { block, isObject, print } from "./json.js";
import { routeDrawing } from "./routes.js";
import { badge, card, code, empty, muted, table } from "./widgets.js";

export const plugins = ([name]) => (name === undefined ? allPlugins() : onePlugin(name));

const server = ({ served_by }) => (served_by === "swift" ? badge("Swift") : badge(served_by, "info"));

const WHY_NO_COMMANDS = {
  swift: "Only follow-ups reach it.",
  workers: "Its workers have announced none.",
  links: "Its home has described none.",
};

function allPlugins() {
  return {
    title: "Plugins",
    summary: "What this bus serves. A route is a way by which one plugin sends follow-ups to another.",
    everyMs: 5000,
    async load() {
      const { plugins, routes, version, protocol } = await read("describe");
      const rows = plugins.map((plugin) => {
        const link = html("a.key", { href: address(["plugins", plugin.name]) }, plugin.name);
        const commands = html(
          "span.chips",
          plugin.commands.map(({ name }) => html("code.chip", name)),
        );
        return { key: plugin.name, cells: [link, server(plugin), commands] };
      });
      const noRoutes = empty(
        "No routes",
        "A coordinator declares them. A worker's appear once it has sent a follow-up.",
      );
      return [
        card("Routes", routes.length > 0 ? routeDrawing(routes) : noRoutes),
        card(
          counted(plugins.length, "plugin"),
          table({ Plugin: "tight", "Served by": "tight", Commands: "" }, rows),
          muted(`Busbar ${version}, protocol ${protocol}`),
        ),
      ];
    },
  };
}

function onePlugin(name) {
  return {
    title: name,
    trail: [["Plugins", address(["plugins"])]],
    summary: "The commands that clients may send, with their arguments.",
    controls: [
      html("a.button", { href: address(["entities", name]) }, "Entities"),
      html("a.button", { href: address(["changes"], { topic: `${name}/` }) }, "Changes"),
    ],
    everyMs: 5000,
    async load() {
      const { plugins, routes } = await read("describe");
      const plugin = plugins.find((candidate) => candidate.name === name);
      if (!plugin) throw new Fault({ code: "not_found", message: `There is no plugin ${JSON.stringify(name)}.` });
      const own = routes.filter(({ from, to }) => from === name || to === name);
      const homes = html(
        "p.concern.plain",
        html("span", "Its entities are copies from other buses, where these commands run."),
        html("a", { href: address(["links"]) }, "See links"),
      );
      return [
        plugin.served_by === "links" && homes,
        plugin.commands.map((command) => commandCard(name, command)),
        plugin.commands.length === 0 && card(null, empty("No commands", WHY_NO_COMMANDS[plugin.served_by])),
        own.length > 0 && card("Routes", routeDrawing(own)),
      ];
    },
  };
}

function commandCard(plugin, { name, summary, schema, secret }) {
  const rows = [...argumentRows(schema)];
  const none = schema.additionalProperties === false ? "It takes no arguments." : "Its arguments are not described.";
  return card(
    code(`${plugin}.${name}`),
    [
      summary !== "" && html("p.padded", summary),
      rows.length > 0
        ? table({ Argument: "fifth", Type: "fifth", Needed: "fifth", Notes: "" }, rows)
        : html("p.padded.muted", none),
      html("details.padded", html("summary", "JSON Schema"), block(schema)),
    ],
    secret && badge("secret: its data is not stored", "warn"),
  );
}

/** A row for each argument, at any depth. A worker may announce any object as a schema, so nothing is assumed. */
function* argumentRows(schema, prefix = "") {
  if (!isObject(schema?.properties)) return;
  for (const [name, argument] of Object.entries(schema.properties)) {
    const { type, items, properties, required, additionalProperties, description, ...rules } = isObject(argument)
      ? argument
      : {};
    const isRequired = Array.isArray(schema.required) && schema.required.includes(name);
    const notes = [
      typeof description === "string" && description,
      Object.entries(rules).map(([rule, value]) => html("code.chip", `${rule} ${print(value)}`)),
    ];
    const needed = isRequired ? "required" : muted("optional");
    yield { cells: [code([muted(prefix), name]), typeName(argument), needed, html("span.chips", notes)] };
    yield* argumentRows(argument, `${prefix}${name}.`);
    yield* argumentRows(items, `${prefix}${name}[].`);
  }
}

function typeName(schema) {
  const types = [schema?.type].flat().filter((type) => typeof type === "string");
  const named = types.map((type) => (type === "array" && schema.items ? `array of ${typeName(schema.items)}` : type));
  return named.join(" or ") || (schema?.enum ? "choice" : "any JSON");
}
