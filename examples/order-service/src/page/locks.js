// The table of held locks.

import { byId, markStale, seconds } from "./dom.js";

const columns = [...byId("locks").querySelectorAll("th")].map((head) => head.textContent);
const timeOrDash = (ms) => (typeof ms === "number" ? seconds(ms) : "–");
let shownAt = null;

export function showLocks(locks) {
  byId("lock-rows").replaceChildren();
  for (const { key, waiters, holders } of locks) {
    for (const { label, host, process, held_ms, lease_left_ms } of holders.length ? holders : [{}]) {
      const holder = host ? `${label} (${host}, process ${process})` : "–";
      const texts = [key, holder, timeOrDash(held_ms), timeOrDash(lease_left_ms), waiters === null ? "–" : waiters];
      const row = byId("lock-rows").insertRow();
      texts.forEach((text, index) => {
        const cell = row.insertCell();
        cell.textContent = text;
        cell.dataset.name = columns[index];
      });
    }
  }
  byId("no-locks").hidden = locks.length > 0;
  shownAt = new Date();
  markStale(byId("locks"), null);
}

export function showLocksAsStale() {
  markStale(byId("locks"), shownAt ? `last seen at ${shownAt.toLocaleTimeString()}.` : "not seen yet.");
}
