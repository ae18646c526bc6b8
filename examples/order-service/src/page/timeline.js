// A burst as a picture: a row for each request, on the service's own clock.

import { element, seconds } from "./dom.js";

const LEGEND = {
  waiting: "Waiting",
  holding: "Holding the lock",
  unguarded: "Working with no lock",
  refused: "Refused",
};

/** `size` keeps room for the replies that are still to come. */
export function timeline(replies, size, isGuarded) {
  const work = isGuarded ? "holding" : "unguarded";
  const start = Math.min(...replies.map(({ times }) => times.arrived));
  const length = Math.max(1, ...replies.map(({ times }) => times.answered - start));
  const percent = (ms) => `${(100 * ms) / length}%`;

  function bar(kind, from, to) {
    const span = element("span", kind);
    span.style.left = percent(from - start);
    if (to !== undefined) span.style.width = percent(to - from);
    return span;
  }

  function bars({ ok, times: { arrived, began, ended, answered } }) {
    if (ok) return [bar("waiting", arrived, began), bar(work, began, ended)];
    return [bar("waiting", arrived, answered), bar("refused", answered)];
  }

  const inOrder = [...replies].sort((one, other) => one.times.arrived - other.times.arrived).map(bars);
  const rows = Array.from({ length: size }, (_, at) => element("div", "row", ...(inOrder[at] || [])));
  const picture = element("div", "rows", ...rows);
  picture.setAttribute("role", "img");
  picture.setAttribute("aria-label", `A timeline of ${replies.length} requests`);
  const legend = ["waiting", work, "refused"].map((kind) => element("span", "", element("i", kind), LEGEND[kind]));
  const caption = element("figcaption", "", ...legend, element("span", "", seconds(length)));
  return element("figure", "timeline", picture, caption);
}
