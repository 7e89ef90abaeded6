"""Heartbeats for cancel-on-disconnect, so that it fires only when this client has gone quiet."""

import threading
import time
from dataclasses import dataclass

from quorumex.api.results import has_changed_nothing
from quorumex.client.commands import CancelOnDisconnect
from quorumex.client.encoding import to_api
from quorumex.client.jobs import Answer
from quorumex.client.pipeline import THREAD_NAME
from quorumex.client.router import Router

_HEARTBEATS_PER_TIMEOUT = 4
_SHORTEST_PAUSE_S = 0.25


@dataclass
class _Armed:
    """An account's cancel-on-disconnect, and when to repeat it next."""

    command: CancelOnDisconnect
    due: float = 0.0


class Heartbeats:
    """Repeats each account's `CancelOnDisconnect` on a background thread, until closed."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self._changed = threading.Condition()  # Held while sending, to keep commands in order.
        self._armed: dict[str, _Armed] = {}
        self._thread: threading.Thread | None = None
        self._is_closed = False

    def send(self, command: CancelOnDisconnect) -> Answer:
        """Send the command, and keep repeating it unless its timeout is 0 or it is rejected."""
        with self._changed:
            answer = self._router.submit([to_api(command)])
            earlier = self._armed.pop(command.account, None)
            if command.timeout_ms:
                armed = self._armed[command.account] = _Armed(command)
                armed.due = time.monotonic() + _pause_s(command)
                answer.add_done_callback(lambda _: self._undo_if_rejected(armed, earlier, answer))
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name=THREAD_NAME, daemon=True)
                self._thread.start()
            self._changed.notify()
        return answer

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def _undo_if_rejected(self, new: _Armed, old: _Armed | None, answer: Answer) -> None:
        """Go back to repeating the account's earlier command, if no shard took the new one."""
        if answer.exception() is not None or not has_changed_nothing(answer.result()[0]):
            return
        with self._changed:
            if self._armed.get(new.command.account) is new:
                del self._armed[new.command.account]
                if old is not None:
                    self._armed[old.command.account] = old
                self._changed.notify()

    def _run(self) -> None:
        with self._changed:
            while not self._is_closed:
                now = time.monotonic()
                for armed in self._armed.values():
                    if armed.due <= now:
                        armed.due = now + _pause_s(armed.command)
                        # Even if the last is unanswered: a shard that is up must keep hearing.
                        self._router.submit([to_api(armed.command)], skip_backlog=True)
                due = min((armed.due for armed in self._armed.values()), default=None)
                self._changed.wait(None if due is None else min(due - now, threading.TIMEOUT_MAX))


def _pause_s(command: CancelOnDisconnect) -> float:
    return max(_SHORTEST_PAUSE_S, command.timeout_ms / 1000 / _HEARTBEATS_PER_TIMEOUT)
