// Places orders through a gateway's web port, with fetch or on the Trade stream. It is for a
// cluster of one shard, and has one order in flight.

const RETRY_FOR_MS = 60_000;
const ATTEMPT_MS = 15_000;
const PAUSE_MS = 200;
const TRANSIENT_STATUSES = [429, 502, 503, 504];
const POLICY_VIOLATION = 1008;

/** A failure that trying again would not mend. */
class Refusal extends Error {}

/** Calls `attempt` until it succeeds or is refused. It must be safe to repeat. */
async function retrying(attempt) {
  for (const end = Date.now() + RETRY_FOR_MS; ; ) {
    try {
      return await attempt();
    } catch (error) {
      if (error instanceof Refusal) throw error;
      if (Date.now() > end) throw new Error(`the outcome is unknown: ${error.message}`);
      await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    }
  }
}

export class Gateway {
  #clockErrorMs = 0;

  constructor(url, token) {
    Object.assign(this, { url, token });
  }

  /** Makes a unary call. Every attempt has the same request. */
  call(method, request = {}) {
    return retrying(async () => {
      const response = await fetch(`${this.url}/quorumex.v1.ExchangeService/${method}`, {
        method: "POST",
        headers: { Authorization: `Bearer ${this.token}`, "Content-Type": "application/json" },
        body: JSON.stringify(request),
        signal: AbortSignal.timeout(ATTEMPT_MS),
      });
      const body = await response.json();
      if (response.ok) return body;
      throw new (TRANSIENT_STATUSES.includes(response.status) ? Error : Refusal)(body.message);
    });
  }

  async setClock() {
    const { time } = await this.call("GetSymbolMap");
    this.#clockErrorMs = Date.now() - Date.parse(time);
  }

  /** Gives an order an id and a first-send time, by which the exchange recognises a resend. */
  newOrder(fields) {
    const firstSentAt = new Date(Date.now() - this.#clockErrorMs).toISOString();
    return { ...fields, clientOrderId: crypto.randomUUID(), firstSentAt };
  }

  async submit(order) {
    return (await this.call("SubmitOrder", order)).result;
  }
}

/** A session, which outlasts its connections. A batch that is resent keeps its number. */
export class TradeStream {
  #gateway;
  #link;
  #session;
  #answered = 0;

  constructor(gateway) {
    this.#gateway = gateway;
  }

  submit(order) {
    return retrying(async () => {
      this.#session ??= (await this.#gateway.call("OpenSession")).session;
      const { results } = await this.#exchange({
        session: this.#session,
        batch: this.#answered + 1,
        confirmed: this.#answered,
        commands: [{ submitOrder: order }],
      });
      this.#answered++;
      return results[0];
    });
  }

  async close() {
    this.#link?.close();
    if (this.#session) await this.#gateway.call("CloseSession", { session: this.#session });
  }

  /** Sends a request, on a new connection if the last has ended, and returns its response. */
  #exchange(request) {
    return new Promise((resolve, reject) => {
      const send = () => this.#link.send(JSON.stringify(request));
      if (this.#link?.readyState === WebSocket.OPEN) {
        send();
      } else {
        const url = `${this.#gateway.url.replace(/^http/, "ws")}/v1/trade`;
        this.#link = new WebSocket(url, ["bearer", this.#gateway.token]);
        this.#link.onopen = send;
      }
      let error = { message: "the connection has ended" };
      this.#link.onmessage = ({ data }) => {
        const message = JSON.parse(data);
        if (message.error) error = message.error;
        else resolve(message);
      };
      this.#link.onclose = ({ code }) => {
        // In a new session, it is the order's id and first-send time that make the resend safe.
        if (error.reason === "UNKNOWN_SESSION") [this.#session, this.#answered] = [undefined, 0];
        else if (code === POLICY_VIOLATION) return reject(new Refusal(error.message));
        reject(new Error(error.message));
      };
    });
  }
}
