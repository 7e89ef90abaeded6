"""Routes the SDK's commands to shards, and collects their results. It does no I/O."""

from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from functools import cached_property
from typing import Final
from zlib import crc32

from quorumex.api.command_table import Routing, kinds_routed
from quorumex.api.conditions import repeated_mass_cancel
from quorumex.api.results import merge_results
from quorumex.client.errors import NotAppliedError, OutcomeUnknownError
from quorumex.client.first_sends import FirstSend
from quorumex.client.futures import RunningFuture
from quorumex.v1.commands_pb2 import Command, MassCancelRequest, Result
from quorumex.v1.exchange_pb2 import GetSymbolMapResponse, TradeRequest

Answer = Future[Sequence[Result]]

WRONG_SHARD: Final = "wrong_shard"

# A command's *route* is its symbol, or one of these. No symbol has a control character.
EVERY_SHARD: Final = "\0every shard"
EVERY_SYMBOL: Final = "\0every symbol"  # Every shard, in order with each symbol's commands.
BY_GATEWAY: Final = "\0by gateway"  # One shard takes it, and gateways carry it to the others.
SPECIAL_ROUTES: Final = frozenset({EVERY_SHARD, EVERY_SYMBOL, BY_GATEWAY})

_FIXED_ROUTES: Final[dict[str, str]] = {
    **dict.fromkeys(kinds_routed(Routing.EVERY_SHARD), EVERY_SHARD),
    **dict.fromkeys(kinds_routed(Routing.ACCOUNT_SYNC), BY_GATEWAY),
}
_BY_FIRST_LEG: Final = kinds_routed(Routing.FIRST_LEG)
_BY_SYMBOL_OR_ALL: Final = kinds_routed(Routing.SYMBOL_OR_ALL)
_BY_SYMBOL: Final = kinds_routed(Routing.SYMBOL) | _BY_SYMBOL_OR_ALL


def route_of(command: Command) -> str:
    """Return the command's route. It is "" if the command lacks a usable symbol or kind."""
    kind = command.WhichOneof("kind") or ""
    if kind in _BY_SYMBOL:
        symbol: str = getattr(command, kind).symbol
        return EVERY_SYMBOL if kind in _BY_SYMBOL_OR_ALL and not symbol else route_to(symbol)
    if kind in _BY_FIRST_LEG:
        return route_to(next((leg.symbol for leg in getattr(command, kind).legs), ""))
    return _FIXED_ROUTES.get(kind, "")


def route_to(symbol: str) -> str:
    """Return the route of a command for this one symbol."""
    return "" if symbol.startswith("\0") else symbol


def shard_of(symbols: GetSymbolMapResponse, symbol: str) -> int:
    """Return a symbol's shard: the one that it was placed on, or else the one it hashes to."""
    if symbol in symbols.placed:
        return symbols.placed[symbol]
    return crc32(symbol.encode()) % symbols.hashed_shards


def shards_for(symbols: GetSymbolMapResponse, route: str) -> Iterable[int]:
    is_for_all = route in (EVERY_SHARD, EVERY_SYMBOL)
    return range(symbols.shard_count) if is_for_all else (shard_of(symbols, route),)


def encoded(commands: Sequence[Command]) -> bytes:
    return TradeRequest(commands=commands).SerializeToString()


class Job:
    """Commands that were submitted together, and may be spread over several shards.

    Its future resolves once every command has a result or has failed.
    """

    def __init__(self, data: bytes, count: int) -> None:
        """Create a job from `data`, an encoded TradeRequest that holds only `count` commands."""
        self.number = 0  # This and `deadline` are set when it is submitted.
        self.data = data
        self.count = count
        self.deadline = 0.0  # Applies to commands that have yet to be sent to a shard.
        self.future: Answer = RunningFuture()
        self.first_send: FirstSend | None = None  # For a job of one command.
        self.has_conditions = False  # As submitted, and only if some shard may not take them.
        self.parts = 0  # How many parts are in flight or held back.
        self.error: BaseException | None = None
        self.whole: Sequence[Result] | None = None  # The results, if one shard gave them all.
        self.answers: dict[int, list[Result]] = {}  # Otherwise, each shard's result by position.
        self._carried_out: set[tuple[int, int]] = set()  # (shard, position) pairs.
        self._cutoffs: dict[int, dict[int, int]] = {}  # A mass cancel's, by position and shard.
        self._unanswered: Counter[int] = Counter()  # By position: how many shards have yet to.

    @cached_property
    def commands(self) -> Sequence[Command]:
        return list(TradeRequest.FromString(self.data).commands)

    @cached_property
    def routes(self) -> list[str]:
        return list(map(route_of, self.commands))

    @property
    def is_enable(self) -> bool:
        """Whether it is a client's lone `SetAccount`, and enables the account."""
        first = self.first_send
        return first is not None and not first.key and self.commands[0].set_account.enabled

    def account_at(self, position: int) -> str:
        """Return the account of the command at this position, or "" if it has none."""
        command = self.commands[position]
        return getattr(getattr(command, command.WhichOneof("kind") or "", None), "account", "")

    def command_for(self, shard: int, position: int, *, with_cutoffs: bool) -> Command:
        """Return the command at this position, as it should be sent to this shard."""
        command = self.commands[position]
        if position not in self._cutoffs:
            return command
        return repeated_mass_cancel(
            command.mass_cancel,
            self._cutoffs[position] if with_cutoffs else {},
            was_carried_out=(shard, position) in self._carried_out,
        )

    def mass_cancel_in(self, symbol: str, position: int) -> Command:
        """Return the mass cancel at this position, for only one symbol and with no request id."""
        whole = self.commands[position].mass_cancel
        return Command(
            mass_cancel=MassCancelRequest(account=whole.account, symbol=symbol, side=whole.side)
        )

    def expect_answers(self, positions: Sequence[int]) -> None:
        """Record that the commands at these positions have been sent to one more shard."""
        self._unanswered.update(positions)

    def awaits_answer(self, position: int) -> bool:
        return self._unanswered[position] > 0

    def record(self, shard: int, position: int, result: Result) -> None:
        """Record one shard's result for the command at this position, unless it is misrouted."""
        self._unanswered[position] = max(0, self._unanswered[position] - 1)
        if self.routes[position] == EVERY_SYMBOL:
            cutoffs = self._cutoffs.setdefault(position, {})
            cutoffs[shard] = cutoffs.get(shard) or result.order_id
            result.ClearField("order_id")
        if result.reason != WRONG_SHARD:
            self.answers.setdefault(position, []).append(result)
        if not result.reason:
            self._carried_out.add((shard, position))

    def fail(self, error: BaseException) -> None:
        """Record an error. The first is kept, unless a later one leaves the outcome unknown."""
        if self.error is None or isinstance(error, OutcomeUnknownError):
            self.error = error

    def resolve(self) -> None:
        """Complete the future with the merged results, or with the error."""
        if self.error is None and self.whole is not None:
            self.future.set_result(self.whole)
        elif self.error is None:
            self.future.set_result(
                [merge_results(self.answers[position]) for position in range(self.count)]
            )
        elif self.answers and isinstance(self.error, NotAppliedError):
            cause = str(self.error).removeprefix("not applied: ")
            self.future.set_exception(OutcomeUnknownError(f"applied only on some shards: {cause}"))
        else:
            self.future.set_exception(self.error)
