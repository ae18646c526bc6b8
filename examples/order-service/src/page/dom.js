// Text from the service or the visitor enters the page only through these, so it stays text.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

// Unchanged text is left alone, or a screen reader would read it out at every poll.
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/** `tone` is "good", "bad", "doubt" or nothing. */
export function setTone(target, tone) {
  if (tone) target.dataset.tone = tone;
  else delete target.dataset.tone;
}

/** Marks what a card shows as out of date, or with no reason as fresh. */
export function markStale(card, reason) {
  card.classList.toggle("stale", Boolean(reason));
  setText(card.querySelector(".stale-note"), reason ? `Stale: ${reason}` : "");
}

export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
export const seconds = (ms) => `${(ms / 1000).toFixed(1)} s`;
