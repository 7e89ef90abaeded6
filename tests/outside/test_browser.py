"""The dashboard in a real Chromium. bench/dashboard.py times how soon it shows a failover."""

import csv
from decimal import Decimal
from importlib.util import find_spec

import pytest

from quorumex.client import AddInstrument, MarketState, NewOrder, OrderType, PegType, Side
from quorumex.cluster.settings import Bootstrap
from quorumex.ops.config.file import Tunables
from support.browser import CHROMIUM, browser_page
from support.clusters import (
    background,
    client_of,
    leader_of,
    run,
    running_cluster,
    token_for,
    wait_for,
)

pytestmark = [
    pytest.mark.outside,
    pytest.mark.skipif(
        not (CHROMIUM and find_spec("playwright")), reason="needs Chromium and Playwright"
    ),
]

MARKUP = "<img/src=x/onerror=alert(1)>&amp;"


def see(page, where, text):
    """Wait until an element that matches the selector `where` has the text."""
    page.locator(where).filter(has_text=text).first.wait_for()


def confirm(page, button, verb, outcome, **fields):
    """Press a button, fill in its dialog, press `verb` there, and wait for the outcome's text."""
    page.get_by_role("button", name=button).click()
    for name, value in fields.items():
        page.locator(f"dialog [name={name}]").fill(value)
    page.locator("dialog").get_by_role("button", name=verb).click()
    see(page, "output", outcome)


def test_it_shows_who_leads_and_why_until_nothing_is_left(tmp_path):
    with (
        running_cluster(tmp_path, dashboard=True) as cluster,
        browser_page(cluster.file.dashboard_url()) as page,
    ):
        see(page, ".summary", "Healthy")
        assert page.get_by_role("button", name="Transfer").count() == 0
        cluster.kill(old := leader_of(cluster))
        see(page, ".why", f"{old.name} went down")
        see(page, ".leader", f"{leader_of(cluster).name} leads")
        see(page, ".why", "Orders stalled for")
        see(page, ".problems", f"{old.name} is down")

        cluster.start(old)
        see(page, ".summary", "Healthy")
        run("chaos", "run", "freeze", "--dir", tmp_path, "--out", tmp_path / "reports")
        see(page, ".events", "drill: freeze")
        see(page, ".events", "frozen or cut off")

        cluster.kill(cluster.gateway)
        see(page, ".summary", "No gateway")
        cluster.kill(*cluster.nodes.values())
        see(page, ".problems", "0 of 3 nodes answer")
        see(page, ".events", "frozen or cut off")
        cluster.kill(cluster.dashboard)
        see(page, ".banner", "does not answer")


def test_it_shows_a_new_node_copying(tmp_path):
    slow = Tunables(bootstrap=Bootstrap(bytes_per_second=1024))
    with running_cluster(tmp_path, slow, dashboard=True) as cluster, client_of(cluster) as client:
        client.execute(AddInstrument("X"))
        for _ in range(2000):
            answer = client.send(NewOrder("ann", "X", Side.BUY, 1, Decimal(1)))
        answer.result()
        run("snapshot", "--dir", tmp_path)
        with (
            browser_page(cluster.file.dashboard_url()) as page,
            background("replace", 3, "--dir", tmp_path),
        ):
            see(page, "tr:has-text('Learner')", "Copying")


def test_an_operator_trades_and_acts_and_users_text_stays_text(tmp_path):
    with (
        running_cluster(tmp_path, dashboard=True, ledger=True) as cluster,
        client_of(cluster) as client,
    ):
        client.execute(AddInstrument(MARKUP))
        client.execute(NewOrder("ann", MARKUP, Side.SELL, 70, Decimal("10.25")))
        owner = client_of(cluster, token_for(cluster, MARKUP, tenant="other"))
        with owner, browser_page(cluster.file.dashboard_url()) as page:
            for terms in (
                {"id": MARKUP, "type": OrderType.TWAP, "duration_ms": 3_600_000, "slices": 2},
                {"type": OrderType.PEG, "peg": PegType.MARKET, "offset": Decimal(-1)},
                {"type": OrderType.STOP_LIMIT, "stop_price": Decimal(77)},
            ):
                assert not owner.execute(
                    NewOrder(MARKUP, MARKUP, Side.BUY, 8, Decimal(5), **terms)
                ).rejected
            token = token_for(cluster, "sre", "operator")
            confirm(page, "Sign in", "Sign in", "Signed in", token=token)

            old = leader_of(cluster)
            confirm(page, "Transfer leadership…", "Transfer", "leads shard 0")
            see(page, ".why", f"{old.name} handed over")
            confirm(page, "Snapshot…", "Take snapshot", "has a snapshot")

            page.get_by_role("link", name="Market").click()
            see(page, ".depth", "10.25")
            page.get_by_label("Quantity").fill("30")
            page.get_by_label("Limit price").fill("10.30")
            page.get_by_role("button", name="Buy").click()
            see(page, ".outcome", "30 filled")
            see(page, ".depth tr:has-text('10.25')", "40")
            see(page, "section:has(h3:text('Trades')) td", "30")
            page.get_by_role("button", name="Halt…").click()
            page.get_by_role("button", name="Cancel").click()
            assert client.book(MARKUP).state is MarketState.OPEN
            confirm(page, "Halt…", "Halt", f"{MARKUP} is halted")
            assert client.book(MARKUP).state is MarketState.HALTED
            confirm(page, "Open…", "Open", f"{MARKUP} is open")

            page.get_by_role("link", name="OMS").click()
            see(page, "#pegs", MARKUP)
            see(page, "#stops", "77")
            confirm(page, "Pause…", "Pause", f"{MARKUP} is paused")
            assert owner.order(MARKUP, MARKUP, MARKUP).paused
            assert page.locator("main img, dialog img, output img").count() == 0
            confirm(page, "Kill switch…", "Confirm", "is disabled", account=MARKUP, tenant="other")
            assert not owner.open_orders(MARKUP)
            wait_for(lambda: page.get_by_text("There are none.").count() == 3)

            client.execute(NewOrder("bob", MARKUP, Side.BUY, 1, Decimal(11), id='=1,"x"'))
            page.get_by_role("link", name="Ledger").click()
            see(page, "#positions", MARKUP)
            page.locator("#leaderboard").get_by_role("button", name="bob").click()
            see(page, ".leader", "Rank 2")
            with page.expect_download() as download:
                page.get_by_role("button", name="Export CSV").click()
            [row] = csv.DictReader(download.value.path().read_text().splitlines())
            assert (row["id"], row["symbol"], row["qty"]) == ('\'=1,"x"', MARKUP, "1")
            confirm(page, "New round…", "Start", "has begun")
            see(page, "#leaderboard", "0 ranked")
