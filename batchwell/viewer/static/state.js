// All state is in the address, so that a link, a reload and the back button give the same page.
//
//   version, filter    which rows                 picture, hide    what is drawn
//   against, change    a diff, and which part     open             the id in the detail panel
//   like, by, k        the rows nearest to one    at               the first row on screen

const SELECTING = ["version", "filter", "against", "change", "like", "by", "k"];

export const state = () => new URLSearchParams(location.search);

// The part of the state that decides which rows are shown.
export function selecting() {
  return new URLSearchParams([...state()].filter(([key]) => SELECTING.includes(key))).toString();
}

// Goes to a new state, as a step that the back button undoes. Null or "" removes a key.
export function go(changes, { replace = false } = {}) {
  const moves = SELECTING.some((key) => key in changes);
  const address = addressWith(moves ? { at: null, open: null, ...changes } : changes);
  const isSame = address.search === location.search;
  history[replace || isSame ? "replaceState" : "pushState"](null, "", address);
  dispatchEvent(new PopStateEvent("popstate"));
}

// Notes what the page shows already.
export function note(changes) {
  history.replaceState(null, "", addressWith(changes));
}

function addressWith(changes) {
  const address = new URL(location);
  for (const [key, values] of Object.entries(changes)) {
    address.searchParams.delete(key);
    for (const value of [values].flat()) {
      if (value !== null && value !== "") address.searchParams.append(key, value);
    }
  }
  return address;
}
