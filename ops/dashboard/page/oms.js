// The OMS view: pegs, held stops and algos of every tenant, and the kill switch.

import { call, get, hasRole, visitor } from "./api.js";
import { confirm, signInPrompt } from "./dialogs.js";
import { choice, field, h, name, pill, table } from "./dom.js";
import { count, duration, sentence, word } from "./format.js";

const POLL_MS = 1500; // Each poll is a read on every leader.
const COMMON = ["Symbol", "Account", "Order", "Side"];
const SWITCH = [
  ["false", "Disable it, and cancel all its orders"],
  ["true", "Enable it"],
];

const filter = { symbol: "", account: "" };
let managed = { kinds: {}, problems: [] };
let dueAt = 0;

export async function poll(isShown) {
  if (!isShown || !hasRole("operator") || Date.now() < dueAt) return;
  dueAt = Date.now() + POLL_MS;
  managed = await get("managed", filter).catch((error) => ({
    ...managed,
    problems: [error.message],
  }));
}

export function draw() {
  if (!hasRole("operator"))
    return signInPrompt("This view shows every tenant's orders, so it needs an operator's token.");
  const input = (key) => {
    const oninput = (event) => ([filter[key], dueAt] = [event.target.value, 0]);
    return field(
      sentence(key),
      h("input", { type: "search", placeholder: "All", value: filter[key], oninput }),
    );
  };
  const problem = managed.problems.join("; ");
  return [
    h("p.banner", { role: "alert" }, problem && `Some orders may be missing: ${problem}.`),
    h(
      "section.card.row",
      h("div.filters", input("symbol"), input("account")),
      h("button.danger", { onclick: killSwitch }, "Kill switch…"),
    ),
    list("algos", "Algos", ["Plan", ">Limit", "Filled", ">Slices", "State", ">"], algo),
    list("pegs", "Pegs", [">Open", "Follows", ">Offset", ">Limit", ">Working at", "State"], peg),
    list("stops", "Held orders", [">Open", "Type", ">Fires at", ">Trail", ">Limit"], stop),
  ];
}

function list(kind, title, headings, cells) {
  const { count: total = 0, orders = [] } = managed.kinds[kind] ?? {};
  const extent =
    total > orders.length ? `the first ${orders.length} of ${count(total)}` : count(total);
  const rows = orders.map((order) => [...common(order), ...cells(order)]);
  return h(
    "section.card",
    { id: kind },
    h("h3", title, " ", h("span.muted", extent)),
    rows.length
      ? h("div.list", table([...COMMON, ...headings], rows))
      : h("p.muted", managed.kinds[kind] ? "There are none." : "No shard has answered."),
  );
}

function common(order) {
  const side = word(order.side, "SIDE_");
  const account = [name(order.account), " ", h("span.muted", name(order.tenant))];
  return [
    h("strong", name(order.symbol)),
    account,
    name(order.client_order_id),
    h(`span.${side}`, sentence(side)),
  ];
}

function algo(order) {
  const { duration_ms, percent } = order.instructions;
  const type = order.type.replace("ORDER_TYPE_", "");
  const max = BigInt(order.filled_qty) + BigInt(order.open_qty);
  return [
    percent ? `${type}, ${percent}% of volume` : `${type} over ${duration(duration_ms)}`,
    order.price || "–",
    [
      h("progress", { value: order.filled_qty, max }),
      `${count(order.filled_qty)} of ${count(max)}`,
    ],
    order.slice_count,
    order.paused ? pill("warn", "Paused") : pill("good", "Running"),
    h("button", { onclick: () => pauseOrResume(order) }, order.paused ? "Resume…" : "Pause…"),
  ];
}

function peg({ open_qty, instructions, price, working_price, held }) {
  const outside = instructions.reference.endsWith("EXTERNAL") ? ", outside" : "";
  const follows = sentence(word(instructions.peg, "PEG_TYPE_")) + outside;
  const state = held ? pill("warn", "Suspended") : pill("good", "Working");
  return [
    count(open_qty),
    follows,
    instructions.offset || "–",
    price || "–",
    working_price || "–",
    state,
  ];
}

function stop({ open_qty, type, stop_price, instructions, price }) {
  return [
    count(open_qty),
    sentence(word(type, "ORDER_TYPE_")),
    stop_price || "–",
    instructions.trail || "–",
    price || "–",
  ];
}

function pauseOrResume({ tenant, account, symbol, client_order_id, paused }) {
  const verb = paused ? "Resume" : "Pause";
  confirm({
    title: [`${verb} `, name(client_order_id), "?"],
    body: h(
      "p",
      "It is ",
      name(account),
      "'s, on ",
      name(symbol),
      paused ? ". It sends slices again." : ". It sends no slice until it is resumed.",
    ),
    verb,
    act: async () => {
      await call(`${verb}Order`, { account, symbol, client_order_id }, tenant);
      dueAt = 0;
      return [name(client_order_id), paused ? " is running" : " is paused"];
    },
  });
}

function killSwitch() {
  confirm({
    title: "Use an account's kill switch?",
    body: [
      h("p", "It acts on every shard. Enabling the account again brings no order back."),
      field("Account", h("input", { name: "account", value: filter.account, required: true })),
      field("Tenant", h("input", { name: "tenant", value: visitor.me.tenant, required: true })),
      field("Action", choice({ name: "enabled" }, SWITCH)),
    ],
    verb: "Confirm",
    isDangerous: true,
    act: async ({ account, tenant, enabled }) => {
      await call("SetAccount", { account, enabled: enabled === "true" }, tenant);
      dueAt = 0;
      return [name(account), enabled === "true" ? " is enabled" : " is disabled"];
    },
  });
}
