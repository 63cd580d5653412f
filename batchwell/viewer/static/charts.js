// How many of the selected rows have each class. A click on a bar filters by it, or undoes that.

import { ask, latestOnly } from "./api.js";
import { value } from "./card.js";
import { byId, element, fill, number } from "./dom.js";
import { go, state } from "./state.js";

const SHOWN_BARS = 12;

const aside = byId("charts");
const latest = latestOnly();

// Counting scans the rows and would slow the first screen, so it waits for the promise `after`.
export async function showCharts(selection, after) {
  const signal = latest();
  const columns = selection.columns.filter(({ kind }) => kind === "Label" || kind === "Boxes");
  const sections = columns.map((column) => {
    const shown = [...aside.children].find((section) => section.ariaLabel === column.name);
    const waiting = [element("h2", {}, column.name), element("p.null", {}, "Counting…")];
    const section = shown ?? element("section", { "aria-label": column.name }, waiting);
    section.ariaBusy = true;
    return [section, column];
  });
  aside.hidden = !columns.length;
  fill(aside, sections.map(([section]) => section));
  await after;
  // Labels are the quicker.
  sections.sort(([, a], [, b]) => (a.kind === "Boxes") - (b.kind === "Boxes"));
  for (const [section, { name, number }] of sections) {
    const query = `${selection.query}&column=${number}`;
    const counts = await ask("counts", query, signal).catch(({ message }) => ({ error: message }));
    if (signal.aborted) return;
    section.ariaBusy = false;
    fill(section, element("h2", {}, name), chart(counts));
  }
}

function chart({ bars, unlisted, error }) {
  if (error) return element("p.fault", {}, error);
  const all = bars.map((one) => bar(one, bars[0].rows));
  const rest = all.splice(SHOWN_BARS);
  const beyond = unlisted > 0 && element("p.null", {}, `and ${number(unlisted)} rarer ones`);
  const summary = element("summary", {}, `${number(rest.length + unlisted)} more`);
  return [
    all.length ? all : element("p.null", {}, "None"),
    rest.length > 0 && element("details", {}, summary, rest, beyond),
  ];
}

function bar({ text, colour, rows, filter }, most) {
  const attributes = {
    "--colour": colour,
    "--share": rows / most,
    "aria-pressed": String(toggled(filter).isOn),
    "data-key": filter,
    title: filter,
    onclick: () => go({ filter: toggled(filter).next }),
  };
  const name = element("span", {}, text ?? value(null));
  return element("button.count", attributes, name, " ", element("span", {}, number(rows)));
}

// Whether the page's filter ends with `test`, and that filter without it, or else with it.
function toggled(test) {
  const now = (state().get("filter") ?? "").trim();
  const tail = `) and ${test}`;
  const rest = now.slice(1, -tail.length);
  if (now === test) return { isOn: true, next: "" };
  if (now === `(${rest}${tail}` && isWhole(rest)) return { isOn: true, next: rest };
  return { isOn: false, next: now ? `(${now}${tail}` : test };
}

// Whether its brackets pair up. They do not in the middle of "(a) or (b) and c".
function isWhole(filter) {
  let depth = 0;
  const bare = filter.replace(/'(\\.|[^'\\])*'|"(\\.|[^"\\])*"|`[^`]*`/g, "");
  return [...bare].every((char) => (depth += (char === "(") - (char === ")")) >= 0);
}
