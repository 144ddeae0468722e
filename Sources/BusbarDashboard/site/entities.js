// The entities of a plugin: filtered, sorted and counted.

import { address, amended, here } from "./address.js";
import { Fault, read } from "./api.js";
import { html } from "./dom.js";
import { entity } from "./entity.js";
import { filter, setQuery } from "./filters.js";
import { count, counted } from "./format.js";
import { inline, print } from "./json.js";
import { linkBadge } from "./links.js";
import { isLinked, monitor } from "./monitor.js";
import { leaves, narrowed, parseFilter } from "./query.js";
import { card, code, empty, entityLink, failure, field, muted, pager, table } from "./widgets.js";

const [ENTITIES_A_PAGE, FIELDS_SHOWN, GROUPS_SHOWN] = [50, 8, 50];
/** A search that looked at more entities than this is repeated only when the user asks. */
const CHEAP_SEARCH = 10_000;

export const entities = ([plugin, key], refresh) =>
  key === undefined ? browser(plugin, refresh) : entity(plugin, key, refresh);

function browser(plugin, refresh) {
  let last;
  const progress = html("span.muted", { role: "status" });
  const onsubmit = (event) => {
    event.preventDefault();
    setQuery(Object.fromEntries(new FormData(event.target)));
    last = undefined;
    refresh();
  };
  const form = html(
    "form.query",
    { role: "search", onsubmit },
    field("Filter, such as status=open total>=10", { name: "where", value: here().query.where }),
    field("Count by a field", { name: "by", value: here().query.by }),
    html("button", "Search"),
    progress,
  );
  return {
    title: "Entities",
    summary: "A plugin's entities as they are now. A column's heading sorts by it.",
    controls: filter("prefix", "Keys that begin with…", refresh),
    filters: form,
    everyMs: 2000,
    async load() {
      const names = (await read("describe")).plugins.map(({ name }) => name);
      if (names.length === 0) return card(null, empty("No plugins", "The configuration turns them all off."));
      plugin ??= busiest(names);
      if (last?.hash !== location.hash || !last.isCostly) {
        if (last?.hash !== location.hash) progress.textContent = "Searching…";
        last = {
          hash: location.hash,
          ...(await search(plugin, here().query).finally(() => progress.replaceChildren())),
        };
      }
      const tabs = names.map((name) =>
        html("a", { href: address(["entities", name]), "aria-current": name === plugin && "true" }, name),
      );
      return [
        html("nav.tabs", { "aria-label": "Plugins" }, tabs),
        last.hash === location.hash && results(plugin, last),
      ];
    },
  };
}

function busiest(plugins) {
  const done = (plugin) => monitor.stats.outcomes[plugin]?.ok ?? 0;
  return plugins.reduce((best, plugin) => (done(plugin) > done(best) ? plugin : best));
}

/** `{page, totals?, isCostly}`, or `{error, isCostly}` for a query that is malformed or too large. */
async function search(plugin, { prefix, where: text, sort, descending, by, after }) {
  try {
    const where = parseFilter(text);
    const paging = { plugin, prefix, after, limit: ENTITIES_A_PAGE };
    const [page, totals] = await Promise.all([
      where || sort || descending
        ? read("find", { ...paging, where, order: sort, descending: Boolean(descending) })
        : read("list", paging),
      (where || by) && read("count", { plugin, prefix, where, by }),
    ]);
    return { page, totals, isCostly: Math.max(page.examined ?? 0, totals?.examined ?? 0) > CHEAP_SEARCH };
  } catch (error) {
    if (error instanceof Fault && ["bad_data", "too_large"].includes(error.code)) return { error, isCostly: true };
    throw error;
  }
}

function results(plugin, { page, totals, error, isCostly }) {
  if (error) {
    const reset = html("p", html("a", { href: address(["entities", plugin]) }, "Show all entities"));
    return card("This search cannot be made", html("div.padded.stack", failure(error), reset));
  }
  const { entities, next } = page;
  const { prefix, where } = here().query;
  const hint = where
    ? "None matches the filter."
    : prefix
      ? ["No key of ", code(plugin), " begins with ", code(prefix), "."]
      : "A command creates one.";
  const none = next ? empty("Only deleted entities here", "The next page goes on.") : empty("No entities", hint);
  const title = totals && `${count(totals.count)} ${totals.count === 1 ? "entity" : "entities"}`;
  return [
    totals?.groups?.length > 0 && groupsCard(totals),
    card(title, entities.length > 0 ? entityTable(plugin, entities) : none, cost(page)),
    isCostly && html("p.muted", "This search is large, so it does not refresh by itself. Search runs it again."),
    pager("after", next),
  ];
}

function cost({ examined, index }) {
  return (
    examined !== undefined &&
    muted(`${count(examined)} examined, `, index ? ["by the index ", code(index)] : "with no index")
  );
}

function groupsCard(totals) {
  const { where, by } = here().query;
  const { groups } = totals;
  const rows = groups.slice(0, GROUPS_SHOWN).map(({ value, count: size }) => {
    // No one condition takes in both `null` and a missing value, as this group does.
    const href = value !== null && amended({ where: narrowed(where, by, value), after: undefined });
    const share = html("progress", { max: totals.count, value: size, "aria-label": "Share" });
    const cells = [href ? html("a", { href }, inline(value, 100)) : muted("null or missing"), count(size), share];
    return { key: print(value), cells };
  });
  const more = groups.length - rows.length;
  if (more > 0) rows.push({ key: "more", note: `And ${counted(more, "smaller group")}.` });
  const columns = { Value: "name.fifth", Entities: "number.tight", Share: "" };
  const section = card(["Counted by ", code(by)], table(columns, rows), cost(totals));
  section.dataset.key = "groups";
  return section;
}

/** A column for each of the commonest fields, and one with the whole state if those leave anything out. */
function entityTable(plugin, entities) {
  const fields = entities.map(({ state }) => new Map(leaves(state)));
  const uses = Map.groupBy(
    fields.flatMap((own) => [...own.keys()]),
    (path) => path,
  );
  const { sort } = here().query;
  const paths = [...uses.keys()].filter(Boolean);
  const commonest = paths
    .toSorted((one, other) => uses.get(other).length - uses.get(one).length)
    .slice(0, FIELDS_SHOWN);
  const shown = [...new Set([...paths.filter((path) => commonest.includes(path)), sort])].filter(Boolean);
  const hasRest = [...uses.keys()].some((path) => !shown.includes(path));
  const areCopies = isLinked(plugin);

  const columns = [
    ["Key", "name", sorter("Key", undefined)],
    ...(areCopies ? [["Link", "tight"]] : []),
    ["Version", "number.tight"],
    ...shown.map((path) => [path, "field", sorter(code(path), path)]),
    ...(hasRest ? [["State", "rest"]] : []),
  ];
  const rows = entities.map(({ key, version, state }, index) => {
    const values = shown.map((path) => fields[index].has(path) && inline(fields[index].get(path), 40));
    const link = areCopies ? [linkBadge(plugin, key)] : [];
    return { key, cells: [entityLink(plugin, key), ...link, muted(String(version)), ...values, inline(state, 200)] };
  });
  return table(columns, rows);
}

/** A heading that sorts by a path, or by key without one. A second click turns the order round. */
function sorter(label, path) {
  const { sort, descending } = here().query;
  const order = sort === path && (descending ? "descending" : "ascending");
  const href = amended({ sort: path, descending: order === "ascending" && "1", after: undefined });
  return { order, content: html("a", { href }, label) };
}
