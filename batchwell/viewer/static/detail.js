// The panel that shows all of one row.

import { ask, latestOnly } from "./api.js";
import { shown, value } from "./card.js";
import { byId, element, fill, number, stopLoading } from "./dom.js";
import { reveal } from "./grid.js";
import { picture } from "./picture.js";
import { player } from "./player.js";
import { go } from "./state.js";
import { switches } from "./toolbar.js";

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
    for (const part of ["position", "overlays", "similar", "stage"]) fill(byId(part));
    fill(byId("fields"), element("p.fault", { role: "alert" }, row.error));
  } else {
    const distance = row.distance ? `, at distance ${row.distance}` : "";
    fill(byId("position"), `${number(row.position + 1)} of ${number(selection.rows)}${distance}`);
    fill(byId("overlays"), switches(selection.columns, look));
    fill(byId("similar"), similar(row, selection.columns));
    fill(byId("stage"), stage(row, selection.columns, look));
    fill(byId("fields"), selection.columns.map((column) => field(row, column)));
    reveal(row.position);
  }
  if (!dialog.open) dialog.showModal();
}

function similar(row, columns) {
  const vectors = columns.filter(({ kind, number }) => kind === "Embedding" && row.cells[number]);
  return vectors.map(({ name }) => {
    const text = vectors.length > 1 ? `More like this, by ${name}` : "More like this";
    const onclick = () => go({ like: row.id, by: name });
    return element("button.primary", { "data-key": name, onclick }, text);
  });
}

// Every picture and player. One that a diff changed, or whose overlays it did, is there twice.
function stage(row, columns, look) {
  const old = { cells: { ...row.cells, ...row.was } };
  const isShown = (c) => c === look.picture || ["Image", "Video", "Audio"].includes(c.kind);
  return columns.filter(isShown).flatMap((column) => {
    const overlays = column === look.picture ? look.overlays : [];
    const show = (which, when) => figure(which, column, overlays, column.name + when);
    const differs = [column, ...overlays].some(({ number }) => number in row.was);
    return differs ? [show(old, ", before"), show(row, ", after")] : show(row, "");
  });
}

function figure(row, column, overlays, caption) {
  const cell = row.cells[column.number];
  const plays = cell?.query && ["Video", "Audio"].includes(column.kind);
  const body = plays ? player(cell, column) : picture(row, column, overlays, SIDE);
  return element("figure", {}, element("figcaption", {}, caption), body);
}

function field(row, column) {
  const [was, cell] = [row.was[column.number], row.cells[column.number]];
  const href = `api/file?${cell?.query}`;
  return [
    element("dt", {}, column.name, element("small", {}, column.kind)),
    element("dd", { "data-kind": column.kind },
      shown(row, column),
      cell?.query && element("a", { href, download: "" }, "Download"),
      was?.items && [element("h3", {}, "Before"), items(was), element("h3", {}, "After")],
      cell?.items && items(cell),
    ),
  ];
}

// A row's boxes, or the numbers in its mask.
function items({ items, count }) {
  const line = ({ text, colour, about }) =>
    element("li", {}, value({ text, colour: colour ?? "gray" }), about);
  const unlisted = count - items.length;
  const more = unlisted > 0 && element("li", {}, `and ${number(unlisted)} more`);
  return element("ul.items", {}, items.map(line), more);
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
  if (altKey || metaKey || target.matches("video, audio, select")) return; // They use arrows.
  if (key === "ArrowLeft") step("before");
  if (key === "ArrowRight") step("after");
});
