// The market view: depth and trades from the conflated feed, and an order ticket.

import { call, feed, hasRole, pause, visitor } from "./api.js";
import { confirm, signInPrompt } from "./dialogs.js";
import { choice, field, h, name, pill, submitting, svg, table } from "./dom.js";
import { aligner, clock, count, seconds, sentence, word } from "./format.js";

const LEVELS = 14;
const LISTING_MS = 5000;
const RETRY_MS = 1000;
const TONES = { open: "good", auction: "accent", halted: "bad", closed: "plain" };
const TIFS = ["DAY", "GTC", "IOC", "FOK"].map((tif) => [`TIME_IN_FORCE_${tif}`, tif]);

let symbols = null;
let listedAt = 0;
let listingProblem = "";
let symbol = "";
let book = null; // The shown symbol's book. Its `stop` aborts its feed.
let ticket = { tone: "muted", text: "" };

export async function poll(isShown) {
  const wanted = isShown && visitor.me ? symbol : "";
  if ((book?.symbol ?? "") !== wanted) {
    book?.stop.abort();
    book = wanted ? watch(wanted) : null;
  }
  if (isShown && visitor.me && Date.now() > listedAt + LISTING_MS) {
    listedAt = Date.now();
    list();
  }
}

async function list() {
  try {
    symbols = (await call("ListInstruments")).instruments.map((each) => each.symbol);
    symbol ||= symbols[0] ?? "";
    listingProblem = "";
  } catch (error) {
    listingProblem = error.message;
  }
}

function watch(symbol) {
  const book = {
    symbol,
    bids: new Map(),
    asks: new Map(),
    trades: [],
    stop: new AbortController(),
  };
  (async () => {
    while (!book.stop.signal.aborted) {
      try {
        for await (const update of feed(symbol, book.stop.signal)) apply(book, update);
      } catch (error) {
        book.problem = error.message;
        await pause(RETRY_MS);
      }
    }
  })();
  return book;
}

function apply(book, update) {
  for (const side of ["bids", "asks"]) {
    if (update.is_snapshot) book[side].clear();
    for (const { price, qty } of update[side]) {
      if (qty === "0") book[side].delete(price);
      else book[side].set(price, qty);
    }
  }
  if (update.trade_count > 0) {
    const at = update.time ? seconds(update.time) : Date.now() / 1000;
    const trend = Math.sign(update.last_price - (book.last || update.last_price));
    book.trades = [{ ...update, at, trend }, ...book.trades.slice(0, LEVELS - 1)];
  }
  Object.assign(book, {
    last: update.last_price,
    state: word(update.state, "MARKET_STATE_"),
    problem: "",
  });
}

export function draw() {
  if (!visitor.me) return signInPrompt("Market data needs a token, of any role.");
  const problem = book?.problem || listingProblem;
  const banner = h(
    "p.banner",
    { role: "alert" },
    problem && `This may be out of date: ${problem}.`,
  );
  const known = (symbols ?? []).map((each) => [each, each]);
  const onchange = (event) => (symbol = event.target.value);
  const chooser = symbols
    ? choice({ onchange, "aria-label": "Symbol" }, known, symbol)
    : h("input", { onchange, placeholder: "Symbol" });
  if (symbols?.length === 0)
    return [
      banner,
      h(
        "section.card.empty",
        h("p", "No symbol is listed yet."),
        h("pre", "quorumex instrument ACME"),
      ),
    ];
  return [
    banner,
    h(
      "section.card.row",
      h(
        "h2",
        chooser,
        h("span.leader", book?.last || "–"),
        book?.state && pill(TONES[book.state], sentence(book.state)),
      ),
      h("div.buttons", hasRole("operator") && book?.state && haltButton(book)),
    ),
    h(
      "div.columns",
      h(
        book?.problem ? "section.card.stale" : "section.card",
        h("h3", "Depth"),
        book?.state ? depth(book) : h("p.muted", "Waiting for the feed."),
      ),
      h("section.card", h("h3", "Trades"), book && trades(book)),
      h("section.card", h("h3", "Order ticket"), ticketForm()),
    ),
  ];
}

function depth({ bids, asks }) {
  const best = (levels, sign) => [...levels].sort(([a], [b]) => sign * (a - b)).slice(0, LEVELS);
  const [buys, sells] = [best(bids, -1), best(asks, 1)];
  const most = Math.max(...[...buys, ...sells].map(([, qty]) => qty));
  const pad = aligner([...buys, ...sells].map(([price]) => price));
  const bar = (kind, qty) => {
    const width = (100 * qty) / most;
    const rect = svg(`rect.${kind}`, { x: kind === "buy" ? 100 - width : 0, width, height: 1 });
    return h(
      "span.level",
      svg("svg", { viewBox: "0 0 100 1", preserveAspectRatio: "none" }, rect),
      h("span", count(qty)),
    );
  };
  const rows = Array.from({ length: Math.max(buys.length, sells.length) }, (_, n) => [
    ...(buys[n] ? [bar("buy", buys[n][1]), h("span.buy", pad(buys[n][0]))] : ["", ""]),
    ...(sells[n] ? [h("span.sell", pad(sells[n][0])), bar("sell", sells[n][1])] : ["", ""]),
  ]);
  return rows.length
    ? h("div.depth", table([">Size", ">Bid", "Ask", "Size"], rows))
    : h("p.muted", "The book is empty.");
}

function trades({ trades }) {
  const pad = aligner(trades.map((each) => each.last_price));
  const price = ({ trend, last_price }) =>
    h(["span.sell", "span", "span.buy"][trend + 1], pad(last_price));
  const rows = trades.map((each) => [
    clock(each.at),
    price(each),
    count(each.volume),
    each.trade_count,
  ]);
  return rows.length
    ? table(["Time", ">Last price", ">Volume", ">Trades"], rows)
    : h("p.muted", "None since this page opened.");
}

function ticketForm() {
  if (!hasRole("trader", "operator"))
    return h("p.muted", "Placing an order needs the trader role.");
  const send = (side, text) =>
    h(
      `button.${side.toLowerCase()}`,
      { name: "side", value: `SIDE_${side}`, disabled: ticket.isSending },
      text,
    );
  return h(
    "form",
    { onsubmit: submitting(place) },
    h("button", { hidden: true, disabled: true }), // So that Enter chooses no side.
    field("Account", h("input", { name: "account", value: visitor.me.subject, required: true })),
    field(
      "Quantity",
      h("input", { name: "qty", inputmode: "numeric", pattern: "[0-9]+", required: true }),
    ),
    field("Limit price", h("input", { name: "price", inputmode: "decimal", required: true })),
    field("Time in force", choice({ name: "tif" }, TIFS)),
    h("div.buttons.wide", send("BUY", "Buy"), send("SELL", "Sell")),
    h(`p.outcome.${ticket.tone}`, { role: "status" }, ticket.text),
  );
}

async function place(fields) {
  const id = `web-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(36)}`;
  ticket = { tone: "muted", text: "Sending…", isSending: true };
  try {
    const { result } = await call("SubmitOrder", { ...fields, symbol, client_order_id: id });
    const amounts = `${count(result.filled_qty)} filled, ${count(result.open_qty)} open`;
    ticket = {
      tone: "good",
      text: `Order ${id} is ${word(result.status, "ORDER_STATUS_")}: ${amounts}.`,
    };
  } catch (error) {
    ticket = { tone: "bad", text: `Order ${id}: ${error.message}.` };
  }
}

function haltButton({ symbol, state }) {
  const isHalting = state === "open" || state === "auction";
  const verb = isHalting ? "Halt" : "Open";
  const action = {
    title: [`${verb} `, name(symbol), "?"],
    body: h(
      "p",
      isHalting
        ? "Its orders stay in the book, and only cancels are taken."
        : "Trading starts at once.",
    ),
    verb,
    isDangerous: isHalting,
    act: async () => {
      await call("SetMarketState", {
        symbol,
        state: `MARKET_STATE_${isHalting ? "HALTED" : "OPEN"}`,
      });
      return [name(symbol), isHalting ? " is halted" : " is open"];
    },
  };
  return h("button", { onclick: () => confirm(action) }, `${verb}…`);
}
