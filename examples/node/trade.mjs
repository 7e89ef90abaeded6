// Trades until standard input ends (Ctrl-D), then checks that nothing was lost or applied twice.
// Kill the leader or the gateway meanwhile. Run `npm install --no-package-lock` here first.
// It needs a cluster of one shard, and an operator's token in QUORUMEX_TOKEN.
import { randomUUID } from "node:crypto";
import { Session } from "./session.mjs";

const PIPELINE = 8;
const ASK_QTY = 1e12; // Too large to run out.
const symbol = `NODE-${randomUUID().slice(0, 8)}`; // So that runs can share a cluster.
const ask = { account: "alice", symbol, clientOrderId: "ask" };
const bid = { account: "bob", symbol, side: "SIDE_BUY", qty: 2, price: "10.25" };
const print = (line) => console.log(JSON.stringify(line));

async function execute(session, commands) {
  const response = await session.send(commands);
  const rejected = response.results.find((result) => result.reason);
  if (rejected) throw new Error(`${rejected.reason}: ${rejected.message}`);
  return response;
}

async function main(address) {
  const session = await Session.open(address);
  await execute(session, [
    { addInstrument: { symbol } },
    { submitOrder: { ...ask, side: "SIDE_SELL", qty: ASK_QTY, price: bid.price } },
  ]);

  const acknowledged = { filledQty: 0, openQty: ASK_QTY };
  async function keepTrading() {
    while (!process.stdin.readableEnded) {
      const { batch, results } = await execute(session, [
        { submitOrder: { ...bid, clientOrderId: randomUUID() } },
        // With no request id, only the session keeps this from applying twice.
        { reduceOrder: { ...ask, qty: 1 } },
      ]);
      // Keep our own count: the reduce's `openQty` would agree with a doubled command.
      acknowledged.filledQty += results[0].filledQty;
      acknowledged.openQty -= results[0].filledQty + 1;
      print({ batch, ...acknowledged });
    }
  }
  process.stdin.resume();
  await Promise.all(Array.from({ length: PIPELINE }, keepTrading));

  const { filledQty, openQty } = (await session.call("GetOrder", ask)).order;
  const ok = filledQty === acknowledged.filledQty && openQty === acknowledged.openQty;
  print({ ok, acknowledged, found: { filledQty, openQty } });
  process.exitCode = ok ? 0 : 1;
  await session.close();
}

if (process.argv.length !== 3) {
  console.error("usage: node trade.mjs HOST:PORT");
  process.exit(2);
}
await main(process.argv[2]).catch((error) => {
  console.error(error.message);
  process.exit(1);
});
