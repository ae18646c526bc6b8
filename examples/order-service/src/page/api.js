// Requests to the service.

// A browser opens six connections to a host. Five take a burst, which leaves one to watch the service.
const LANES = 5;

let lastReply = -Infinity;
let trials = new AbortController();

export const unique = () => crypto.getRandomValues(new Uint32Array(2)).reduce((id, n) => id + n.toString(36), "");
export const hasRepliedSince = (time) => lastReply > time;

/** Ends every trial's request, which would otherwise wait for a frozen service without end. */
export function abandonRequests() {
  trials.abort();
  trials = new AbortController();
}

// A header is bytes, and the service reads them as UTF-8.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

/** Sends "METHOD /path". It throws only if there is no reply. */
export async function send(line, { body, user, key, demo = "timeline", signal = trials.signal } = {}) {
  const [method, path] = line.split(" ");
  const headers = { "Content-Type": "application/json", "X-Demo": demo };
  if (user) headers["X-User-Id"] = asBytes(user);
  if (key) headers["Idempotency-Key"] = key;
  let response, content;
  try {
    // Through the cache, a request would wait for another tab's request for the same path.
    response = await fetch(path, { method, headers, body: JSON.stringify(body), signal, cache: "no-store" });
    const isJson = /json/.test(response.headers.get("Content-Type"));
    content = await (isJson ? response.json() : response.text());
  } catch (_) {
    throw new Error("the service stopped answering");
  }
  lastReply = performance.now();
  return {
    ok: response.ok,
    content,
    problem: response.ok ? null : String(content.type).split(":").pop(),
    summary: `${response.status} ${content.title || response.statusText}`,
    isReplay: response.headers.has("Idempotent-Replayed"),
    times: JSON.parse(response.headers.get("X-Demo-Timeline")),
  };
}

/** Passes on a success, or a refusal with one of these problem types. */
export function expected(reply, ...problems) {
  if (reply.ok || problems.includes(reply.problem)) return reply;
  throw new Error(`the service answered ${reply.summary}`);
}

export const contentOf = async (request) => expected(await request).content;

/** Makes `request` so many times, and calls `onReply` with the replies so far. */
export async function burst(size, request, onReply) {
  const replies = [];
  let unsent = size;
  const lane = async () => {
    try {
      while (unsent-- > 0) {
        replies.push(await request());
        onReply(replies);
      }
    } finally {
      unsent = 0;
    }
  };
  const lanes = await Promise.allSettled(Array.from({ length: LANES }, lane));
  const failed = lanes.find(({ status }) => status === "rejected");
  if (failed) throw failed.reason;
  return replies;
}
