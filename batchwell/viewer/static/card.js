// One row of the grid: a card under its picture, or a line of a table if there are no pictures.

import { element } from "./dom.js";
import { picture } from "./picture.js";

const [ID_WIDTH, CELL_WIDTH] = [90, 130];
const MAX_LABELS = 3;

export function card(row, selection, look, width) {
  if (!look.picture) {
    const cells = tabled(selection, width).map((column) => element("span", {}, shown(row, column)));
    return [element("span.id", {}, row.id), cells, selection.ranked && element("span", {}, row.distance)];
  }
  const changed = selection.columns.filter((column) => column.number in row.was);
  const labels = selection.columns.filter((column) => column.kind === "Label").slice(0, MAX_LABELS);
  const others = selection.columns.filter((c) => c.brief && !c.picture && c.kind !== "Label");
  const rest = others.filter((column) => !column.overlay && column.kind !== "Embedding");
  const texts = [...rest.filter((column) => column.kind === "Text"), ...rest, ...others];
  const [main, minor] = labels.length ? [labels, texts[0]] : [texts.slice(0, 1), null];
  const footnote = changed.length ? changed.map((column) => column.name).join(", ") : null;
  return [
    picture(row, look.picture, look.overlays, width > 280 ? 360 : 240),
    element("p.labels", {}, (changed.length ? changed.slice(0, 1) : main).map((column) =>
      element("span", { title: column.name }, element("span.spoken", {}, `${column.name} `), shown(row, column)),
    )),
    element("p.minor", {},
      element("span.id", {}, `#${row.id}`),
      element("span", {}, footnote ?? (minor && value(row.cells[minor.number]))),
      row.distance && element("span.distance", { title: "Distance" }, row.distance),
    ),
  ];
}

export function headings(selection, width) {
  const names = tabled(selection, width).map((column) => element("span", {}, column.name));
  return [element("span.id", {}, "id"), names, selection.ranked && element("span", {}, "distance")];
}

// A cell, after its old value if that differs.
export function shown(row, column) {
  const now = value(row.cells[column.number]);
  if (!(column.number in row.was)) return now;
  const was = element("del", {}, element("span.spoken", {}, "was "), value(row.was[column.number]));
  return [was, element("span.arrow", {}, " → "), element("ins", {}, now)];
}

export function value(cell) {
  if (!cell) return element("i.null", {}, "null");
  if (cell.error) return element("span.fault", { title: cell.error }, cell.error);
  return cell.colour ? element("span.chip", { "--colour": cell.colour }, cell.text) : cell.text;
}

// The columns that fit a line. In a diff, those that changed are the last to be left out.
function tabled({ columns, ranked }, width) {
  const room = Math.max(Math.floor((width - ID_WIDTH) / CELL_WIDTH) - ranked, 1);
  const ranks = columns.filter((c) => c.brief || c.changed).sort((a, b) => b.changed - a.changed);
  return ranks.slice(0, room).sort((a, b) => a.number - b.number);
}
