"""Has the installed release write a cluster and a backup, and stores them with its own answers.

Run it once for each release, with that release and its `kafka` extra installed:

    PYTHONPATH=tests .venv/bin/python -m released.make_data

It writes data/VERSION/, which then never changes. Keys and logs are left out. Nothing in the data
depends on the day on which it is opened: every timer is either due within a minute, or paused, or
changes nothing, and retention is switched off.
"""

import io
import json
import lzma
import shutil
import tarfile
import tempfile
from datetime import UTC, datetime, timedelta
from decimal import Decimal as D
from functools import partial
from pathlib import Path

import quorumex
from quorumex.client import (
    AddInstrument,
    CancelOnDisconnect,
    Leg,
    MarketState,
    MidpointGrid,
    MultiLeg,
    NewOrder,
    OrderType,
    Pause,
    PegType,
    Reference,
    SetAccount,
    SetMarketState,
    SetQuote,
    Side,
    TimeInForce,
    Trigger,
)
from released import kafka, scenario
from released.local_cluster import operator_client, up
from released.scenario import MOVED, TIMED, UNMOVED
from support.processes import run, wait_for

BUY, SELL = Side.BUY, Side.SELL
YEAR_MS = 365 * 86_400_000
DUE_MS = 30_000  # Longer than it takes to write the data and stop.
SETTINGS = f"""\
storage.segment_bytes = 65536
archive.max_age_ms = {1 << 50}

[[posttrade.fees]]
bps = 2.5
cap = 1
"""


def order(symbol, account, id, side, qty, price=None, tif=TimeInForce.GTC, **fields):
    return NewOrder(account, symbol, side, qty, price and D(price), id, tif=tif, **fields)


def open_orders(symbol):
    """Yield commands that leave a managed order of every type open."""
    new = partial(order, symbol)
    alice, peg = partial(new, "alice"), partial(new, "alice", type=OrderType.PEG)
    yield SetQuote(symbol, D("9.94"), D("10.08"))
    for level in range(5):
        yield new("maker", f"bid-{level}", BUY, 100, D("9.90") - D(level) / 10)
        yield new("maker", f"ask-{level}", SELL, 100, D("10.10") + D(level) / 10)
    yield new("bob", "first-fill", BUY, 10, "10.10")
    yield new("carol", "within-the-limit", BUY, 20, "9.00")

    yield new("maker", "for-the-bracket", SELL, 15, "10.00")
    yield alice("bracket", BUY, 15, "10.00", take_profit=D("10.25"), stop_loss=D("9.65"))
    yield alice("unfilled-bracket", BUY, 10, "9.75", take_profit=D(11), stop_loss=D(9))
    yield alice("group-limit", SELL, 10, "10.15", group="exit")
    yield alice("group-stop", SELL, 10, type=OrderType.STOP, stop_price=D("9.55"), group="exit")
    yield alice("iceberg", SELL, 50, "10.20", display_qty=10)
    yield alice("paused-iceberg", BUY, 50, "9.80", display_qty=10)
    yield alice("hidden", BUY, 10, "9.85", hidden=True)
    yield alice("stop", SELL, 10, type=OrderType.STOP, stop_price=D("9.80"))
    yield alice("stop-limit", BUY, 10, "10.25", type=OrderType.STOP_LIMIT, stop_price=D("10.20"))
    trailing = {"type": OrderType.TRAILING_STOP, "trail": D("0.40")}
    yield alice("trailing", SELL, 10, **trailing)
    on_the_quote = {"trigger": Trigger.BID, "reference": Reference.EXTERNAL}
    yield alice("trailing-quote", SELL, 10, limit_offset=D("0.05"), **trailing, **on_the_quote)
    yield peg("peg-primary", BUY, 10, peg=PegType.PRIMARY, offset=D("-0.02"))
    yield peg("peg-market", BUY, 10, "9.95", peg=PegType.MARKET, offset=D("-0.50"))
    yield peg("peg-midpoint", BUY, 10, peg=PegType.MIDPOINT, offset=D("-0.05"))
    yield peg("peg-dark", SELL, 10, peg=PegType.DARK, reference=Reference.EXTERNAL)
    yield alice("twap", BUY, 12, "10.10", type=OrderType.TWAP, duration_ms=YEAR_MS, slices=4)
    yield alice("vwap", BUY, 12, "10.10", type=OrderType.VWAP, duration_ms=YEAR_MS, profile=[1, 2])
    yield alice("pov", BUY, 12, "10.10", type=OrderType.POV, percent=D(10), interval_ms=YEAR_MS)
    yield from (Pause("alice", symbol, name) for name in scenario.RESUMED)


def timed_orders():
    """Yield orders with running timers. Those of `timed` and `absent` end soon after the stop."""
    new, due = partial(order, TIMED), datetime.now(UTC) + timedelta(milliseconds=DUE_MS)
    yield new("maker", "ask", SELL, 100, "5")
    yield new("timed", "twap", BUY, 10, "5", type=OrderType.TWAP, duration_ms=2 * DUE_MS, slices=2)
    yield new("timed", "gtd", BUY, 10, "4", TimeInForce.GTD, expire_at=due)
    yield new("absent", "bid", BUY, 10, "3")
    yield new("slow", "pov", BUY, 10, "1", type=OrderType.POV, percent=D(10), interval_ms=YEAR_MS)
    yield CancelOnDisconnect("absent", DUE_MS)


def execute(client, *commands):
    for command in commands:
        result = client.execute(command)
        assert not result.rejected, (command, result)


def write_cluster(folder):
    root, settings = folder / "cluster", folder / "settings.toml"
    settings.write_text(SETTINGS)
    with up(root, "--shards", 2, "--config", settings) as address:
        client = operator_client(root, address)  # It is closed last, so its sessions stay open.
        band = {"band_percent": D(50), "reference_price": D(10)}
        execute(client, AddInstrument(MOVED, midpoint_grid=MidpointGrid.HALF_TICK, **band))
        execute(client, AddInstrument(UNMOVED), AddInstrument(TIMED), *open_orders(MOVED))
        run("snapshot", "--dir", root)

        homes = {each.symbol: each.shard for each in client.instruments()}
        assert homes[MOVED] == homes[UNMOVED]
        execute(client, *open_orders(UNMOVED))
        legs = [Leg(MOVED, SELL, 1, D("9.90")), Leg(UNMOVED, SELL, 1, D("9.90"))]
        execute(client, MultiLeg("bob", legs, "pair"), SetMarketState(MOVED, MarketState.CLOSED))
        run("move", MOVED, "--to", 1 - homes[MOVED], "--dir", root)
        execute(client, SetMarketState(MOVED, MarketState.OPEN))
        execute(client, SetAccount("carol", credit_limit=D(5000)), SetAccount("disabled", False))
        execute(client, SetAccount("alice", credit_limit=D(1_000_000)))
        with kafka.publishing(root):
            wait_for(lambda: kafka.checkpoint(root).get("moves"), "a checkpoint after the move")
        with operator_client(root, address) as leaving:
            execute(leaving, *timed_orders())
        run("backup", folder / "backup", "--dir", root)

        for symbol in (MOVED, UNMOVED):  # These are in no snapshot.
            execute(client, order(symbol, "bob", "last-fill", SELL, 3, "9.90"))
            execute(client, order(symbol, "bob", "last-bid", BUY, 7, "9.70"))
        run("reconcile", "--dir", root)
        assert len(client.open_orders("timed")) == 2, "this machine is too slow for DUE_MS"
    client.close()
    for name in ("keys", "logs"):
        shutil.rmtree(root / name)
    for node in scenario.NODES:
        for log in ("inputs", "events"):
            (folder / f"{log}-of-node-{node}.jsonl").write_text(scenario.dump(root, log, node))


def pack(folder):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name, filter=anonymous)
    return lzma.compress(packed.getvalue())


def main():
    target = Path(__file__).with_name("data") / quorumex.__version__
    assert not target.exists(), f"{target} is released, and never changes"
    with tempfile.TemporaryDirectory() as scratch:
        written, archive = Path(scratch, "written"), Path(scratch, "stored.tar.xz")
        written.mkdir()
        write_cluster(written)
        archive.write_bytes(pack(written))
        folder = scenario.unpack(archive, Path(scratch, "copy"))
        answers = {
            "cluster": scenario.resume_cluster(folder),
            "backup": scenario.restore_backup(folder),
        }
        target.mkdir(parents=True)
        shutil.copy(archive, target)
        text = json.dumps(answers, indent=1)
        (target / "answers.json.xz").write_bytes(lzma.compress(text.encode()))


if __name__ == "__main__":
    main()
