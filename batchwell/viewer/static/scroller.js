// Scrolls through content of any height, though browsers cap an element at 17 to 33 million pixels.
//
// `offset` is the place in the content, and the element's own scrollTop only drives it. A small
// move, as by a wheel or a finger, changes it pixel for pixel. A large one, as by the scroll bar,
// sets it in proportion. At rest the bar is put back in proportion, which moves nothing on screen.

import { clamp } from "./dom.js";

const MAX_HEIGHT = 4_000_000;
const EDGE = 50_000; // This much at each end is never squeezed, so that the ends arrive together.
const JUMP = 2_000;
const REST_MS = 150;

export class Scroller {
  offset = 0;
  #top = 0;
  #height = 0;
  #timer;

  // `content` is the one child of `port`, and `moved` redraws it. `rested` follows the last move.
  constructor(port, content, moved, rested) {
    Object.assign(this, { port, content, moved, rested });
    port.addEventListener("scroll", () => this.#scrolled());
  }

  // What to add to a place in the content, for its place in the element.
  get shift() {
    return this.#top - this.offset;
  }

  resize(height) {
    this.#height = height;
    this.content.style.height = `${Math.min(height, MAX_HEIGHT)}px`;
  }

  moveTo(offset) {
    const [ends, tops] = this.#ranges();
    this.offset = clamp(Math.round(offset), 0, ends);
    this.port.scrollTop = mapped(this.offset, ends, tops);
    this.#top = this.port.scrollTop;
    this.moved();
  }

  #scrolled() {
    const [ends, tops] = this.#ranges();
    const top = this.port.scrollTop;
    const step = top - this.#top;
    if (step) {
      const jumps = Math.abs(step) > JUMP || top <= 0 || top >= tops - 1;
      this.offset = clamp(jumps ? mapped(top, tops, ends) : this.offset + step, 0, ends);
      this.#top = top;
      this.moved();
    }
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      if (this.#height > MAX_HEIGHT && step) this.moveTo(this.offset);
      this.rested();
    }, REST_MS);
  }

  // How far the offset can go, and how far scrollTop can.
  #ranges() {
    const heights = [this.#height, Math.min(this.#height, MAX_HEIGHT)];
    return heights.map((height) => Math.max(height - this.port.clientHeight, 0));
  }
}

function mapped(place, from, to) {
  if (from === to || place <= EDGE) return place;
  if (place >= from - EDGE) return to - (from - place);
  return Math.round(EDGE + ((place - EDGE) * (to - 2 * EDGE)) / (from - 2 * EDGE));
}
