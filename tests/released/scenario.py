"""What is done to a release's data, both by that release (make_data.py) and by today's code.

The answers of the release are stored, and today's must equal them. So a change here needs a new
function for the new release's data; the old answers cannot be made again by later code.
"""

import tarfile
from decimal import Decimal
from enum import Enum

import msgspec

from quorumex.client import Amend, Cancel, NewOrder, Resume, SetQuote, Side, TimeInForce
from released.local_cluster import operator_client, up
from support.processes import run, wait_for

ACCOUNTS = ("maker", "alice", "bob", "carol", "dave", "disabled", "timed", "absent", "slow")
MOVED, UNMOVED, TIMED = "ZED", "BOLT", "TIME"
NODES = (1, 4)  # One of each shard.
RESUMED = ("twap", "vwap", "pov", "paused-iceberg")
_VARYING_FIELDS = ("time", "trade_id", "expire_at")


def unpack(archive, folder):
    with tarfile.open(archive) as packed:
        packed.extractall(folder, filter="data")
    return folder


def dump(root, log, node):
    return run("journal", "dump", log, "--dir", root, "--id", node).stdout


def verify(root):
    return run("verify", "--dir", root).stdout.splitlines()


def resume_cluster(folder):
    """Verify the stored cluster, start it, and trade on it."""
    root = folder / "cluster"
    return {"verify": verify(root)} | _start_and_trade(root)


def restore_backup(folder):
    """Restore the stored backup, start it, and trade on it."""
    root = folder / "restored"
    run("restore", folder / "backup", "--dir", root)
    return _start_and_trade(root, "--config", folder / "settings.toml")


def _start_and_trade(root, *flags):
    with up(root, *flags) as address, operator_client(root, address) as client:
        wait_for_timers(client)
        answers = {"at start": _state(client)}
        answers["results"] = [_plain(client.execute(command)) for command in _commands()]
        answers["after trading"] = _state(client)
        answers["reconcile"] = run("reconcile", "--dir", root).stdout.partition(";")[0]
    verify(root)
    return answers


def wait_for_timers(client):
    """Wait for the timers that came due while the cluster was stopped."""
    wait_for(
        lambda: not (client.open_orders("timed") or client.open_orders("absent")),
        "the stored timers to fire",
    )


def _commands():
    """Yield commands whose results depend on every kind of stored state."""
    for symbol in (MOVED, UNMOVED):
        yield NewOrder("maker", symbol, Side.BUY, 1, Decimal(9), "bid-0")  # The id is used.
        yield NewOrder("bob", symbol, Side.BUY, 1, Decimal(9), "first-fill")  # A finished order's.
        yield NewOrder("carol", symbol, Side.BUY, 10_000, Decimal(9), "over-the-limit")
        yield NewOrder("disabled", symbol, Side.BUY, 1, Decimal(9), "refused")
        yield from (Resume("alice", symbol, name) for name in RESUMED)
        yield Amend("maker", symbol, "ask-0", price=Decimal("10.12"))
        yield SetQuote(symbol, Decimal("9.96"), Decimal("10.06"))
        yield NewOrder("bob", symbol, Side.BUY, 400, Decimal("10.30"), "up", tif=TimeInForce.IOC)
        yield NewOrder("dave", symbol, Side.SELL, 400, Decimal("9.60"), "down", tif=TimeInForce.IOC)
        yield Cancel("alice", symbol, "twap")


def _state(client):
    state = {"instruments": client.instruments(), "leaderboard": client.leaderboard()}
    state |= {f"book of {symbol}": client.book(symbol) for symbol in (MOVED, UNMOVED, TIMED)}
    for account in ACCOUNTS:
        state[f"account {account}"] = client.account(account)
        state[f"open orders of {account}"] = client.open_orders(account)
        state[f"positions of {account}"] = client.positions(account)
        # Each symbol's trades are in order, but shards have no common order.
        trades = sorted(client.executions(account), key=lambda each: each.symbol)
        state[f"executions of {account}"] = trades
    return _plain(state)


def _plain(value):
    """Return an answer of the SDK as JSON data, less the fields that differ from run to run."""
    match value:
        case msgspec.Struct():
            return _plain(msgspec.structs.asdict(value))
        case dict():
            return {key: _plain(item) for key, item in value.items() if key not in _VARYING_FIELDS}
        case list() | tuple():
            return list(map(_plain, value))
        case Decimal() | Enum():
            return str(value)
    return value
