// Controls that keep their value in the URL's query. Each calls `onChange` once the URL has the new value.

import { amended, here } from "./address.js";
import { html } from "./dom.js";
import { localTime } from "./format.js";
import { monitor } from "./monitor.js";
import { field, muted } from "./widgets.js";

/** Any change goes back to the first page. */
export function setQuery(changes) {
  history.replaceState(null, "", amended({ ...changes, after: undefined }));
}

/** A field that takes effect with each letter. */
export function filter(name, label, onChange) {
  const oninput = ({ target }) => {
    setQuery({ [name]: target.value });
    onChange();
  };
  return field(label, { name, value: here().query[name], oninput });
}

/** One of `options`, which are `[value, text]`. */
export function choice(name, label, options, onChange, chosen = here().query[name]) {
  const onchange = ({ target }) => {
    setQuery({ [name]: target.value });
    onChange();
  };
  return html(
    "select",
    { name, "aria-label": label, onchange },
    options.map(([value, text]) => html("option", { "data-key": value, value, selected: value === chosen }, text)),
  );
}

/** A local time, which the URL has in UTC so that it means the same to whoever is sent it. */
export function timeField(name, label, onChange) {
  const onchange = ({ target }) => {
    setQuery({ [name]: target.value && new Date(target.value).toJSON() });
    onChange();
  };
  const given = Date.parse(here().query[name]);
  const value = !Number.isNaN(given) && localTime(given).slice(0, 19);
  return html("label", muted(label), " ", html("input", { type: "datetime-local", step: 1, name, value, onchange }));
}

export const pluginNames = () => Object.keys(monitor.stats.outcomes).filter(Boolean).sort();

/** The plugins that are ticked. None stands for all. */
export const chosenPlugins = () => here().query.plugins?.split(",").filter(Boolean) ?? [];

export function pluginChoice(onChange) {
  const onchange = ({ currentTarget }) => {
    const ticked = [...currentTarget.querySelectorAll(":checked")].map(({ value }) => value);
    setQuery({ plugins: ticked.join(",") });
    onChange();
  };
  const chosen = chosenPlugins();
  const boxes = [...new Set([...pluginNames(), ...chosen])].map((name) =>
    html("label", html("input", { type: "checkbox", value: name, checked: chosen.includes(name) }), name),
  );
  return html("div.toggles", { role: "group", "aria-label": "Plugins", onchange }, boxes);
}
