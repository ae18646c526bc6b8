// Setting a trial up, and reading what it left in the shop.

import { contentOf, send, unique } from "./api.js";

/** No other trial or visitor has this product, so none can change its counts. */
export const newProduct = () => `apple-${unique()}`;

export async function stockUp(quantity) {
  const sku = newProduct();
  await contentOf(send(`PUT /stock/${sku}`, { body: { quantity } }));
  return sku;
}

export async function stockOf(sku) {
  return (await contentOf(send(`GET /stock/${sku}`))).quantity;
}

export async function ordersOf(user, sku) {
  return (await contentOf(send("GET /orders", { user }))).filter((order) => order.sku === sku).length;
}
