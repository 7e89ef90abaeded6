// The ledger view: the leaderboard, and one account's rank, positions and trades.

import { call, hasRole, visitor } from "./api.js";
import { confirm, say, signInPrompt } from "./dialogs.js";
import { field, h, name, pill, table } from "./dom.js";
import { clock, count, money, seconds, sentence, word } from "./format.js";

const POLL_MS = 1000;
const PAGE = 12;
const NOTABLE_LAG = 20_000;
const EXPORTED = ["trade_id", "time", "symbol", "side", "qty", "price", "fee", "id", "order_id"];

let account = null; // By default, the visitor's own.
let pages = [""]; // The page tokens, from the newest page to the one that is shown.
let found = {};
let problem = "";
let dueAt = 0;
let picks = 0; // The input is made anew after a click, since it would keep what was typed.

const chosen = () => account ?? visitor.me.subject;
const mayRead = () => hasRole("trader", "viewer", "operator");

export async function poll(isShown) {
  if (!mayRead()) found = {};
  if (!isShown || !mayRead() || Date.now() < dueAt) return;
  dueAt = Date.now() + POLL_MS;
  const about = { account: chosen() };
  const answers = await Promise.allSettled([
    call("GetLeaderboard"),
    ...(about.account
      ? [
          call("GetRank", about),
          call("ListPositions", about),
          call("ListExecutions", { ...about, page_size: PAGE, page_token: pages.at(-1) }),
        ]
      : []),
  ]);
  const [board, rank, held, history] = answers.map((answer) => answer.value);
  found = { board, rank, held, history };
  problem = answers.find((answer) => answer.reason)?.reason.message ?? "";
  if (!problem && board.lag_events > NOTABLE_LAG)
    problem = `this is ${count(board.lag_events)} events behind`;
}

export function draw() {
  if (!mayRead())
    return signInPrompt("This view needs a trader's, a viewer's or an operator's token.");
  const oninput = (event) => choose(event.target.value);
  const standing = found.rank?.standing;
  return [
    h("p.banner", { role: "alert" }, problem && `${sentence(problem)}.`),
    h(
      "div.ledger",
      leaderboard(found.board),
      h(
        "div.view",
        h(
          "section.card.row",
          field("Account", h("input", { id: `account-${picks}`, value: chosen(), oninput })),
          h(
            "h2",
            standing
              ? [h("span.leader", `Rank ${count(standing.rank)}`), gain(standing.profit)]
              : found.rank && pill("plain", "No trade in this round"),
          ),
        ),
        h(
          "section.card",
          { id: "positions" },
          h("h3", "Positions"),
          positions(found.held?.positions),
        ),
        trades(found.history),
      ),
    ),
  ];
}

function choose(text) {
  [account, pages, dueAt] = [text, [""], 0];
}

const none = (answer) => h("p.muted", answer ? "There are none." : "Not known.");

function gain(amount) {
  return h(
    amount > 0 ? "span.good" : amount < 0 ? "span.bad" : "span",
    { title: amount },
    money(amount),
  );
}

function leaderboard(board) {
  const link = (text) => h("button.link", { onclick: () => (choose(text), picks++) }, name(text));
  const rows = (board?.standings ?? []).map((each) => [
    each.rank,
    link(each.account),
    gain(each.profit),
  ]);
  const since = board?.round_start && new Date(board.round_start).toLocaleString("en-GB");
  return h(
    "section.card",
    { id: "leaderboard" },
    h(
      "div.row",
      h("h3", "Leaderboard"),
      hasRole("operator") && h("button", { onclick: newRound }, "New round…"),
    ),
    h(
      "p.muted",
      board && `${count(board.ranked_accounts)} ranked${since ? `, since ${since}` : ""}`,
    ),
    rows.length > 0 && h("div.ranks", table(["Rank", "Account", ">Profit"], rows)),
  );
}

function positions(held) {
  const row = (each) => [
    h("strong", name(each.symbol)),
    count(each.qty),
    each.average_cost ? money(each.average_cost, 4) : "–",
    each.mark || "–",
    gain(each.realised),
    gain(each.unrealised),
    money(each.fees),
    gain(each.profit),
  ];
  const headings = [
    "Symbol",
    ">Quantity",
    ">Average cost",
    ">Mark",
    ">Realised",
    ">Unrealised",
    ">Fees",
    ">Profit",
  ];
  return held?.length ? table(headings, held.map(row)) : none(held);
}

function trades(history) {
  const row = (each) => {
    const side = word(each.side, "SIDE_");
    return [
      clock(seconds(each.time)),
      name(each.symbol),
      h(`span.${side}`, sentence(side)),
      count(each.qty),
      each.price,
      money(each.fee),
      h("span.muted", each.trade_id),
    ];
  };
  const turn = (text, to, isAllowed) =>
    h("button", { onclick: () => ([pages, dueAt] = [to, 0]), disabled: !isAllowed }, text);
  const [rows, next] = [history?.executions.map(row) ?? [], history?.next_page_token];
  return h(
    "section.card",
    { id: "trades" },
    h(
      "div.row",
      h("h3", "Trades"),
      h(
        "div.buttons",
        turn("Newer", pages.slice(0, -1), pages.length > 1),
        turn("Older", [...pages, next], next && next !== pages.at(-1)),
        h(
          "button",
          {
            onclick: () =>
              exportTrades(chosen()).catch((error) => say(`The export failed: ${error.message}`)),
            disabled: !rows.length,
          },
          "Export CSV",
        ),
      ),
    ),
    rows.length
      ? table(["Time", "Symbol", "Side", ">Quantity", ">Price", ">Fee", ">Trade"], rows)
      : none(history),
  );
}

async function exportTrades(account) {
  // A spreadsheet would take some of users' text for a formula.
  const text = (value) => `"${value.replace(/^(?=\s*[=+@-])/, "'").replaceAll('"', '""')}"`;
  const lines = [EXPORTED.join(",")];
  let page_token = "";
  do {
    const page = await call("ListExecutions", { account, page_size: 1000, page_token });
    for (const each of page.executions) {
      const row = {
        ...each,
        symbol: text(each.symbol),
        id: text(each.client_order_id),
        side: word(each.side, "SIDE_"),
      };
      lines.push(EXPORTED.map((column) => row[column]).join(","));
    }
    page_token = page.next_page_token;
  } while (page_token);
  const href = URL.createObjectURL(new Blob([lines.join("\n"), "\n"], { type: "text/csv" }));
  h("a", { href, download: "trades.csv" }).click();
  URL.revokeObjectURL(href);
}

function newRound() {
  confirm({
    title: "Start a new round?",
    body: h(
      "p",
      "The leaderboard of ",
      name(visitor.me.tenant),
      " then counts only later trades. This cannot be undone.",
    ),
    verb: "Start",
    isDangerous: true,
    act: () => call("ResetLeaderboard").then(() => "A new round has begun"),
  });
}
