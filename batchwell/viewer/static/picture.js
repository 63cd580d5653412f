// A picture with masks and boxes over it. They share one frame of the picture's own shape, and a
// box is placed in shares of that frame, so they stay in step at any size.

import { failureOf } from "./api.js";
import { element } from "./dom.js";

const TINY_PIXELS = 128;
const MAX_SIDE = 4096;

// `side` is about how many CSS pixels its longer side will have.
export function picture(row, column, overlays, side) {
  const cell = row.cells[column.number];
  const well = element("div.well");
  const say = (kind, text) => well.replaceChildren(element(`p.${kind}`, { title: text }, text));
  if (!cell) say("null", `No ${column.name}`);
  else if (cell.error) say("fault", cell.error);
  else {
    const photo = image(cell, column.name, side, (why) => say("fault", why));
    const frame = well.appendChild(element("div.frame", {}, photo));
    photo.addEventListener("load", () => {
      const [width, height] = cell.size ?? [photo.naturalWidth, photo.naturalHeight];
      frame.style.setProperty("--ratio", width / height);
      frame.classList.toggle("tiny", Math.max(width, height) <= TINY_PIXELS);
      frame.classList.add("loaded");
    });
    if (column.kind === "Video") well.append(element("span.badge", {}, "▶ Video"));
    else frame.append(...drawn(row, column, cell.size, overlays, side, well));
  }
  return well;
}

function drawn(row, column, size, overlays, side, well) {
  const warn = (why) => well.append(element("p.fault.badge", { title: why }, why));
  return overlays.flatMap((overlay) => {
    const cell = row.cells[overlay.number];
    if (cell?.error) warn(cell.error);
    if (!cell || cell.error || overlay === column) return [];
    if (overlay.kind === "Boxes") return cell.items.map((one) => box(one, size, overlay.dashed));
    const mask = image(cell, "", side, (why) => (mask.remove(), warn(why)));
    mask.className = "mask";
    return [mask];
  });
}

function image(cell, alt, side, failed) {
  const pixels = Math.min(side * Math.ceil(devicePixelRatio), MAX_SIDE);
  const src = `api/picture?${cell.query}&side=${pixels}`;
  const onerror = async ({ target }) => {
    if (target.isConnected) failed((await failureOf(src)) ?? "The picture did not load.");
  };
  return element("img", { src, alt, onerror, decoding: "async", draggable: "false" });
}

function box({ text, colour, place }, [width, height], dashed) {
  const [left, top, right, bottom] = place.map((at, i) => at / (i % 2 ? height : width));
  const made = element("div.box", { "--colour": colour }, element("span", {}, text));
  const percent = (share) => `${100 * Math.max(share, 0)}%`;
  made.style.inset = [top, 1 - right, 1 - bottom, left].map(percent).join(" ");
  made.classList.toggle("dashed", dashed);
  made.classList.toggle("high", top < 0.1);
  made.classList.toggle("low", bottom > 0.9);
  return made;
}
