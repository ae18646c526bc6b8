// Runs a card's trial when its button is pressed, and shows the verdict.

import { clicks, rush } from "./bursts.js";
import { byId, markStale, setText, setTone } from "./dom.js";
import { failAndRetry, orderAndRetry, retry } from "./retries.js";
import { readSettings } from "./settings.js";
import { service, watchService } from "./status.js";

const TRIALS = [["rush", rush], ["clicks", clicks], ["retry", orderAndRetry], ["failure", failAndRetry]];

/** For each card that has a verdict, the run of the service that it was about. */
const judged = new Map();
let isRunning = false;

function refresh() {
  // One trial at a time, since two bursts would take every connection that the browser allows.
  for (const button of document.querySelectorAll("button")) button.disabled = isRunning || !service.isUp;
  for (const [id] of TRIALS) {
    const isOld = judged.has(id) && judged.get(id) !== service.started;
    const isCutOff = judged.has(id) && !service.isUp;
    markStale(byId(id), (isOld && "the service has restarted since.") || (isCutOff && "the service is not answering."));
  }
  byId("again").hidden = !judged.has("retry");
}

async function runTrial(id, trial, settings) {
  const [verdict, evidence] = [".verdict", ".evidence"].map((part) => byId(id).querySelector(part));
  const say = (tone, text) => {
    setTone(verdict, tone);
    setText(verdict, text);
  };
  const { started } = service;
  judged.delete(id);
  refresh();
  say(null, "Running…");
  evidence.replaceChildren();
  try {
    say(...(await trial(settings, (...parts) => evidence.replaceChildren(...parts))));
    judged.set(id, started);
  } catch (error) {
    say("doubt", `No verdict: ${error.message}`);
  }
}

async function run(trials) {
  const settings = readSettings();
  if (!settings) return;
  const pressed = document.activeElement;
  isRunning = true;
  for (const [id, trial] of trials) {
    if (service.isUp) await runTrial(id, trial, settings);
  }
  isRunning = false;
  refresh();
  // A button loses the keyboard's focus while it is disabled.
  if (document.activeElement === document.body) pressed.focus({ preventScroll: true });
}

for (const [id, trial] of TRIALS) byId(id).querySelector(".run").addEventListener("click", () => run([[id, trial]]));
byId("retry-again").addEventListener("click", () => run([["retry", retry]]));
byId("settings").addEventListener("submit", (event) => {
  event.preventDefault();
  run(TRIALS);
});
watchService(refresh);
