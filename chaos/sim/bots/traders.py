"""Bots that check exactly-once and in-order delivery of a trader's commands."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from quorumex.chaos.sim.bots.base import (
    TRADING_PRICE,
    Bot,
    LoggedEvent,
    events_of_kind,
    is_carried_out,
    outcome_of,
)
from quorumex.chaos.sim.runtime import threads
from quorumex.client import (
    Cancel,
    Client,
    Command,
    MassCancel,
    NewOrder,
    NotAppliedError,
    OutcomeUnknownError,
    QuorumexError,
    Reduce,
    Result,
    Side,
    TimeInForce,
)
from quorumex.venue.schema import cancel_reasons
from quorumex.venue.schema.events import AboutOrder, Accepted, Amended, Cancelled, Rejected
from quorumex.venue.schema.reject_reasons import ORDER_FINISHED, UNKNOWN_ORDER

if TYPE_CHECKING:
    from quorumex.chaos.sim.cluster import SimCluster

_CANCEL_ATTEMPTS = 5
_ORDERS_PAST_BURST = 46


@dataclass
class _Sent:
    command: Command
    outcome: Result | QuorumexError

    @property
    def is_carried_out(self) -> bool:
        return isinstance(self.outcome, Result) and not self.outcome.rejected


class OrderingBot(Bot):
    """Checks that commands apply in the order sent, and that each outcome is true.

    Each round has an account of its own. The token's callback sometimes raises, the next time that
    it is called. That is when a stream has failed.
    """

    pause_s = 0.1

    def __init__(self, cluster: "SimCluster", symbols: list[str]) -> None:
        super().__init__(cluster, symbols)
        self._rounds: list[list[_Sent]] = []
        self._has_token_outage = False
        self._has_cutoffs: set[str] = set()  # The accounts whose round was under the newest rules.

    def new_client(self) -> Client:
        token = str(self.cluster.access(self.name, self.role).token)

        def flaky_token() -> str:
            if self._has_token_outage:
                self._has_token_outage = False
                raise OSError("the token cannot be fetched")
            return token

        return self.connect(self.timeout_s, flaky_token)

    def act(self, client: Client) -> None:
        account = self.new_name()
        if self.cluster.has_newest_rules:
            self._has_cutoffs.add(account)
        early, late = ([self.resting_bid(account, s) for s in self.symbols] for _ in range(2))
        if self.rng.random() < 0.4:
            self._has_token_outage = self.rng.random() < 0.3
            commands: list[Command] = [*early, MassCancel(account), *late]
            futures = list(map(client.send, commands))
        else:  # As a trader would: withdraw each order as soon as its outcome is known or in doubt.
            commands, futures = [], []
            for order in early:
                commands.append(order)
                self._has_token_outage = self.rng.random() < 0.7
                self.cluster.aim_fault("stall gateway", self.symbols.index(order.symbol))
                futures.append(client.send(order))
                outcome_of(futures[-1])
                self._has_token_outage = False
                cancel = Cancel(account, order.symbol, order.id)
                for _ in range(_CANCEL_ATTEMPTS):
                    if isinstance(outcome_of(client.send(cancel)), Result):
                        break
        self._rounds.append(list(map(_Sent, commands, map(outcome_of, futures))))

    def check(self, log: list[LoggedEvent]) -> None:
        times_accepted = Counter(event.client_id for event in events_of_kind(log, Accepted))
        endings = {event.client_id: event.reason for event in events_of_kind(log, Cancelled)}
        for sent in self._rounds:
            mass_cancel = next((s for s in sent if isinstance(s.command, MassCancel)), None)
            for place, each in enumerate(sent):
                if not isinstance(order := each.command, NewOrder):
                    continue
                count = times_accepted[order.id]
                self.require(count <= 1, f"{order.id} was accepted {count} times")
                self.require(count or not each.is_carried_out, f"{order.id} was lost")
                is_denied = isinstance(each.outcome, NotAppliedError)
                self.require(not (count and is_denied), f"{order.id} was applied after all")
                is_swept = endings.get(order.id) == cancel_reasons.MASS_CANCEL
                if mass_cancel is not None and place > len(self.symbols):
                    is_wrong = is_swept and order.account in self._has_cutoffs
                    self.require(not is_wrong, f"an earlier mass cancel took {order.id}")
                elif mass_cancel is not None and mass_cancel.is_carried_out:
                    self.require(is_swept or not count, f"a mass cancel missed {order.id}")
        unknown: set[str] = set()
        for *_, event in log:
            if isinstance(event, Rejected) and event.reason == UNKNOWN_ORDER:
                unknown.add(event.client_id)
            elif isinstance(event, Accepted) and self.name in event.account:
                is_late = event.client_id in unknown
                self.require(not is_late, f"{event.client_id} went live after its own cancel")


class ResendingBot(Bot):
    """Checks that a command which is sent again after an unknown outcome never applies twice."""

    pause_s = 0.1

    def __init__(self, cluster: "SimCluster", symbols: list[str]) -> None:
        super().__init__(cluster, symbols)
        self._in_doubt: list[Command] = []
        self._reduced: list[str] = []

    def new_client(self) -> Client:
        return self.connect(self.rng.choice((0.2, 0.5)))

    def act(self, client: Client) -> None:
        account, symbol = self.name, self.rng.choice(self.symbols)
        command: Command
        if self._in_doubt and self.rng.random() < 0.15:
            command = self._in_doubt.pop(0)
            self.world.counts["resends"] += 1
        elif self.rng.random() < 0.8:
            terms = Side.BUY, 1, TRADING_PRICE
            command = NewOrder(account, symbol, *terms, id=self.new_name(), tif=TimeInForce.IOC)
        elif is_carried_out(client, order := self.resting_bid(account, symbol, qty=10)):
            command = Reduce(account, symbol, order.id, 1, request_id=order.id)
            self._reduced.append(order.id)
        else:
            return
        # Only the newest rules can tell a resend from a new command once its id is forgotten.
        is_protected = self.cluster.has_newest_rules
        if isinstance(outcome_of(client.send(command)), OutcomeUnknownError) and is_protected:
            self._in_doubt.append(command)

    def check(self, log: list[LoggedEvent]) -> None:
        events: Iterable[AboutOrder]
        for events in (events_of_kind(log, Accepted), events_of_kind(log, Amended)):
            ours = (event.client_id for event in events if event.account == self.name)
            for client_id, count in Counter(ours).items():
                self.require(count == 1, f"a command for {client_id} was applied {count} times")


class RateLimitedBot(Bot):
    """Checks that the cancels which overtake orders under a rate limit overtake only what they may.

    Each round has an account of its own, and sends more orders than the tier's burst.
    """

    pause_s = 1.0

    def __init__(self, cluster: "SimCluster", symbols: list[str]) -> None:
        super().__init__(cluster, symbols)
        self._rounds: list[list[_Sent]] = []

    def new_client(self) -> Client:
        return self.connect(self.timeout_s, self.cluster.site.token(self.name, self.role, "trader"))

    def act(self, client: Client) -> None:
        account, symbol = self.new_name(), self.rng.choice(self.symbols)
        orders = [self.resting_bid(account, symbol) for _ in range(_ORDERS_PAST_BURST)]
        commands: list[Command] = list(orders)
        for order in self.rng.sample(orders[:2] + orders[-4:], 3):
            earliest = max(commands.index(order) + 1, len(commands) - 4)
            place = self.rng.randint(earliest, len(commands))
            commands.insert(place, Cancel(account, symbol, order.id))
        commands.insert(len(commands) - self.rng.randint(0, 2), MassCancel(account, symbol))
        futures = list(map(client.send, commands))
        self._rounds.append(list(map(_Sent, commands, map(outcome_of, futures))))

    def check(self, log: list[LoggedEvent]) -> None:
        accepted = {event.client_id for event in events_of_kind(log, Accepted)}
        for sent in self._rounds:
            live: set[str] = set()  # What would be open, had every command applied in turn.
            for each in sent:
                command, outcome = each.command, each.outcome
                if isinstance(command, NewOrder):
                    live |= {command.id} & accepted
                elif not isinstance(outcome, Result) or outcome.events_omitted:
                    break
                elif outcome.reason in (None, UNKNOWN_ORDER, ORDER_FINISHED):
                    due = live & {command.id} if isinstance(command, Cancel) else set(live)
                    taken = {gone.id for gone in outcome.cancelled}
                    self.require(taken == due, f"{command} took {sorted(taken)}, not {sorted(due)}")
                    live -= due


class CrossingBot(Bot):
    """Makes trades on the symbols that move, for the feeds and the ledger to follow."""

    def act(self, client: Client) -> None:
        symbol, qty = self.rng.choice(self.symbols), self.rng.randint(1, 9)
        price = TRADING_PRICE + self.rng.randint(1, 5)
        accounts = self.rng.sample(("ann", "bob", "cat"), 2)
        for account, side in zip(accounts, Side, strict=True):
            outcome = outcome_of(
                client.send(NewOrder(account, symbol, side, qty, price, id=self.new_name()))
            )
            if isinstance(outcome, Result) and not (outcome.rejected or outcome.events_omitted):
                traded = sum(trade.qty for trade in outcome.trades)
                self.require(traded <= outcome.filled_qty, "a result has trades of another order")
            threads.sleep(0.001)
