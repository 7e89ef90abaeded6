"""A `concurrent.futures.Future` that is cheap enough to make one for each command."""

import itertools
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, wait
from concurrent.futures._base import FINISHED, RUNNING
from typing import Any, TypeVar

_T = TypeVar("_T")
_log = logging.getLogger("concurrent.futures")

# Each is held only for a few assignments. There are many, so that two threads seldom meet at one.
_GUARDS = itertools.cycle([threading.RLock() for _ in range(251)])


class RunningFuture(Future[_T]):
    """A future that is running from the start, and so cannot be cancelled.

    The base class gives each future a `Condition` and two lists, which cost more than all the rest
    of a command. This one shares a *guard* with others, and gets a lock of its own only when it is
    waited for. `wait` and `as_completed` hold the locks of many futures at once, so they could
    deadlock on shared ones.
    """

    _state = RUNNING
    _result: Any = None
    _exception = None
    _callbacks: tuple[Callable[[Future[_T]], object], ...] = ()
    _own_lock: Any = None

    def __init__(self) -> None:
        self._guard = next(_GUARDS)

    @property
    def _condition(self) -> Any:  # type: ignore[override]
        with self._guard:
            if self._own_lock is None:
                self._waiters, self._own_lock = [], threading.RLock()
        return self._own_lock

    def add_done_callback(self, fn: Callable[[Future[_T]], object]) -> None:
        with self._guard:
            if self._state != FINISHED:
                self._callbacks += (fn,)
                return
        self._call(fn)

    def done(self) -> bool:
        return self._state == FINISHED

    def cancelled(self) -> bool:
        return False

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if self._state != FINISHED and not wait([self], timeout).done:
            raise TimeoutError
        return self._exception

    def result(self, timeout: float | None = None) -> _T:
        if self._state != FINISHED:
            self.exception(timeout)
        if self._exception is not None:
            raise self._exception
        return self._result  # type: ignore[no-any-return]

    def set_result(self, result: _T) -> None:
        if not self.finish(result, None):
            raise InvalidStateError(f"{self._state}: {self!r}")

    def set_exception(self, exception: BaseException | None) -> None:
        if not self.finish(None, exception):
            raise InvalidStateError(f"{self._state}: {self!r}")

    def finish(self, result: _T | None, exception: BaseException | None) -> bool:
        """Set the result or the exception, unless there is one already. Return whether it did.

        The state is set last, since `result` reads it without a lock.
        """
        with self._guard:
            if self._state == FINISHED:
                return False
            if not (is_watched := self._own_lock is not None):
                self._result, self._exception, self._state = result, exception, FINISHED
        if is_watched and not self._finish_watched(result, exception):
            return False
        if callbacks := self._callbacks:
            self._callbacks = ()  # One that refers to this future would leave it to the collector.
            for callback in callbacks:
                self._call(callback)
        return True

    def _finish_watched(self, result: _T | None, exception: BaseException | None) -> bool:
        with self._own_lock:
            with self._guard:
                if self._state == FINISHED:
                    return False
                self._result, self._exception, self._state = result, exception, FINISHED
            for waiter in self._waiters:
                (waiter.add_result if exception is None else waiter.add_exception)(self)
        return True

    def _call(self, callback: Callable[[Future[_T]], object]) -> None:
        try:
            callback(self)
        except Exception:
            _log.exception("exception calling callback for %r", self)
