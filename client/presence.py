"""Repeats each `CancelOnDisconnect`, so that it goes off only when this client has gone quiet."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass

from quorumex.client.commands import CancelOnDisconnect
from quorumex.client.encoding import to_api
from quorumex.client.pipeline import THREAD_NAME
from quorumex.client.router import Router
from quorumex.v1.commands_pb2 import Result

_SIGNS_PER_TIMEOUT = 4
_SHORTEST_PAUSE_S = 0.25

_Answer = Future[Sequence[Result]]


@dataclass
class _Watched:
    command: CancelOnDisconnect
    due: float = 0.0


class Presence:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._changed = threading.Condition()  # Held while sending, so the last word stays last.
        self._watched: dict[str, _Watched] = {}
        self._thread: threading.Thread | None = None
        self._is_closed = False

    def send(self, command: CancelOnDisconnect) -> _Answer:
        """It is repeated unless it switches the protection off, or turns out to be rejected."""
        with self._changed:
            answer = self._router.submit([to_api(command)])
            earlier = self._watched.pop(command.account, None)
            if command.timeout_ms:
                watched = self._watched[command.account] = _Watched(command)
                watched.due = time.monotonic() + _pause_s(command)
                answer.add_done_callback(lambda _: self._undo_if_rejected(watched, earlier, answer))
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name=THREAD_NAME, daemon=True)
                self._thread.start()
            self._changed.notify()
        return answer

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def _undo_if_rejected(self, new: _Watched, old: _Watched | None, answer: _Answer) -> None:
        if answer.exception() is not None or not answer.result()[0].reason:
            return
        with self._changed:
            if self._watched.get(new.command.account) is new:
                del self._watched[new.command.account]
                if old is not None:
                    self._watched[old.command.account] = old
                self._changed.notify()

    def _run(self) -> None:
        with self._changed:
            while not self._is_closed:
                now = time.monotonic()
                for watched in self._watched.values():
                    if watched.due <= now:
                        watched.due = now + _pause_s(watched.command)
                        # Even if the last is unanswered: a shard that is up must keep hearing.
                        self._router.submit([to_api(watched.command)], out_of_turn=True)
                due = min((watched.due for watched in self._watched.values()), default=None)
                self._changed.wait(None if due is None else min(due - now, threading.TIMEOUT_MAX))


def _pause_s(command: CancelOnDisconnect) -> float:
    return max(_SHORTEST_PAUSE_S, command.timeout_ms / 1000 / _SIGNS_PER_TIMEOUT)
