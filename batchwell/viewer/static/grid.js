// The rows on screen, and no others. Pages of rows are fetched as they come into view.

import { ask } from "./api.js";
import { captionHeight, card, headings } from "./card.js";
import { byId, clamp, element, fill, stopLoading } from "./dom.js";
import { Scroller } from "./scroller.js";
import { go, note, selecting } from "./state.js";

const PAGE_ROWS = 48;
const KEPT_PAGES = 8;
const PATIENCE_MS = 2000;
const [CARD_WIDTH, LINE_HEIGHT, GAP] = [196, 38, 12];

const port = byId("grid");
const content = port.appendChild(element("div"));
const scroller = new Scroller(port, content, draw, notePlace);

const pages = new Map(); // By number, least recently used first: {rows, error, controller}.
const slots = new Map(); // The elements on screen, by their row's position.
let selection = { rows: 0 };
let look = {};
let layout = { across: 1, width: 0, height: 1, gap: 0 };
let active = 0; // The keyboard's row.

// Shows a selection from the row `at`. `newLook` says what is drawn.
export function showRows(newSelection, newLook, at) {
  if (newSelection !== selection) {
    for (const page of pages.values()) page.controller.abort();
    pages.clear();
    active = clamp(at, 0, newSelection.rows - 1);
  }
  [selection, look] = [newSelection, newLook];
  port.className = look.picture ? "cards" : "lines";
  layOut(at);
}

// Makes that row the keyboard's, and scrolls no further than it takes to show it.
export function reveal(position) {
  active = clamp(position, 0, selection.rows - 1);
  const top = Math.floor(active / layout.across) * layout.height;
  const least = top + layout.height + layout.gap - port.clientHeight;
  scroller.moveTo(clamp(scroller.offset, Math.min(least, top), top));
}

// Resolves once the rows on screen have their pictures, or have had long enough.
export async function whenLoaded() {
  const isLoading = () =>
    [...slots.values()].some((slot) => !slot.firstChild) ||
    [...content.querySelectorAll("img")].some((image) => !image.complete);
  const end = performance.now() + PATIENCE_MS;
  do await new Promise((done) => setTimeout(done, 30));
  while (isLoading() && performance.now() < end);
}

export const firstShown = () => Math.round(scroller.offset / layout.height) * layout.across;

function notePlace() {
  if (selection.asked === selecting()) note({ at: firstShown() || null });
}

function layOut(at) {
  const gap = look.picture ? GAP : 0;
  const room = port.clientWidth - gap;
  const across = look.picture ? Math.max(Math.floor(room / (CARD_WIDTH + gap)), 2) : 1;
  const width = room / across;
  const caption = look.picture ? captionHeight(selection) : 0;
  const height = look.picture ? Math.round((width - gap) * 0.75) + caption + gap : LINE_HEIGHT;
  layout = { across, width, height, gap };
  content.style.setProperty("--width", `${width - gap}px`);
  content.style.setProperty("--height", `${height - gap}px`);
  content.style.setProperty("--caption", `${caption}px`);
  fill(byId("headings"), !look.picture && selection.columns && headings(selection, width));
  byId("headings").style.width = `${width}px`;
  for (const position of slots.keys()) remove(position);
  scroller.resize(Math.ceil(selection.rows / across) * height + gap);
  scroller.moveTo(Math.floor(at / across) * height);
}

function draw() {
  const { across, width, height, gap } = layout;
  const first = Math.max(Math.floor(scroller.offset / height) - 1, 0) * across;
  const lines = Math.ceil((scroller.offset + port.clientHeight) / height) + 1;
  const end = Math.min(lines * across, selection.rows);
  for (const position of slots.keys()) if (position < first || position >= end) remove(position);
  const wanted = new Set();
  for (let position = first; position < end; position++) {
    const number = Math.floor(position / PAGE_ROWS);
    const { rows, error } = pageAt(number);
    const slot = slots.get(position) ?? add(position);
    wanted.add(number);
    slot.style.left = `${(position % across) * width + gap}px`;
    slot.style.top = `${Math.floor(position / across) * height + gap + scroller.shift}px`;
    slot.ariaSelected = position === active;
    if (slot.firstChild) continue;
    if (error) slot.append(element("p.fault", {}, error));
    if (rows) {
      slot.dataset.id = rows[position % PAGE_ROWS].id;
      fill(slot, card(rows[position % PAGE_ROWS], selection, look, width));
    }
  }
  for (const [number, page] of pages) {
    if (wanted.has(number) || (page.rows && pages.size <= KEPT_PAGES)) continue;
    page.controller.abort();
    pages.delete(number);
  }
  port.setAttribute("aria-activedescendant", slots.has(active) ? `row-${active}` : "");
}

function pageAt(number) {
  const page = pages.get(number) ?? fetched(number);
  pages.delete(number);
  pages.set(number, page);
  return page;
}

function fetched(number) {
  const page = { controller: new AbortController() };
  const query = `${selection.query}&start=${number * PAGE_ROWS}&count=${PAGE_ROWS}`;
  ask("rows", query, page.controller.signal)
    .then((rows) => (page.rows = rows), (error) => (page.error = error.message))
    .then(() => page.controller.signal.aborted || draw());
  return page;
}

function add(position) {
  const slot = element("div.row", {
    id: `row-${position}`,
    role: "option",
    "aria-posinset": position + 1,
    "aria-setsize": selection.rows,
    onclick: () => open(position),
  });
  // In order, which is how a screen reader goes through them.
  const next = Math.min(...[...slots.keys()].filter((other) => other > position));
  content.insertBefore(slot, slots.get(next) ?? null);
  slots.set(position, slot);
  return slot;
}

function remove(position) {
  stopLoading(slots.get(position));
  slots.get(position).remove();
  slots.delete(position);
}

function open(position) {
  const id = slots.get(position)?.dataset.id;
  if (id !== undefined) go({ open: id });
}

port.addEventListener("keydown", (event) => {
  if (event.altKey || event.metaKey) return;
  const { across, height } = layout;
  const screen = Math.max(Math.floor(port.clientHeight / height), 1) * across;
  const step = {
    ArrowLeft: -1,
    ArrowRight: 1,
    ArrowUp: -across,
    ArrowDown: across,
    PageUp: -screen,
    PageDown: screen,
    Home: -Infinity,
    End: Infinity,
  }[event.key];
  if (step) reveal((slots.has(active) ? active : firstShown()) + step);
  else if (event.key === "Enter" || event.key === " ") open(active);
  else return;
  event.preventDefault();
});

let width = 0;
new ResizeObserver(() => {
  if (width === port.clientWidth) scroller.moveTo(scroller.offset);
  else layOut(firstShown());
  width = port.clientWidth;
}).observe(port);
