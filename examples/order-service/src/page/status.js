// Watches the service, and says at the top whether it answers and whether its guards are on.

import { abandonRequests, hasRepliedSince, send } from "./api.js";
import { byId, setText, setTone } from "./dom.js";
import { showLocks, showLocksAsStale } from "./locks.js";

const PATIENCE_MS = 2500;
const PAUSE_MS = 300;

/** `started` tells one run of the service from the next. */
export const service = { isUp: false, guarded: null, started: null };

const probe = (path) => send(`GET ${path}`, { signal: AbortSignal.timeout(PATIENCE_MS) });

function announce(tone, title, detail) {
  setTone(byId("status"), tone);
  setText(byId("status-title"), title);
  setText(byId("status-detail"), detail);
}

async function look() {
  const asked = performance.now();
  const about = await probe("/about").catch(() => null);
  // The probe may only have waited in the browser, behind requests that were answered.
  if (!about && hasRepliedSince(asked)) return;
  Object.assign(service, about && about.ok ? { ...about.content, isUp: true } : { isUp: false });
  document.body.classList.toggle("guards-off", service.guarded === false);
  if (!service.isUp) {
    abandonRequests();
    announce("doubt", "The service is not answering.", "It has stopped or hangs. This page keeps trying.");
    showLocksAsStale();
    return;
  }
  const locks = await probe("/locks").catch(() => null);
  if (locks && locks.ok) showLocks(locks.content);
  else showLocksAsStale();
  if (!locks) return;
  if (!service.guarded) {
    announce("bad", "Guards are off.", "Expect damage. Restart without --unprotected to prevent it.");
  } else if (locks.ok) {
    announce("good", "Guards are on.", "Restart with --unprotected to see what they prevent.");
  } else {
    announce("doubt", "The lock store is not answering.", "The guards answer 503, and nothing runs.");
  }
}

export async function watchService(afterEachLook) {
  for (;;) {
    await look();
    afterEachLook();
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  }
}
