"""Commands that were handed over together, and may be spread over several shards. No I/O."""

from collections.abc import Sequence
from concurrent.futures import Future
from functools import cached_property
from typing import Final
from zlib import crc32

from quorumex.api.commands import Routing, kinds_routed
from quorumex.api.results import merge_results
from quorumex.client.errors import NotAppliedError, OutcomeUnknownError
from quorumex.v1.commands_pb2 import Command, Result
from quorumex.v1.exchange_pb2 import GetSymbolMapResponse, TradeRequest

WRONG_SHARD: Final = "wrong_shard"

# A command's *route* is its symbol, or one of these. No symbol has a control character.
EVERY_SHARD: Final = "\0every shard"
EVERY_SYMBOL: Final = "\0every symbol"  # It must keep its turn among the commands of each.
BY_GATEWAY: Final = "\0by gateway"  # One shard takes it, and gateways carry it to the others.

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
        if symbol.startswith("\0"):
            return ""
        return symbol or (EVERY_SYMBOL if kind in _BY_SYMBOL_OR_ALL else "")
    if kind in _BY_FIRST_LEG:
        return next((leg.symbol for leg in getattr(command, kind).legs), "")
    return _FIXED_ROUTES.get(kind, "")


def shard_of(symbols: GetSymbolMapResponse, symbol: str) -> int:
    if symbol in symbols.placed:
        return symbols.placed[symbol]
    return crc32(symbol.encode()) % symbols.hashed_shards


class Job:
    def __init__(self, number: int, data: bytes, count: int, deadline: float) -> None:
        """`data` is a TradeRequest that has `count` commands and nothing else."""
        self.number = number
        self.data = data
        self.count = count
        self.deadline = deadline  # For those of its commands that are not with a shard.
        self.future: Future[Sequence[Result]] = Future()
        self.future.set_running_or_notify_cancel()  # A command cannot be called back.
        self.parts = 0  # Sent and unanswered, or held.
        self.error: BaseException | None = None
        self.whole: Sequence[Result] | None = None  # If one shard has answered for all of it.
        self.answers: dict[int, list[Result]] = {}  # By position, otherwise.
        self._carried_out: set[tuple[int, int]] = set()  # Each is a shard and a position.

    @cached_property
    def commands(self) -> Sequence[Command]:
        return list(TradeRequest.FromString(self.data).commands)

    @cached_property
    def routes(self) -> list[str]:
        return list(map(route_of, self.commands))

    def account_at(self, position: int) -> str:
        command = self.commands[position]
        return getattr(getattr(command, command.WhichOneof("kind") or "", None), "account", "")

    def command_for(self, shard: int, position: int) -> Command:
        """A shard that has carried a mass cancel out would take it for a duplicate."""
        command = self.commands[position]
        if (shard, position) in self._carried_out and command.HasField("mass_cancel"):
            command = Command(mass_cancel=command.mass_cancel)
            command.mass_cancel.request_id = ""
        return command

    def record(self, shard: int, position: int, result: Result) -> None:
        self.answers.setdefault(position, []).append(result)
        if not result.reason:
            self._carried_out.add((shard, position))

    def fail(self, error: BaseException) -> None:
        if self.error is None or isinstance(error, OutcomeUnknownError):
            self.error = error

    def resolve(self) -> None:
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
