// How many of the selected rows have each class. A click on a bar filters by it, or undoes that.

import { ask, latestOnly } from "./api.js";
import { value } from "./card.js";
import { byId, element, fill, number } from "./dom.js";
import { go, state } from "./state.js";

const SHOWN_BARS = 12;

const aside = byId("charts");
const latest = latestOnly();

export async function showCharts(selection) {
  const signal = latest();
  aside.hidden = !selection.columns.some(({ kind }) => kind === "Label" || kind === "Boxes");
  aside.ariaBusy = true;
  const failed = (error) => [{ column: "Classes", error: error.message }];
  const charts = await ask("counts", selection.query, signal).catch(failed);
  if (signal.aborted) return;
  aside.ariaBusy = false;
  fill(aside, charts.map(chart));
}

function chart({ column, bars, unlisted, error }) {
  const heading = element("h2", {}, column);
  if (error) return element("section", {}, heading, element("p.fault", {}, error));
  const all = bars.map((one) => bar(one, bars[0].rows));
  const rest = all.splice(SHOWN_BARS);
  const beyond = unlisted > 0 && element("p.null", {}, `and ${number(unlisted)} rarer ones`);
  const summary = element("summary", {}, `${number(rest.length + unlisted)} more`);
  return element("section", { "aria-label": column },
    heading,
    all.length ? all : element("p.null", {}, "None"),
    rest.length > 0 && element("details", {}, summary, rest, beyond),
  );
}

function bar({ text, colour, rows, filter }, most) {
  const now = (state().get("filter") ?? "").trim();
  const tail = `) and ${filter}`;
  const isLast = now.startsWith("(") && now.endsWith(tail) && isWhole(now.slice(1, -tail.length));
  const isOn = now === filter || isLast;
  const without = isLast ? now.slice(1, -tail.length) : "";
  const attributes = {
    "--colour": colour,
    "--share": rows / most,
    "aria-pressed": String(isOn),
    "data-key": filter,
    title: filter,
    onclick: () => go({ filter: isOn ? without : now ? `(${now}${tail}` : filter }),
  };
  const name = element("span", {}, text ?? value(null));
  return element("button.count", attributes, name, " ", element("span", {}, number(rows)));
}

// Whether its brackets pair up. They do not in the middle of "(a) or (b) and c".
function isWhole(filter) {
  let depth = 0;
  const bare = filter.replace(/'(\\.|[^'\\])*'|"(\\.|[^"\\])*"|`[^`]*`/g, "");
  return [...bare].every((char) => (depth += (char === "(") - (char === ")")) >= 0);
}
