// The line above the grid: what is selected, what is drawn, and the download.

import { byId, count, element, fill, number } from "./dom.js";
import { go, state } from "./state.js";

const NEAREST = [20, 100, 1000, 10000];

export function showToolbar(selection, look) {
  const { rows, total, version, diff, query } = selection;
  const whole = [
    rows !== total && !diff && ` of ${number(total)}`,
    version !== null && ` in version ${version}`,
    diff?.notes.length > 0 && `. Since then: ${diff.notes.join(", ")}`,
  ];
  fill(byId("status"), element("strong", {}, count(rows, "row")), whole);
  fill(byId("mode"), diff && changes(diff), selection.ranked && nearest());
  fill(byId("switches"), look.picture && switches(selection.columns, look));
  Object.assign(byId("download"), { href: `api/download?${query}`, hidden: !rows });
  byId("empty").hidden = rows > 0;
}

function changes(diff) {
  const buttons = Object.entries(diff.rows).map(([change, rows]) => {
    const pressed = String(change === diff.change);
    const attributes = { "aria-pressed": pressed, "data-key": change, onclick: () => go({ change }) };
    return element(`button.${change}`, attributes, `${number(rows)} ${change}`);
  });
  return element("div.tabs", { role: "group", "aria-label": "Kind of change" }, buttons);
}

function nearest() {
  const k = Number(state().get("k") ?? 100);
  const options = [...new Set([...NEAREST, k])].map((value) =>
    element("option", { value, selected: value === k && "" }, number(value)),
  );
  const onchange = ({ target }) => go({ k: target.value });
  return element("div.nearest", {},
    element("select", { "aria-label": "How many nearest rows", "data-key": "k", onchange }, options),
    `nearest to #${state().get("like")} by ${state().get("by")}`,
    element("button", { "aria-label": "Stop finding similar rows", onclick: forgetLike }, "×"),
  );
}

export const forgetLike = () => go({ like: null, by: null, k: null });

function switches(columns, look) {
  const pictures = columns.filter((column) => column.picture && (column.kind !== "Mask" || look.picture.kind === "Mask"));
  const options = pictures.map(({ name }) => element("option", { value: name, selected: name === look.picture.name && "" }, name));
  const choose = ({ target }) => go({ picture: target.value });
  const overlays = columns.filter((column) => column.overlay && column !== look.picture);
  return [
    pictures.length > 1 && element("select", { "aria-label": "Picture", "data-key": "_picture", onchange: choose }, options),
    look.picture.kind !== "Video" && overlays.map((column) => {
      const others = state().getAll("hide").filter((name) => name !== column.name);
      const onchange = ({ target }) => go({ hide: target.checked ? others : [...others, column.name] });
      const checked = look.overlays.includes(column) && "";
      return element("label", {}, element("input", { type: "checkbox", "data-key": column.name, checked, onchange }), column.name);
    }),
  ];
}
