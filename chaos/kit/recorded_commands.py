"""Turns the recording proxy's messages into one record for each command."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from quorumex.chaos.check.history import plain
from quorumex.chaos.harness.recording_proxy import Answered, RecordedMessage, Sent
from quorumex.v1.commands_pb2 import Command, Result
from quorumex.v1.events_pb2 import Event
from quorumex.v1.exchange_pb2 import TradeRequest, TradeResponse

OrderKey = tuple[str, ...]  # Account, symbol and client order id.


@dataclass
class RecordedCommand:
    """One command and its result, however often its batch was sent.

    `sent_at` and `ended_at` are positions in the recording.
    """

    command: Command
    sent_at: int
    ended_at: int  # Where its sender last heard of it, or gave up on it.
    result: Result | None = None
    was_answered: bool = False
    was_given_up: bool = False

    def __str__(self) -> str:
        [(kind, body)] = plain(self.command).items() or [("an empty command", {})]
        return f"{kind}({', '.join(f'{name}={value}' for name, value in body.items())})"


def commands_in(recording: Sequence[RecordedMessage]) -> list[RecordedCommand]:
    """Return the commands of a recording, in the order in which they were first sent."""
    batches: dict[str, list[RecordedCommand]] = {}
    for position, line in enumerate(recording):
        if isinstance(line, Sent):
            commands = TradeRequest.FromString(line.request).commands
            batch = batches.setdefault(
                line.call, [RecordedCommand(each, position, position) for each in commands]
            )
            for call in () if commands else batch:  # The SDK empties a batch that has timed out.
                call.was_given_up = True
        elif isinstance(line, Answered):
            results = TradeResponse.FromString(line.response).results
            for call, result in zip(batches[line.call], results, strict=False):
                call.result = result
                if not call.was_given_up:
                    call.ended_at, call.was_answered = (
                        position,
                        call.was_answered or not line.was_dropped,
                    )
    return [call for batch in batches.values() for call in batch]


def body(message: Command | Event) -> Any:
    """Return the message that a command or event holds in its `kind` field."""
    kind = message.WhichOneof("kind")
    return kind and getattr(message, kind)


def order_key(fields: Any) -> OrderKey:
    """Return a message's account, symbol and client order id, with "" for any that it lacks."""
    return tuple(getattr(fields, name, "") for name in ("account", "symbol", "client_order_id"))
