// Talks to the dashboard's server. The token is kept for this tab only.

export const visitor = { token: sessionStorage.getItem("token") ?? "", me: null };
export const hasRole = (...roles) => roles.some((role) => visitor.me?.roles.includes(role));
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** An error that the server or the exchange answered with, as opposed to getting no answer. */
export class Refusal extends Error {
  constructor({ reason, message }, status) {
    super(message);
    Object.assign(this, { reason, status });
  }
}

async function send(path, options, token = visitor.token) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({ error: { message: response.statusText } }));
  if (response.status === 401 && token === visitor.token) signOut();
  throw new Refusal(body.error, response.status);
}

export async function get(path, query = {}) {
  const options = { signal: AbortSignal.timeout(3000) };
  return (await send(`api/${path}?${new URLSearchParams(query)}`, options)).json();
}

/** Calls a gateway's method. It also throws if the exchange rejects the command. */
export async function call(method, request = {}, tenant = "") {
  const options = { method: "POST", body: JSON.stringify({ request, tenant }) };
  const answer = await send(`api/call/${method}`, options).then(
    (response) => response.json(),
    (error) => {
      throw error instanceof Refusal ? error : new Error("no answer came; the outcome is unknown");
    },
  );
  if (answer.result?.reason) throw new Refusal(answer.result);
  return answer;
}

/** Yields the updates of a symbol's conflated feed, until it throws. */
export async function* feed(symbol, signal) {
  const response = await send(`api/feed?${new URLSearchParams({ symbol })}`, { signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; !(piece = await reader.read()).done;) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const message of lines.map((line) => JSON.parse(line))) {
      if (message.error) throw new Refusal(message.error);
      yield* message.updates;
    }
  }
  throw new Error("the feed has ended");
}

export async function signIn(token) {
  if (!/^[\w.-]+$/.test(token)) throw new Error("that is not a token");
  visitor.me = await (await send("api/me", {}, token)).json();
  sessionStorage.setItem("token", (visitor.token = token));
}

export function signOut() {
  sessionStorage.removeItem("token");
  Object.assign(visitor, { token: "", me: null });
}
