// The line above the grid: what is selected, what is drawn, and the download.

import { byId, count, element, fill, number } from "./dom.js";
import { go, state } from "./state.js";

const NEAREST = [20, 100, 1000, 10000];
export const FORGET_LIKE = "Stop finding similar rows";

export function showToolbar(selection, look) {
  const { rows, total, version, diff, query } = selection;
  const whole = [
    rows !== total && !diff && ` of ${number(total)}`,
    version !== null && ` in version ${version}`,
    diff?.notes.length > 0 && `. Since then: ${diff.notes.join(", ")}`,
  ];
  fill(byId("status"), element("strong", {}, count(rows, "row")), whole);
  fill(byId("mode"), diff && changes(diff), selection.ranked && nearest());
  fill(byId("switches"), switches(selection.columns, look));
  Object.assign(byId("download"), { href: `api/download?${query}`, hidden: !rows });
  byId("empty").hidden = rows > 0;
}

function changes(diff) {
  const buttons = Object.entries(diff.rows).map(([change, rows]) => {
    const onclick = () => go({ change });
    const attributes = { "aria-pressed": `${change === diff.change}`, "data-key": change, onclick };
    return element(`button.${change}`, attributes, `${number(rows)} ${change}`);
  });
  return element("div.tabs", { role: "group", "aria-label": "Kind of change" }, buttons);
}

function nearest() {
  const k = Number(state().get("k") ?? 100);
  return element("div.nearest", {},
    picker("How many nearest rows", [...new Set([...NEAREST, k])], k, (k) => go({ k })),
    `nearest to #${state().get("like")} by ${state().get("by")}`,
    element("button", { "aria-label": FORGET_LIKE, onclick: forgetLike }, "×"),
  );
}

export const forgetLike = () => go({ like: null, by: null, k: null });

// A choice of picture if there are several, and a check box for each mask and boxes.
export function switches(columns, look) {
  if (!look.picture) return [];
  const { name, kind } = look.picture;
  const pictures = columns.filter((c) => c.picture && (c.kind !== "Mask" || kind === "Mask"));
  const overlays = columns.filter((c) => c.overlay && c !== look.picture && kind !== "Video");
  const names = pictures.map((column) => column.name);
  return [
    names.length > 1 && picker("Picture", names, name, (picture) => go({ picture })),
    overlays.map((column) => toggle(column.name, look.overlays.includes(column))),
  ];
}

function toggle(name, isOn) {
  const others = state().getAll("hide").filter((other) => other !== name);
  const onchange = () => go({ hide: isOn ? [...others, name] : others });
  const attributes = { type: "checkbox", "data-key": name, checked: isOn && "", onchange };
  return element("label", {}, element("input", attributes), name);
}

function picker(label, values, chosen, choose) {
  const option = (value) => element("option", { value, selected: value === chosen && "" }, value);
  const onchange = ({ target }) => choose(target.value);
  const attributes = { "aria-label": label, "data-key": `_${label}`, onchange };
  return element("select", attributes, values.map(option));
}
