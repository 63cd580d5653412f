// Making elements. A string always becomes a text node, so no data is ever parsed as markup.

export const byId = (id) => document.getElementById(id);

// element("p.note", {title: "…", "--colour": "red", onclick}, "text", child). An attribute or a
// child that is null, undefined or false is left out.
export function element(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (!isGiven(value)) continue;
    if (key.startsWith("--")) made.style.setProperty(key, value);
    else if (key.startsWith("on")) made.addEventListener(key.slice(2), value);
    else made.setAttribute(key, value);
  }
  made.append(...children.flat(Infinity).filter(isGiven));
  return made;
}

// Replaces an element's children. The one with the same data-key takes over the keyboard's focus.
export function fill(parent, ...children) {
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  parent.replaceChildren(...children.flat(Infinity).filter(isGiven));
  if (key) parent.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus();
}

// Taking a picture or a player off the page does not stop its download, but this does.
export function stopLoading(parent) {
  for (const media of parent.querySelectorAll("img, video, audio")) {
    media.removeAttribute("src");
    media.load?.();
  }
}

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

const isGiven = (value) => value !== null && value !== undefined && value !== false;
