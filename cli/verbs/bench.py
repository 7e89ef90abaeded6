"""The `bench` verb: measures throughput, latency and failover through the SDK."""

import json
import os
import secrets
import signal
import statistics
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from quorumex.cli import connection
from quorumex.cli.errors import FailedError, UsageError
from quorumex.cli.terminal import note, progress

if TYPE_CHECKING:
    from quorumex.chaos.load.runner import Load
    from quorumex.client.access import Access
    from quorumex.ops.config.file import ConfigFile

_SYMBOLS = 50
_ACCOUNTS = 1000
_TIMEOUT_S = 15.0
_RECOVERY_TIMEOUT_S = 120.0
_CAUGHT_UP_ENTRIES = 50
_KEEPING_UP = 0.9
_TOKEN_LIFETIME_S = 2 * 86_400  # Longer than any run.


def bench(
    directory: connection.Dir = None,
    connect: connection.Connect = None,
    seconds: Annotated[float, typer.Option(callback=connection.seconds)] = 10.0,
    batch: Annotated[int, typer.Option(min=1, max=1000, help="Commands per batch.")] = 1000,
    in_flight: Annotated[int, typer.Option(min=1, max=16, help="Unanswered batches.")] = 8,
    rate: Annotated[
        int,
        typer.Option(
            min=0,
            max=10_000_000,
            help="Commands a second, timed from when each is due. 0 is as many as it takes.",
        ),
    ] = 0,
    kills: Annotated[
        int,
        typer.Option(
            min=0, max=100, help="SIGKILL a local cluster's leader this often, and time each."
        ),
    ] = 0,
    raw: Annotated[
        bool,
        typer.Option(
            "--raw", help="Bypass the SDK: send encoded batches as an operator, with no events."
        ),
    ] = False,
    as_json: connection.Json = False,
) -> None:
    """Drive load through the SDK, and report what was acknowledged.

    Each result comes with its events. On a local cluster it trades with a trader's token.

    It lists the symbols BENCH1 to BENCH50 and trades them for real, so use a cluster for testing.
    """
    from quorumex.chaos.load.runner import Load
    from quorumex.chaos.load.sdk_load import SdkLoad
    from quorumex.chaos.load.traders import Traders
    from quorumex.client.gateways import Gateways

    local = connection.local_cluster(directory, connect)
    if kills and local is None:
        raise UsageError("--kills needs a local cluster: give --dir")
    traders = Traders(1, "bench", _SYMBOLS, _ACCOUNTS, run=f"{secrets.token_hex(3)}-")
    failovers_ms: list[int] = []
    access = connection.access(directory, connect)
    new_load = Load if raw else partial(SdkLoad, _trader_access(access, local))
    with (
        closing(Gateways(access, _TIMEOUT_S)) as gateways,
        new_load(gateways, traders, batch=batch, in_flight=in_flight, rate=rate) as load,
        progress("Measuring") as advance,
    ):
        start = time.monotonic()
        while (elapsed := time.monotonic() - start) < seconds or len(failovers_ms) < kills:
            load.check()
            advance(elapsed, seconds)
            if local and len(failovers_ms) < min(kills, int(elapsed / seconds * (kills + 1))):
                failovers_ms.append(round(_time_failover(local, load) * 1000))
            time.sleep(0.05)

    reached = round(load.acknowledged / max(load.elapsed_s, seconds))
    if reached < _KEEPING_UP * rate:
        note(f"only {reached} of the {rate} commands a second were acknowledged")
    figures: dict[str, object] = {
        "commands_per_second": reached,
        "p50_us": load.latency_us.get_value_at_percentile(50),
        "p99_us": load.latency_us.get_value_at_percentile(99),
        "commands": load.acknowledged,
    }
    if failovers_ms:
        figures |= {"failover_p50_ms": statistics.median(failovers_ms), "failover_ms": failovers_ms}
    if as_json:
        print(json.dumps(figures))
    else:
        for name, value in figures.items():
            print(f"{name:<20} {value}")


def _trader_access(operator: "Access", local: "ConfigFile | None") -> "Access":
    """Return access with a trader's token, if a local cluster's key signs the operator's."""
    from quorumex.gateway.auth.principal import TRADER
    from quorumex.gateway.settings import UNLIMITED_TIER
    from quorumex.ops.security import keys

    if local is None or not isinstance(operator.token, keys.OperatorToken):
        return operator
    token = keys.issue(
        local.keys_dir,
        "bench",
        [TRADER],
        lifetime_s=_TOKEN_LIFETIME_S,
        tenant=operator.tenant or keys.DEFAULT_TENANT,
        accounts=["*"],
        tier=UNLIMITED_TIER,
    )
    return replace(operator, token=token, tenant="")


def _time_failover(local: "ConfigFile", load: "Load") -> float:
    """Kill shard 0's leader, and return the seconds until the next acknowledgement.

    It first waits until every node has caught up, so that each trial starts healthy.
    """
    import asyncio

    from quorumex.cluster.net.probe import probe

    deadline = time.monotonic() + _RECOVERY_TIMEOUT_S
    while time.monotonic() < deadline:
        load.check()
        statuses = asyncio.run(probe(local.shards[0])).values()
        leader = next((status for status in statuses if status and status.serving), None)
        if leader and all(
            status and status.applied_index + _CAUGHT_UP_ENTRIES >= leader.applied_index
            for status in statuses
        ):
            return load.time_to_next_ack_s(partial(os.kill, leader.pid, signal.SIGKILL))
        time.sleep(0.1)
    raise FailedError("a node has not come back; is the cluster running with --no-restart?")
