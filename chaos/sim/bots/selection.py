"""Chooses a seed's bots, and lists the symbols that they share."""

from typing import TYPE_CHECKING

from quorumex.chaos.sim.bots.base import Bot
from quorumex.chaos.sim.bots.consumers import EventLogBot, FeedBot, LedgerBot, PrivateStreamBot
from quorumex.chaos.sim.bots.operators import CreditBot, KillSwitchBot, MovingBot
from quorumex.chaos.sim.bots.timers import TimerBot
from quorumex.chaos.sim.bots.traders import CrossingBot, OrderingBot, RateLimitedBot, ResendingBot
from quorumex.chaos.sim.bots.unary import UnaryBot
from quorumex.client.gateways import Gateways
from quorumex.v1.commands_pb2 import AddInstrumentRequest

if TYPE_CHECKING:
    from quorumex.chaos.sim.cluster import SimCluster

_OPTIONAL = (
    *(OrderingBot, ResendingBot, KillSwitchBot, CreditBot, MovingBot),
    *(TimerBot, FeedBot, PrivateStreamBot, EventLogBot, UnaryBot, RateLimitedBot),
)


def shared_symbols(cluster: "SimCluster") -> list[str]:
    """Return the symbols that the bots trade: one that has its home on each founding shard."""
    shards = range(cluster.profile.shards if cluster.profile.bot_share else 0)
    return [cluster.symbol_on(shard, "SHARED") for shard in shards]


def start_bots(cluster: "SimCluster", operator: Gateways) -> list[Bot]:
    """List the shared symbols, and start the bots. It blocks, so call it on a thread."""
    profile, rng = cluster.profile, cluster.world.rng
    if not profile.bot_share:
        return []
    symbols = shared_symbols(cluster)
    for request in (AddInstrumentRequest(symbol=symbol, tick="1") for symbol in symbols):
        operator.call(lambda to, left_s: to.admin.AddInstrument(request, timeout=left_s))  # noqa: B023
    kinds: list[type[Bot]] = [CrossingBot]
    kinds += (kind for kind in _OPTIONAL if rng.random() < profile.bot_share)
    kinds += [LedgerBot] if profile.has_ledger else []
    if profile.only_bots:
        kinds = [kind for kind in kinds if kind.__name__ in profile.only_bots]
    return [kind(cluster, symbols) for kind in kinds]
