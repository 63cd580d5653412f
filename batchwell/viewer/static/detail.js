// The panel that shows all of one row.

import { ask, latestOnly } from "./api.js";
import { shown, value } from "./card.js";
import { byId, element, fill, number, stopLoading } from "./dom.js";
import { reveal } from "./grid.js";
import { picture } from "./picture.js";
import { player } from "./player.js";
import { go } from "./state.js";

const SIDE = 1400;

const dialog = byId("detail");
const latest = latestOnly();
let neighbours = {};

// Shows the row with that id, or with null closes the panel.
export async function showDetail(selection, look, id) {
  const signal = latest();
  if (id === null) {
    stopLoading(dialog);
    return dialog.close();
  }
  const query = `${selection.query}&id=${encodeURIComponent(id)}`;
  const row = await ask("row", query, signal).catch((error) => ({ error: error.message }));
  if (signal.aborted) return;
  stopLoading(dialog);
  neighbours = { before: row.before ?? null, after: row.after ?? null };
  for (const [name, near] of Object.entries(neighbours)) byId(name).ariaDisabled = near === null;
  byId("detail-title").textContent = `Row #${id}`;
  if (row.error) {
    for (const part of ["position", "similar", "stage"]) fill(byId(part));
    fill(byId("fields"), element("p.fault", { role: "alert" }, row.error));
  } else {
    const distance = row.distance ? `, at distance ${row.distance}` : "";
    fill(byId("position"), `${number(row.position + 1)} of ${number(selection.rows)}${distance}`);
    fill(byId("similar"), similar(row, selection.columns));
    fill(byId("stage"), stage(row, selection.columns, look));
    fill(byId("fields"), selection.columns.map((column) => field(row, column)));
    reveal(row.position);
  }
  if (!dialog.open) dialog.showModal();
}

function similar(row, columns) {
  const vectors = columns.filter((column) => column.kind === "Embedding" && row.cells[column.number]);
  return vectors.map(({ name }) => {
    const text = vectors.length > 1 ? `More like this, by ${name}` : "More like this";
    return element("button.primary", { "data-key": name, onclick: () => go({ like: row.id, by: name }) }, text);
  });
}

// Every picture and player. In a diff, one that changed or whose overlays did is also shown as it was.
function stage(row, columns, look) {
  const old = { cells: { ...row.cells, ...row.was } };
  const isShown = (column) => column === look.picture || ["Image", "Video", "Audio"].includes(column.kind);
  return columns.filter(isShown).flatMap((column) => {
    const overlays = column === look.picture ? look.overlays : [];
    if (![column, ...overlays].some(({ number }) => number in row.was)) {
      return figure(row, column, overlays, column.name);
    }
    return [figure(old, column, overlays, `${column.name}, before`), figure(row, column, overlays, `${column.name}, after`)];
  });
}

function figure(row, column, overlays, caption) {
  const cell = row.cells[column.number];
  const plays = cell?.query && ["Video", "Audio"].includes(column.kind);
  const body = plays ? player(cell, column) : picture(row, column, overlays, SIDE);
  return element("figure", {}, body, element("figcaption", {}, caption));
}

function field(row, column) {
  const cell = row.cells[column.number];
  const link = cell?.query && element("a", { href: `api/file?${cell.query}`, download: "" }, "Download");
  return [
    element("dt", {}, column.name, element("small", {}, column.kind)),
    element("dd", { "data-kind": column.kind }, shown(row, column), link, cell?.boxes && boxes(cell)),
  ];
}

function boxes({ boxes, count }) {
  const lines = boxes.map((box) => {
    const fields = Object.entries(box.fields).map(([name, text]) => `  ${name} ${text}`);
    return element("li", {}, value(box), element("span", {}, box.place.join(", "), fields));
  });
  const unlisted = count > boxes.length && element("li", {}, `and ${number(count - boxes.length)} more`);
  return element("ul.boxes", {}, lines, unlisted);
}

function step(name) {
  if (neighbours[name] !== null) go({ open: neighbours[name] }, { replace: true });
}

const close = () => go({ open: null });

byId("before").addEventListener("click", () => step("before"));
byId("after").addEventListener("click", () => step("after"));
byId("close").addEventListener("click", close);
dialog.addEventListener("cancel", close);
dialog.addEventListener("mousedown", ({ target }) => target === dialog && close());
dialog.addEventListener("keydown", ({ key, target, altKey, metaKey }) => {
  if (altKey || metaKey || target instanceof HTMLMediaElement) return; // There, arrows seek.
  if (key === "ArrowLeft") step("before");
  if (key === "ArrowRight") step("after");
});
