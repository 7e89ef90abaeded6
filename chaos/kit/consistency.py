"""Compares all that passed through the gateway with the event log."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile, islice
from typing import Any, Final

from quorumex.chaos.history import plain
from quorumex.chaos.stage.witness import Answered, Looked, Sent, Testimony
from quorumex.v1.commands_pb2 import Command, Result
from quorumex.v1.events_pb2 import Event
from quorumex.v1.exchange_pb2 import TradeRequest, TradeResponse

_ONE_PER_COMMAND: Final = ("accepted", "rejected", "amended", "paused", "resumed")
_HARMFUL_TWICE: Final = ("submit_order", "submit_multi_leg", "reduce_order")
_MOST_PER_CHECK: Final = 10


@dataclass
class _Answer:
    call: str
    command: Command
    result: Result
    was_dropped: bool


def problems(testimony: Sequence[Testimony], log: Sequence[Event]) -> list[str]:
    """`log` starts at the first event."""
    sent: dict[str, Sequence[Command]] = {}
    story: list[_Answer | Looked] = []
    for line in testimony:
        if isinstance(line, Sent):  # A batch that is given up is sent again with no commands.
            sent[line.call] = TradeRequest.FromString(line.request).commands or sent.get(
                line.call, ()
            )
        elif isinstance(line, Answered):
            pairs = zip(
                sent[line.call], TradeResponse.FromString(line.response).results, strict=False
            )
            story += (_Answer(line.call, *pair, line.was_dropped) for pair in pairs)
        else:
            story.append(line)
    commands = [command for batch in sent.values() for command in batch]
    checks = _lost(story, log), _applied_twice(commands, log), _sent_twice(story)
    return [problem for check in checks for problem in islice(check, _MOST_PER_CHECK)]


def _lost(story: list[_Answer | Looked], log: Sequence[Event]) -> Iterator[str]:
    for answer in story:
        if isinstance(answer, _Answer):
            result = answer.result
            logged = list(log[result.first_event - 1 : result.first_event - 1 + result.event_count])
            is_there = len(logged) == result.event_count and logged == list(result.events or logged)
            if is_there and answer.command.HasField("submit_order"):
                is_there = _names(_body(logged[0])) == _names(answer.command.submit_order)
            if not is_there:
                yield f"the exchange lost what it had acknowledged: {_describe(answer.command)}"


def _applied_twice(commands: list[Command], log: Sequence[Event]) -> Iterator[str]:
    times_sent = Counter(
        _names(_body(command)) for command in commands if command.WhichOneof("kind")
    )
    for multi in (command.submit_multi_leg for command in commands):
        times_sent.update((multi.account, leg.symbol, multi.client_order_id) for leg in multi.legs)
    times_applied = Counter(
        _names(_body(event)) for event in log if event.WhichOneof("kind") in _ONE_PER_COMMAND
    )
    for names, times in times_applied.items():
        if 0 < times_sent[names] < times:
            account, _, order_id = names
            yield f"the exchange applied a command twice, about {account}'s order {order_id}"


def _sent_twice(story: list[_Answer | Looked]) -> Iterator[str]:
    """A client that lost a reply did the same again, in a way that the exchange could not know."""
    for place, first in enumerate(story):
        if not (isinstance(first, _Answer) and first.was_dropped and _is_harmful_twice(first)):
            continue
        names = _names(_body(first.command))
        rest = list(dropwhile(partial(_is_from_call, first.call), story[place:]))
        later = [each for each in rest if isinstance(each, _Answer)]
        is_new_order = not first.command.HasField("reduce_order")
        if is_new_order and any(_names(_body(each.command)) == names for each in later):
            continue  # It has retried or cancelled under the same id.
        for each in rest:
            if isinstance(each, Looked):
                if names[2].encode() in each.response:
                    break  # It has looked the order up.
            elif _gist(each.command) == _gist(first.command):
                if not each.result.reason and each.call != first.call:
                    fix = "id" if is_new_order else "request_id"
                    yield (
                        f"doubled: {_describe(first.command)} was applied but its reply was lost, "
                        f"and the client sent it again. A retry must have the same {fix}."
                    )
                break


def _is_from_call(call: str, line: _Answer | Looked) -> bool:
    return isinstance(line, _Answer) and line.call == call


def _is_harmful_twice(answer: _Answer) -> bool:
    return answer.command.WhichOneof("kind") in _HARMFUL_TWICE and not answer.result.reason


def _gist(command: Command) -> object:
    """What it does, whatever it is called."""
    label = "request_id" if command.HasField("reduce_order") else "client_order_id"
    return {kind: body | {label: ""} for kind, body in plain(command).items()}


def _body(message: Command | Event) -> Any:
    kind = message.WhichOneof("kind")
    return kind and getattr(message, kind)


def _names(body: Any) -> tuple[str, ...]:
    return tuple(getattr(body, name, "") for name in ("account", "symbol", "client_order_id"))


def _describe(command: Command) -> str:
    [(kind, body)] = plain(command).items() or [("an empty command", {})]
    return f"{kind}({', '.join(f'{name}={value}' for name, value in body.items())})"
