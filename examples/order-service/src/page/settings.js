// The visitor's stock, quantity and user, checked before anything is sent.

import { unique } from "./api.js";
import { byId, setText } from "./dom.js";

const MOST = 1000000;
const LONGEST_NAME = 40;
// Keeps two visitors who chose one name apart.
const VISIT = unique();

function wholeNumber(text, name, least) {
  // Full-width digits, as some keyboards type them, become plain ones.
  const digits = text.normalize("NFKC");
  const value = /^(\d+|\d{1,3}(,\d{3})+)$/.test(digits) ? Number(digits.replaceAll(",", "")) : NaN;
  if (value >= least && value <= MOST) return { value };
  return { error: `${name} must be a whole number from ${least} to ${MOST.toLocaleString("en")}.` };
}

function userName(text) {
  if (!text) return { error: "Give the user a name." };
  if ([...text].length > LONGEST_NAME) return { error: `The user's name can have ${LONGEST_NAME} characters at most.` };
  if (/\p{Cc}/u.test(text)) return { error: "The user's name cannot have tabs or other control characters." };
  return { value: `${text}~${VISIT}` };
}

const FIELDS = {
  stock: (text) => wholeNumber(text, "The stock", 0),
  quantity: (text) => wholeNumber(text, "The quantity", 1),
  user: userName,
};

function check(id) {
  const { value, error = "" } = FIELDS[id](byId(id).value.trim());
  setText(byId(`${id}-error`), error);
  byId(id).setAttribute("aria-invalid", Boolean(error));
  return value;
}

/** Gives the settings, or shows what is wrong with them and gives nothing. */
export function readSettings() {
  const entries = Object.keys(FIELDS).map((id) => [id, check(id)]);
  const wrong = entries.find(([, value]) => value === undefined);
  if (!wrong) return Object.fromEntries(entries);
  byId(wrong[0]).focus();
  return null;
}

// An error goes as soon as it is mended, but does not appear while the visitor is still typing.
byId("settings").addEventListener("input", ({ target }) => {
  if (target.getAttribute("aria-invalid") === "true") check(target.id);
});
