// The two trials that send a burst. A verdict comes from what the service stored, never from its mode.

import { burst, expected, send } from "./api.js";
import { count, element } from "./dom.js";
import { newProduct, ordersOf, stockOf, stockUp } from "./shop.js";
import { service } from "./status.js";
import { timeline } from "./timeline.js";

const SIZE = 20;
// For this long after a checkout, the same one counts as a duplicate.
const WINDOW_MS = 5000;

async function drawBurst(show, refusal, request) {
  const picture = (replies) => timeline(replies, SIZE, service.guarded);
  const replies = await burst(SIZE, async () => expected(await request(), refusal), (soFar) => show(picture(soFar)));
  const summaries = replies.map(({ summary }) => summary).sort();
  const tally = [...new Set(summaries)].map((kind) => `${summaries.filter((one) => one === kind).length} × ${kind}`);
  const conclude = (fact) => show(picture(replies), element("p", "", `${tally.join(", ")}. ${fact}`));
  return { accepted: replies.filter(({ ok }) => ok), conclude };
}

export async function rush({ stock, quantity }, show) {
  const sku = await stockUp(stock);
  const reserve = () => send(`POST /stock/${sku}/reserve`, { body: { quantity } });
  const { accepted, conclude } = await drawBurst(show, "sold-out", reserve);
  const [sold, left] = [accepted.length * quantity, await stockOf(sku)];
  const isCounted = left === stock - sold;
  conclude(isCounted ? `Left in stock: ${left}.` : `Writes were lost: the stock still says ${left}.`);
  if (sold > stock) return ["bad", `Sold ${sold} of ${stock}: oversold`];
  if (!isCounted) return ["bad", `Sold ${sold} of ${stock}, yet ${left} left: miscounted`];
  return ["good", `Sold ${sold} of ${stock}: none oversold`];
}

export async function clicks({ quantity, user }, show) {
  const body = { sku: newProduct(), quantity };
  const checkout = () => send("POST /checkout", { body, user });
  const { accepted, conclude } = await drawBurst(show, "duplicate", checkout);
  const orders = await ordersOf(user, body.sku);
  conclude(`Orders stored: ${orders}.`);
  const made = `${count(orders, "order")} from ${SIZE} clicks`;
  if (orders === 1) return ["good", `${made}: charged once`];
  // On a slow connection the burst can outlast the window, and a later click is then a new order.
  const spans = accepted.map(({ times }) => times).sort((one, other) => one.began - other.began);
  const areApart = spans.slice(1).every(({ began }, at) => began - spans[at].ended >= WINDOW_MS);
  if (areApart && orders === spans.length) return ["good", `${made}, seconds apart: no duplicate`];
  return ["bad", `${made}: charged ${orders} times`];
}
