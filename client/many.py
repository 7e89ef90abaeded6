"""`execute_many` for both clients: it sends ahead, and yields the outcomes in order."""

import asyncio
import warnings
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Final

from quorumex.client.commands import Command
from quorumex.client.errors import NotAppliedError, QuorumexError
from quorumex.client.results import Result
from quorumex.client.router import Router

MAX_AHEAD: Final = 4000
_CONNECT_TIMEOUT_S: Final = 1.0
_COMMANDS_A_TURN: Final = 200  # Then the event loop serves its other tasks.


class Reminder:
    """Warns if it is dropped before it is dismissed, as a coroutine does if it is never awaited."""

    is_dismissed = False

    def __del__(self) -> None:
        if not self.is_dismissed:
            message = "execute_many() was never iterated over, so it sent nothing"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def outcomes(
    commands: Iterable[Command],
    send: Callable[[Command], Future[Result]],
    router: Router,
    reminder: Reminder,
) -> Iterator[Result | QuorumexError]:
    reminder.is_dismissed = True
    _connect(router)
    sent: deque[Future[Result]] = deque()
    failure: Exception | None = None
    try:
        for command in commands:
            try:
                sent.append(send(command))
            except (TypeError, ValueError) as error:
                sent.append(Future())
                sent[-1].set_exception(_unsendable(error))
            while sent and (len(sent) >= MAX_AHEAD or sent[0].done()):
                yield _outcome(sent.popleft())
    except Exception as error:
        failure = error
    yield from map(_outcome, sent)
    if failure is not None:
        raise failure


async def async_outcomes(
    commands: Iterable[Command] | AsyncIterable[Command],
    send: Callable[[Command], Awaitable[asyncio.Future[Result]]],
    router: Router,
    reminder: Reminder,
) -> AsyncIterator[Result | QuorumexError]:
    reminder.is_dismissed = True
    await asyncio.to_thread(_connect, router)
    sent: deque[asyncio.Future[Result]] = deque()
    failure: Exception | None = None
    try:
        async for command in _in_turns(commands):
            try:
                sent.append(await send(command))
            except (TypeError, ValueError) as error:
                sent.append(asyncio.Future())
                sent[-1].set_exception(_unsendable(error))
            while sent and (len(sent) >= MAX_AHEAD or sent[0].done()):
                yield await _async_outcome(sent.popleft())
    except Exception as error:
        failure = error
    for future in sent:
        yield await _async_outcome(future)
    if failure is not None:
        raise failure


async def _in_turns(commands: Iterable[Command] | AsyncIterable[Command]) -> AsyncIterator[Command]:
    if isinstance(commands, AsyncIterable):
        async for command in commands:
            yield command
        return
    for count, command in enumerate(commands, 1):
        yield command
        if count % _COMMANDS_A_TURN == 0:
            await asyncio.sleep(0)


def _connect(router: Router) -> None:
    """Learn of any rate limit, without which more would be queued than can be sent in time."""
    with suppress(Exception):  # The commands will fail with the same cause.
        router.connect(_CONNECT_TIMEOUT_S)


def _unsendable(error: Exception) -> NotAppliedError:
    refusal = NotAppliedError(f"not applied: {error}")
    refusal.__cause__ = error
    return refusal


def _outcome(future: Future[Result]) -> Result | QuorumexError:
    try:
        return future.result()
    except QuorumexError as error:
        return error


async def _async_outcome(future: asyncio.Future[Result]) -> Result | QuorumexError:
    try:
        return await future
    except QuorumexError as error:
        return error
