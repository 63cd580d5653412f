// The two pickers: which version to show, and which to compare it with.

import { ask } from "./api.js";
import { byId, element, fill } from "./dom.js";
import { go, state } from "./state.js";

const OLDER = " older"; // No name starts with a space.

let known = null;

export async function loadVersions() {
  known = await ask("history").catch(() => null); // The selection fails too, and says why.
  showVersions();
}

export function showVersions() {
  byId("versions").hidden = !known;
  if (!known) return;
  const option = (value, text = value) => element("option", { value }, text);
  const group = (label, options) => options.length > 0 && element("optgroup", { label }, options);
  const named = (label, names) => group(label, names.map((name) => option(name)));
  const numbered = known.versions.map(({ number, branch, message }) => {
    const where = branch === "main" ? "" : ` (${branch})`;
    return [number, `${number}${where}${message && `: ${message.slice(0, 60)}`}`];
  });
  for (const [key, usual] of [["version", "main"], ["against", ""]]) {
    const picker = byId(key);
    const chosen = state().get(key) || usual;
    fill(picker,
      key === "against" && option("", "nothing"),
      named("Branches", known.branches),
      named("Tags", known.tags),
      key === "version" && named("Saved views", known.views),
      group("Versions", numbered.map((pair) => option(...pair))),
      known.more && option(OLDER, "An older one…"),
    );
    if (![...picker.options].some(({ value }) => value === chosen)) picker.append(option(chosen));
    picker.value = chosen;
  }
}

for (const key of ["version", "against"]) {
  byId(key).addEventListener("change", ({ target }) => {
    const chosen = target.value === OLDER ? prompt("The version's number")?.trim() : target.value;
    if (chosen === undefined) showVersions();
    else go({ [key]: chosen, change: null });
  });
}
