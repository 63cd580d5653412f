// Draws the page from the address, whenever that changes. Only what differs is drawn again.

import { ask, latestOnly } from "./api.js";
import { showCharts } from "./charts.js";
import { showDetail } from "./detail.js";
import { byId, element, fill } from "./dom.js";
import { firstShown, showRows, whenLoaded } from "./grid.js";
import { go, selecting, state } from "./state.js";
import { FORGET_LIKE, forgetLike, showToolbar } from "./toolbar.js";
import { loadVersions, showVersions } from "./versions.js";

const filter = byId("filter");
const latest = latestOnly();
let selection = null;
let attempted = null; // It differs from the selection's after an error, and while waiting.
let drawn = null; // The look that the grid has.

async function render() {
  const signal = latest();
  const asked = selecting();
  const isNew = asked !== selection?.asked;
  showVersions();
  if (asked !== attempted) filter.value = state().get("filter") ?? "";
  attempted = asked;
  if (isNew) {
    document.body.className = "waiting";
    const answer = await ask("selection", asked, signal).catch((error) => error);
    if (signal.aborted) return;
    if (answer instanceof Error) return showError(answer.message);
    adopt(answer, asked);
  }
  document.body.className = "";
  filter.ariaInvalid = null;
  fill(byId("error"));
  const look = lookOf(selection.columns);
  const at = isNew ? Number(state().get("at")) || 0 : firstShown();
  showToolbar(selection, look);
  if (isNew) showCharts(selection, whenLoaded()); // First, since it may change the grid's width.
  if (isNew || JSON.stringify(look) !== drawn) showRows(selection, look, at);
  drawn = JSON.stringify(look);
  showDetail(selection, look, state().get("open"));
}

function adopt(answer, asked) {
  const firstBoxes = answer.columns.find((column) => column.kind === "Boxes" && column.overlay);
  const columns = answer.columns.map((column, number) => {
    const changed = answer.diff?.columns.includes(column.name) ?? false;
    return { ...column, number, changed, dashed: column !== firstBoxes };
  });
  selection = { ...answer, columns, asked, ranked: state().has("like") };
  byId("title").textContent = answer.title;
  document.title = `${answer.title} · batchwell`;
  filter.placeholder = `Filter, such as ${answer.example}`;
}

// Which column is the picture, and which are drawn over it: masks first, so that boxes lie on top.
function lookOf(columns) {
  const pictures = columns.filter(({ picture }) => picture).sort((a, b) => a.picture - b.picture);
  const hidden = state().getAll("hide");
  const overlays = columns.filter(({ overlay, name }) => overlay && !hidden.includes(name));
  return {
    picture: pictures.find(({ name }) => name === state().get("picture")) ?? pictures[0] ?? null,
    overlays: overlays.sort((a, b) => b.picture - a.picture),
  };
}

// The rows of the last good selection stay, dimmed.
function showError(message) {
  document.body.className = "failed";
  filter.ariaInvalid = String(/^(In the|The|A|Text in a) filter/.test(message));
  if (!selection) fill(byId("status"));
  const way = state().has("like") && element("button", { onclick: forgetLike }, FORGET_LIKE);
  fill(byId("error"), message, way);
  showDetail(selection, null, null);
  const place = /^In the filter, at character (\d+)/.exec(message);
  if (place) filter.setSelectionRange(place[1] - 1, place[1] - 1);
}

byId("search").addEventListener("submit", (event) => {
  event.preventDefault();
  go({ filter: filter.value.trim() });
});
// The box's own button for clearing it sends no submit.
filter.addEventListener("search", () => filter.value || go({ filter: null }));

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === filter || byId("detail").open) return;
  event.preventDefault();
  filter.select();
});
addEventListener("popstate", render);
render().then(loadVersions);
