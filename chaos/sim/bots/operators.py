"""Bots that check an operator's controls: the kill switch, credit limits and symbol moves."""

from collections import Counter
from contextlib import closing, suppress
from decimal import Decimal
from typing import TYPE_CHECKING

from quorumex.chaos.sim.bots.base import (
    RESTING_PRICE,
    Bot,
    LoggedEvent,
    events_of_kind,
    is_carried_out,
    outcome_of,
)
from quorumex.chaos.sim.runtime import threads
from quorumex.client import Client, MarketState, QuorumexError, SetAccount, SetMarketState
from quorumex.client.gateways import Gateways
from quorumex.engine.price import ONE
from quorumex.gateway.auth.principal import OPERATOR
from quorumex.ops.admin import shards
from quorumex.v1.exchange_pb2 import ListInstrumentsRequest
from quorumex.venue.schema.events import Accepted, AccountChanged

if TYPE_CHECKING:
    from quorumex.chaos.sim.cluster import SimCluster

_CREDIT_LIMIT = Decimal(1000)
_OUTAGE_NOTICE_S = 0.1  # The gateways know of a kill by then, and there is no new leader yet.
_FULL_QTY = int(_CREDIT_LIMIT / RESTING_PRICE)


class KillSwitchBot(Bot):
    """Enables an account and then disables it, and checks that it stays disabled on every shard."""

    role = OPERATOR

    def __init__(self, cluster: "SimCluster", symbols: list[str]) -> None:
        super().__init__(cluster, symbols)
        self._is_confirmed: dict[str, bool] = {}  # By account: whether its disabling was.

    def act(self, client: Client) -> None:
        account, is_protected = self.new_name(), self.cluster.has_newest_rules
        self.cluster.aim_fault("stall gateway", 0)
        outcome_of(client.send(SetAccount(account, enabled=True)))
        is_confirmed = is_carried_out(client, SetAccount(account, enabled=False))
        if is_protected:
            self._is_confirmed[account] = is_confirmed

    def check(self, log: list[LoggedEvent]) -> None:
        states = {
            (event.account, shard): event.enabled
            for shard, _, _, event in log
            if isinstance(event, AccountChanged)
        }
        applied = {e.account for e in events_of_kind(log, AccountChanged) if not e.enabled}
        for account, is_confirmed in self._is_confirmed.items():
            if not (is_confirmed or account in applied):
                continue
            for shard in range(len(self.cluster.invariants)):
                is_enabled = states.get((account, shard), True)
                self.require(not is_enabled, f"{account} is enabled again on shard {shard}")


class CreditBot(Bot):
    """Fills an account's credit with bids, has its limit split again, and checks the total."""

    role = OPERATOR
    pause_s = 0.1

    def __init__(self, cluster: "SimCluster", symbols: list[str]) -> None:
        super().__init__(cluster, symbols)
        self._limited: list[str] = []

    def act(self, client: Client) -> None:
        if not self._limited or self.rng.random() < 0.05:
            self._open_account(client)
            return
        account = self._limited[-1]
        if self.rng.random() < 0.3:  # Seldom enough for bids to use a split before the next.
            self.cluster.aim_fault("kill", len(self.symbols) - 1)
            threads.sleep(self.rng.random() * _OUTAGE_NOTICE_S)
            outcome_of(client.send(SetAccount(account, credit_limit=_CREDIT_LIMIT)))
        qty = _FULL_QTY // self.rng.choice((4, 8, 50))
        futures = [client.send(self.resting_bid(account, symbol, qty)) for symbol in self.symbols]
        for future in futures:
            outcome_of(future)

    def _open_account(self, client: Client) -> None:
        """Give a new account its limit, after it has used much of that on one shard."""
        account, qty = self.new_name(), _FULL_QTY * self.rng.choice((1, 6, 9)) // 10
        bid = self.resting_bid(account, self.rng.choice(self.symbols), qty)
        limit = SetAccount(account, credit_limit=_CREDIT_LIMIT)
        if is_carried_out(client, bid) and is_carried_out(client, limit):
            self._limited.append(account)

    def check(self, log: list[LoggedEvent]) -> None:
        exposures: Counter[str] = Counter()  # No bid ever ends, so the total is also the peak.
        for event in events_of_kind(log, Accepted):
            exposures[event.account] += event.qty * event.price // ONE
        for account in self._limited:
            exposure = exposures[account]
            self.require(exposure <= _CREDIT_LIMIT, f"{account} has an exposure of {exposure}")


class MovingBot(Bot):
    """Closes a symbol, moves it and opens it again, and checks that each is listed exactly once."""

    role = OPERATOR
    pause_s = 0.5

    def act(self, client: Client) -> None:
        symbol, target = (
            self.rng.choice(self.symbols),
            self.rng.randrange(len(self.cluster.invariants)),
        )
        outcome_of(client.send(SetMarketState(symbol, MarketState.CLOSED)))
        access = self.cluster.access(self.name)
        with closing(Gateways(access, 1.0)) as gateways, suppress(QuorumexError):
            shards.move(gateways, symbol, target)
            self.world.counts["moves"] += 1
        outcome_of(client.send(SetMarketState(symbol, MarketState.OPEN)))

    def finish(self, operator: Gateways) -> None:
        listings: Counter[str] = Counter()
        for shard in range(len(self.cluster.invariants)):
            request = ListInstrumentsRequest(shard=shard)
            listed = operator.call(
                lambda to, left_s: to.exchange.ListInstruments(request, timeout=left_s)  # noqa: B023
            )
            listings.update(instrument.symbol for instrument in listed.instruments)
        for symbol in self.symbols:
            self.require(listings[symbol] == 1, f"{symbol} is listed {listings[symbol]} times")
