"""A command on its way, from the call that sends it to the future that gets its result."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from typing import Final

import msgspec

from quorumex.client.batches import check_size
from quorumex.client.commands import Command
from quorumex.client.conditions import Conditions
from quorumex.client.fast_encode import Kind, encode
from quorumex.client.first_sends import FIRST_SENDS, FirstSend
from quorumex.client.futures import RunningFuture
from quorumex.client.jobs import Answer
from quorumex.client.results import Result, result_from
from quorumex.v1 import commands_pb2

_MAX_ADDED_BYTES: Final = 1024  # To a command's message on its way: its framing and conditions.

Outcomes = Sequence[commands_pb2.Result] | BaseException
"""A result for each of some commands, or the error with which all of them have failed."""

AnyFuture = RunningFuture[Result] | asyncio.Future[Result]
_Settled = tuple[asyncio.Future[Result], FirstSend | None, Result | BaseException]


class Submission(msgspec.Struct, gc=False):
    """What is kept of a command until it has ended.

    With thousands in flight, each object that is kept costs more than it did to make.
    """

    future: AnyFuture
    kind: Kind
    body: bytes  # Its encoded message of that kind, without a first-send time.
    route: str
    first_send: FirstSend | None = None  # This and `number` are set when it is sent.
    number: int = 0  # Its place among all that the router has been given.


def submission_of(command: Command, future: AnyFuture) -> Submission:
    """Encode a command. Raises `TypeError` or `ValueError` if it cannot be sent."""
    kind, body, route = encode(command)
    check_size(body, 1, _MAX_ADDED_BYTES)
    return Submission(future, kind, body, route)


def settle(submissions: Sequence[Submission], outcomes: Outcomes, conditions: Conditions) -> None:
    """Record how these commands ended, and resolve their futures in order.

    An event loop is woken once for all of its futures.
    """
    ends: Sequence[Result | BaseException]
    if isinstance(outcomes, BaseException):
        ends = [copy(outcomes) for _ in submissions]  # Raising one adds to its traceback.
    else:
        ends = [_converted(result, conditions) for result in outcomes]
    FIRST_SENDS.end(zip([each.first_send for each in submissions], ends, strict=True))

    by_loop: dict[asyncio.AbstractEventLoop, list[_Settled]] = {}
    for submission, end in zip(submissions, ends, strict=True):
        future = submission.future
        if not isinstance(future, RunningFuture):
            by_loop.setdefault(future.get_loop(), []).append((future, submission.first_send, end))
        elif isinstance(end, Result):
            future.finish(end, None)
        else:
            future.finish(None, end)
    for loop, settled in by_loop.items():
        with suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(_resolve_on_loop, settled)


def settle_one(submission: Submission, conditions: Conditions, answer: Answer) -> None:
    """Settle a command with the answer to a job that held only that."""
    settle([submission], answer.exception() or answer.result(), conditions)


def _converted(result: commands_pb2.Result, conditions: Conditions) -> Result | Exception:
    try:
        converted = result_from(result)
    except Exception as error:  # Such as a status that is newer than this SDK.
        return error
    if converted.reason:
        conditions.learn_from(result)
    return converted


def _resolve_on_loop(settled: list[_Settled]) -> None:
    for future, first_send, end in settled:
        if future.done():  # Its task has been cancelled.
            FIRST_SENDS.abandon(first_send)
        elif isinstance(end, Result):
            future.set_result(end)
        else:
            future.set_exception(end)
