// A session on the Trade stream, as docs/api.md describes it: each batch applies exactly once.
// It trades on shard 0, without TLS, and takes its token from QUORUMEX_TOKEN.
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

const protos = loadSync("quorumex/v1/exchange.proto", {
  includeDirs: [fileURLToPath(new URL("../../proto", import.meta.url))],
  longs: Number, // Quantities and ids are below 2^53.
  defaults: true, // Otherwise a quantity of 0 would arrive as undefined.
});
const { ExchangeService } = grpc.loadPackageDefinition(protos).quorumex.v1;

const TIMEOUT_MS = 30_000;
const RESEND_PAUSE_MS = 100;
// Sending the same batches again cannot cure these.
const { INVALID_ARGUMENT, FAILED_PRECONDITION, UNAUTHENTICATED, PERMISSION_DENIED } = grpc.status;
const FATAL = new Set([INVALID_ARGUMENT, FAILED_PRECONDITION, UNAUTHENTICATED, PERMISSION_DENIED]);

function signed(options) {
  const metadata = new grpc.Metadata(options);
  metadata.set("authorization", `Bearer ${process.env.QUORUMEX_TOKEN ?? ""}`);
  return metadata;
}

export class Session {
  #client;
  #id;
  #stream = null;
  #lastBatch = 0;
  #unanswered = []; // Oldest first, which is also the order of the answers.
  #failure = null;

  static async open(address) {
    const session = new Session();
    session.#client = new ExchangeService(address, grpc.credentials.createInsecure(), {
      "grpc.max_reconnect_backoff_ms": 1000, // The default grows to two minutes.
    });
    session.#id = (await session.call("OpenSession", {})).session;
    return session;
  }

  /** Makes a unary call. If the gateway is down, the call waits for it. */
  call(method, request) {
    const metadata = signed({ waitForReady: true });
    const options = { deadline: Date.now() + TIMEOUT_MS };
    return promisify(this.#client[method]).call(this.#client, request, metadata, options);
  }

  /** Sends a batch, and resolves to its response. Keep at most 64 batches unanswered. */
  send(commands) {
    if (this.#failure) return Promise.reject(this.#failure);
    return new Promise((resolve, reject) => {
      const request = { session: this.#id, batch: ++this.#lastBatch, commands };
      const timer = setTimeout(() => this.#giveUp(`no answer in ${TIMEOUT_MS} ms`), TIMEOUT_MS);
      this.#unanswered.push({ request, resolve, reject, timer });
      if (this.#stream) this.#stream.write(request);
      else this.#connect();
    });
  }

  /** Ends the session. Call it once every batch is answered. Orders stay open. */
  async close() {
    this.#stream?.end();
    await this.call("CloseSession", { session: this.#id }).finally(() => this.#client.close());
  }

  #connect() {
    if (this.#stream || this.#unanswered.length === 0) return;
    const stream = (this.#stream = this.#client.Trade(signed()));
    const onBreak = (error) => {
      if (this.#stream !== stream) return; // One break can raise both "error" and "end".
      if (FATAL.has(error?.code)) return this.#giveUp(error.message);
      this.#stream = null;
      setTimeout(() => this.#connect(), RESEND_PAUSE_MS);
    };
    stream.on("error", onBreak).on("end", onBreak);
    stream.on("data", (response) => {
      if (this.#stream !== stream) return; // The next stream will answer this batch again.
      const { resolve, timer } = this.#unanswered.shift();
      clearTimeout(timer);
      resolve(response);
    });
    // Some of these may have been applied. The shard knows them by number, and only answers again.
    for (const { request } of this.#unanswered) stream.write(request);
  }

  // Fails the whole session, since no later batch could apply while an earlier one is missing.
  #giveUp(cause) {
    this.#failure = new Error(`${cause}; unanswered batches may have been applied`);
    this.#stream?.cancel();
    this.#stream = null;
    for (const { reject, timer } of this.#unanswered.splice(0)) {
      clearTimeout(timer);
      reject(this.#failure);
    }
  }
}
