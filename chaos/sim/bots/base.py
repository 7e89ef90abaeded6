"""What all bots share: a process with a `Client`, a pace, and the order of their checks."""

from collections.abc import Iterator
from concurrent.futures import Future
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from quorumex.chaos.sim.runtime.world import Violation
from quorumex.client import Client, Command, NewOrder, QuorumexError, Result, Side, TimeInForce
from quorumex.client.access import Token
from quorumex.client.gateways import Gateways
from quorumex.gateway.auth.principal import TRADER
from quorumex.venue.schema.events import Event

if TYPE_CHECKING:
    from quorumex.chaos.sim.cluster import SimCluster

TRADING_PRICE = Decimal(100)
RESTING_PRICE = Decimal(10)  # Nobody sells so low, so a bid here stays until it is cancelled.

_TIMEOUTS_S = (0.3, 0.3, 0.6, 30.0)  # Most are as short as a failover.
_Event = TypeVar("_Event", bound=Event)


class LoggedEvent(NamedTuple):
    shard: int
    sequence: int
    time_ns: int
    event: Event


class Bot:
    """Repeats `act` while the cluster is busy. After healing come `finish`, and then `check`."""

    role = TRADER
    pause_s = 0.2  # Between two rounds, on average.

    def __init__(self, cluster: "SimCluster", symbols: list[str]) -> None:
        """The bots share `symbols`, which have their homes on different shards, and may move."""
        self.name = type(self).__name__
        self.is_idle = True
        self.cluster = cluster
        self.world = cluster.world
        self.rng = cluster.world.rng
        self.symbols = symbols
        self.timeout_s = self.rng.choice(_TIMEOUTS_S)
        self._count = 0
        cluster.spawn_client(self.name, self.run)

    def run(self) -> None:
        client = self.new_client()
        while True:
            self.cluster.wait_for_turn(self.pause_s)
            self.is_idle = False
            self.act(client)
            self.is_idle = True

    def new_client(self) -> Client:
        return self.connect(self.timeout_s)

    def act(self, client: Client) -> None:
        """Do one round of work, and wait for its outcome."""

    def finish(self, operator: Gateways) -> None:
        """Check the healed cluster through its API. It runs on an operator's thread."""

    def check(self, log: list[LoggedEvent]) -> None:
        """Check the final event log."""

    def connect(self, timeout_s: float, token: Token | None = None) -> Client:
        access = self.cluster.access(self.name, self.role)
        token = token or access.token
        account = str(self.rng.random())  # It chooses the first gateway.
        return Client(
            access.addresses,
            token=token,
            tls=False,
            account=account,
            tenant="",
            timeout_s=timeout_s,
        )

    def new_name(self) -> str:
        """Return an account name or order id that this cluster has never had."""
        self._count += 1
        return f"{self.cluster.name}-{self.name}-{self._count}"

    def resting_bid(self, account: str, symbol: str, qty: int = 1) -> NewOrder:
        terms = Side.BUY, qty, RESTING_PRICE
        return NewOrder(account, symbol, *terms, id=self.new_name(), tif=TimeInForce.GTC)

    def require(self, condition: object, complaint: str) -> None:
        if not condition:
            raise Violation(f"{self.name}: {complaint}")


def outcome_of(future: Future[Result]) -> Result | QuorumexError:
    """Wait for a command, and return its result or the error with which it failed."""
    try:
        return future.result()
    except QuorumexError as error:
        return error


def is_carried_out(client: Client, command: Command) -> bool:
    """Execute a command, and return whether it is known to have been carried out."""
    outcome = outcome_of(client.send(command))
    return isinstance(outcome, Result) and not outcome.rejected


def events_of_kind(log: list[LoggedEvent], kind: type[_Event]) -> Iterator[_Event]:
    return (logged.event for logged in log if isinstance(logged.event, kind))
