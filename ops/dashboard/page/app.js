// The frame of the page: its header, and which view is shown.

import { pause, signIn, signOut, visitor } from "./api.js";
import * as cluster from "./cluster.js";
import { askToSignIn } from "./dialogs.js";
import { h, name, show } from "./dom.js";
import * as ledger from "./ledger.js";
import * as market from "./market.js";
import * as oms from "./oms.js";

const VIEWS = {
  "#cluster": ["Cluster", cluster],
  "#market": ["Market", market],
  "#oms": ["OMS", oms],
  "#ledger": ["Ledger", ledger],
};
const POLL_MS = 250;

const current = () => (Object.hasOwn(VIEWS, location.hash) ? location.hash : "#cluster");

function draw() {
  const tab = ([href, [title]]) =>
    h("a", { href, "aria-current": href === current() && "page" }, title);
  const who = visitor.me;
  show(
    document.querySelector("header"),
    h("img", { src: "icon.svg", alt: "" }),
    h("h1", "Quorumex"),
    h("nav", Object.entries(VIEWS).map(tab)),
    h("span.summary", cluster.summary()),
    h("span.muted", who && [name(who.subject), ` · ${who.roles.join(", ")}`]),
    h("button", { onclick: who ? signOut : askToSignIn }, who ? "Sign out" : "Sign in"),
  );
  const view = VIEWS[current()][1];
  show(
    document.querySelector("main"),
    h("div.view", { id: current().slice(1) + "-view" }, view.draw()),
  );
}

async function takeToken() {
  const given = location.hash.match(/^#token=(.*)/)?.[1];
  if (given) history.replaceState(null, "", "#cluster");
  if (given || (visitor.token && !visitor.me)) await signIn(given ?? visitor.token).catch(() => {});
}

async function keepPolling(poll) {
  for (;;) {
    await poll().catch(reportError);
    draw();
    await pause(POLL_MS);
  }
}

addEventListener("hashchange", draw);
await takeToken();
keepPolling(() => takeToken().then(cluster.poll));
keepPolling(() => market.poll(current() === "#market"));
keepPolling(() => oms.poll(current() === "#oms"));
keepPolling(() => ledger.poll(current() === "#ledger"));
