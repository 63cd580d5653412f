// One row of the grid: a card under its picture, or a line of a table if there are no pictures.

import { element } from "./dom.js";
import { picture } from "./picture.js";

const [ID_WIDTH, CELL_WIDTH] = [90, 130];
const MAX_LABELS = 3;

export function card(row, selection, look, width) {
  if (!look.picture) return line(row, selection, width);
  const changed = selection.columns.filter((column) => column.number in row.was);
  const labels = labelsOf(selection);
  const [first, second] = notesOf(selection);
  const main = changed.length ? [changed[0]] : labels.length ? labels : first ? [first] : [];
  const minor = labels.length ? first : second;
  const more = changed.slice(1).map(({ name }) => name).join(", ");
  const naming = isNamed(selection) ? "small" : "small.spoken";
  const named = (column) =>
    element("span", {}, element(naming, {}, `${column.name} `), shown(row, column));
  return [
    picture(row, look.picture, look.overlays, width > 280 ? 360 : 240),
    element("p.labels", {}, main.map(named)),
    element("p.minor", {},
      element("span.id", {}, `#${row.id}`),
      element("span", {}, more ? `also ${more}` : minor && value(row.cells[minor.number])),
      row.distance && element("span.distance", { title: "Distance" }, row.distance),
    ),
  ];
}

export const captionHeight = (selection) => (isNamed(selection) ? 76 : 60);

const labelsOf = ({ columns }) => columns.filter((c) => c.kind === "Label").slice(0, MAX_LABELS);

// Whether a card has to say which column a value is of.
const isNamed = (selection) =>
  labelsOf(selection).length > 1 || selection.diff?.change === "changed";

// The other columns worth a line under a picture, text first.
function notesOf({ columns }) {
  const rank = ({ kind }) => (kind === "Text" ? 0 : kind === "Boxes" ? 2 : 1);
  const isNote = (c) => c.brief && !c.picture && !["Label", "Embedding"].includes(c.kind);
  return columns.filter(isNote).sort((a, b) => rank(a) - rank(b));
}

function line(row, selection, width) {
  const cell = (column) =>
    element("span", {}, element("span.spoken", {}, `${column.name} `), shown(row, column));
  const distance = selection.ranked && element("span", {}, row.distance);
  return [element("span.id", {}, `#${row.id}`), tabled(selection, width).map(cell), distance];
}

export function headings(selection, width) {
  const names = tabled(selection, width).map((column) => element("span", {}, column.name));
  const unshown = selection.columns.length - names.length;
  return [
    element("span.id", {}, "id"),
    names,
    selection.ranked && element("span", {}, "distance"),
    unshown > 0 && element("small", { title: "Open a row for all its columns" }, `+${unshown}`),
  ];
}

// A cell, after its old value if that differs. Two files or long values may have the same summary.
export function shown(row, { number }) {
  const [was, now] = [row.was[number], row.cells[number]];
  if (was === undefined) return value(now);
  if (was?.text && was.text === now?.text) return [element("ins", {}, "changed: "), value(now)];
  const old = element("del", {}, element("span.spoken", {}, "was "), value(was));
  return [old, element("span.arrow", {}, " → "), element("ins", {}, value(now))];
}

export function value(cell) {
  if (!cell) return element("i.null", {}, "null");
  if (cell.error) return element("span.fault", { title: cell.error }, cell.error);
  return cell.colour ? element("span.chip", { "--colour": cell.colour }, cell.text) : cell.text;
}

// The columns that fit a line. In a diff, those that changed are the last to be left out.
function tabled({ columns, ranked }, width) {
  const room = Math.max(Math.floor((width - ID_WIDTH) / CELL_WIDTH) - ranked, 1);
  const ranks = columns.filter((c) => c.brief).sort((a, b) => b.changed - a.changed);
  return ranks.slice(0, room).sort((a, b) => a.number - b.number);
}
