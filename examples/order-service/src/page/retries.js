// The two trials that repeat an idempotency key, with each answer beside the one before.

import { expected, send, unique } from "./api.js";
import { count, element, setTone } from "./dom.js";
import { newProduct, ordersOf, stockOf, stockUp } from "./shop.js";

const answers = (all) => element("div", "answers", ...all);
const charged = (orders) => `charged ${["never", "once", "twice"][orders] || `${orders} times`}`;

function answer(title, reply, tone, ...details) {
  const order = reply.ok && `Order ${reply.content.id}, ${reply.isReplay ? "replayed" : "new"}`;
  const lines = [element("strong", "", order || "No order"), reply.summary].map((line) => element("p", "", line));
  const box = element("div", "answer", element("h3", "", title), ...lines, ...details);
  setTone(box, tone);
  return box;
}

let first;

export async function orderAndRetry(settings, show) {
  const request = { body: { sku: newProduct(), quantity: settings.quantity }, user: settings.user, key: unique() };
  first = { ...request, reply: expected(await send("POST /orders", request)) };
  return retry(settings, show);
}

/** Sends the first order's key again, with the settings as they are now. */
export async function retry({ quantity, user }, show) {
  const { key, body } = first;
  const reply = expected(await send("POST /orders", { body: { ...body, quantity }, user, key }), "key-reused");
  const orders = await ordersOf(user, body.sku);
  const tone = orders === 1 ? "good" : "bad";
  const detail = ({ ok, content }) => (ok ? element("pre", "", JSON.stringify(content, null, 1)) : content.detail);
  const original = answer("First answer", first.reply, "good", detail(first.reply));
  show(answers([original, answer("Retry", reply, tone, detail(reply))]));
  if (orders !== 1) return [tone, `${count(orders, "order")} for one key: ${charged(orders)}`];
  if (!reply.ok) return [tone, "Refused: that key was for another quantity"];
  if (user !== first.user) return [tone, "1 order each: every user has their own keys"];
  return [tone, "1 order for one key: charged once"];
}

export async function failAndRetry({ stock, quantity, user }, show) {
  if (quantity > stock) throw new Error("this needs enough stock for one purchase");
  const sku = await stockUp(stock);
  const request = { body: { sku, quantity }, user, key: unique() };
  const attempts = [["Fails part-way", "fail"], ["Retry, whose reply is lost"], ["Retry again"]];
  const shown = [];
  let orders, left, reply;
  for (const [title, demo] of attempts) {
    reply = expected(await send("POST /purchases", { ...request, demo }), demo ? "failed-on-request" : "sold-out");
    [orders, left] = [await ordersOf(user, sku), await stockOf(sku)];
    const tone = demo ? "doubt" : reply.ok && orders === 1 ? "good" : "bad";
    const state = demo && left === stock ? "Rolled back. Stock" : "Stock";
    shown.push(answer(title, reply, tone, element("p", "", `${state}: ${left}`)));
    show(answers(shown));
  }
  const landed = `${count(orders, "order")}, ${stock - left} taken from stock`;
  if (orders !== 1 || stock - left !== quantity) return ["bad", `${landed}: ${charged(orders)}`];
  return reply.ok ? ["good", `${landed}: landed once`] : ["bad", `${landed}: but told "sold out"`];
}
