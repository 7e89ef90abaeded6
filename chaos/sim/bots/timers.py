"""A bot that checks that timers fire on time, with no command to help them."""

from typing import TYPE_CHECKING

from quorumex.chaos.sim.bots.base import RESTING_PRICE, Bot, is_carried_out
from quorumex.chaos.sim.runtime import threads
from quorumex.client import (
    AddInstrument,
    CancelOnDisconnect,
    Client,
    Command,
    NewOrder,
    OrderStatus,
    OrderType,
    Side,
)
from quorumex.client.gateways import Gateways
from quorumex.gateway.auth.principal import OPERATOR

if TYPE_CHECKING:
    from quorumex.chaos.sim.cluster import SimCluster

_TWAP_MS = 500
_DISCONNECT_MS = 2000
_LATEST_S = 2.0  # How late a timer may be. It covers how far a wrong clock may move log time.


class TimerBot(Bot):
    """Once the clocks are right again, runs a TWAP and a cancel-on-disconnect on every shard."""

    role = OPERATOR

    def __init__(self, cluster: "SimCluster", symbols: list[str]) -> None:
        own = [cluster.symbol_on(shard, "TIMED") for shard in range(cluster.profile.shards)]
        super().__init__(cluster, own)

    def finish(self, operator: Gateways) -> None:
        account = self.new_name()
        with self.connect(10.0) as client:
            orders = [order for symbol in self.symbols for order in self._timed(account, symbol)]
            commands: list[Command] = [*map(AddInstrument, self.symbols), *orders]
            for command in commands:
                self.require(is_carried_out(client, command), f"{command} was refused")
            is_carried_out(client, CancelOnDisconnect(account, _DISCONNECT_MS))
        threads.sleep(_DISCONNECT_MS / 1000 + _LATEST_S)
        with self.connect(10.0) as client:
            for order in orders:
                self._require_ended(client, order)

    def _timed(self, account: str, symbol: str) -> tuple[NewOrder, NewOrder]:
        """Return a TWAP of an account of its own, and a bid that a disconnection must cancel."""
        terms, name = (Side.BUY, 2, RESTING_PRICE), self.new_name()
        twap = NewOrder(
            name, symbol, *terms, id=name, type=OrderType.TWAP, duration_ms=_TWAP_MS, slices=2
        )
        return twap, self.resting_bid(account, symbol)

    def _require_ended(self, client: Client, order: NewOrder) -> None:
        found = client.order(order.account, order.symbol, order.id)
        is_open = found is not None and found.status is OrderStatus.OPEN
        self.require(not is_open, f"the timer of {order.id} has not fired on time")
