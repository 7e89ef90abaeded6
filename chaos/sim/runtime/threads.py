"""Threads and their synchronisation on simulated time, with the interfaces of `threading`.

A thread is a greenlet. It runs until it blocks, and a thread that is woken resumes after a short
random delay, so each seed interleaves them differently.
"""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, Generic, TypeVar

from greenlet import getcurrent, greenlet

from quorumex.chaos.sim.runtime.process import Killed, Process, current_process

_WAKE_UP_S = 0.0002
_POLL_S = 0.1
_T = TypeVar("_T")


class Thread:
    """A thread of the process that creates it. An exception that ends it ends the simulation."""

    current: "Thread | None" = None

    def __init__(self, target: Callable[[], object], name: str = "", daemon: bool = True) -> None:
        self.name = name
        self.process = current_process()
        self._target = target
        self._greenlet = greenlet(self._main)
        self._ended = Event()
        self._waits = 0  # Tells a wake-up for this wait from a late one for an earlier wait.

    def start(self) -> None:
        self.process.resources[self] = self._unwind
        self.waker()()

    def is_alive(self) -> bool:
        return not self._ended.is_set()

    def join(self, timeout: float | None = None) -> None:
        """Wait for the thread to end. An event loop cannot block, so there it returns at once."""
        if Thread.current is not None:
            self._ended.wait(timeout)

    def waker(self) -> Callable[[], None]:
        """Return a function that ends this thread's next `park`."""
        process, resume = self.process, partial(self._resume, self._waits)
        return lambda: process.after(process.world.rng.random() * _WAKE_UP_S, resume)

    def park(self, timeout_s: float | None) -> None:
        """Block this thread, which is the running one, until it is woken or the time is up."""
        if not self.process.is_alive:
            raise Killed
        if timeout_s is not None:
            delay_s = max(timeout_s, _WAKE_UP_S) / self.process.clock.rate
            self.process.after(delay_s, partial(self._resume, self._waits), is_timer=True)
        self._scheduler.switch()

    def _resume(self, wait: int) -> None:
        if wait == self._waits and not self._greenlet.dead:
            self._waits += 1
            self._enter(self._greenlet.switch)

    def _unwind(self) -> None:
        if self._greenlet:  # It has started, and has not ended.
            self._enter(partial(self._greenlet.throw, Killed))

    def _enter(self, switch: Callable[[], object]) -> None:
        self._greenlet.parent = self._scheduler = getcurrent()
        Thread.current = self
        try:
            switch()
        finally:
            Thread.current = None

    def _main(self) -> None:
        try:
            self._target()
        except Killed:
            return
        except Exception:
            if self.process.is_alive:
                raise
        self.process.resources.pop(self, None)
        self._ended.set()


def current_thread() -> Thread:
    if Thread.current is None:
        raise RuntimeError("only a simulated thread can block")
    return Thread.current


def spawn(process: Process, target: Callable[[], object], name: str = "") -> None:
    process.run(lambda: Thread(target, name).start())


def sleep(duration_s: float) -> None:
    current_thread().park(duration_s)


def poll(condition: Callable[[], _T], timeout_s: float) -> _T:
    """Look at a condition now and then until it holds or the time is up, and return its value."""
    return wait_for(lambda _: sleep(_POLL_S), condition, timeout_s)


class WaitQueue:
    """The threads that are waiting for something to change."""

    def __init__(self) -> None:
        self._wakers: dict[Callable[[], None], None] = {}

    def wait(self, timeout_s: float | None = None) -> bool:
        """Block until `wake_all` or the timeout, and return whether it was the former."""
        thread = current_thread()
        self._wakers[waker := thread.waker()] = None
        thread.park(timeout_s)
        return self._wakers.pop(waker, True) is True

    def wake_all(self) -> None:
        wakers, self._wakers = self._wakers, {}
        for wake in wakers:
            wake()


def wait_for(
    wait: Callable[[float | None], object], condition: Callable[[], _T], timeout_s: float | None
) -> _T:
    """Call `wait` until the condition holds or the time is up, and return the condition's value."""
    if (value := condition()) or timeout_s == 0:
        return value
    clock = current_process().clock
    deadline = None if timeout_s is None else clock.now() + timeout_s
    while not value and (deadline is None or clock.now() < deadline):
        wait(None if deadline is None else deadline - clock.now())
        value = condition()
    return value


class Lock:
    """A reentrant lock."""

    def __init__(self) -> None:
        self.depth = 0
        self._owner: Thread | None = None
        self._freed = WaitQueue()

    def acquire(self) -> bool:
        while self.depth and self._owner is not Thread.current:
            self._freed.wait()
        self._owner, self.depth = Thread.current, self.depth + 1
        return True

    def release(self) -> None:
        self.depth = max(0, self.depth - 1)  # A killed thread unwinds without what it waited for.
        if not self.depth:
            self._freed.wake_all()

    __enter__ = acquire

    def __exit__(self, *_: object) -> None:
        self.release()


class Condition:
    def __init__(self, lock: Lock | None = None) -> None:
        self._lock = lock or Lock()
        self._notified = WaitQueue()
        self.acquire, self.release = self._lock.acquire, self._lock.release
        self.notify = self.notify_all = self._notified.wake_all

    def __enter__(self) -> bool:
        return self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def wait(self, timeout: float | None = None) -> bool:
        depth, self._lock.depth = self._lock.depth, 1
        self._lock.release()
        was_notified = self._notified.wait(timeout)
        self._lock.acquire()
        self._lock.depth = depth
        return was_notified

    def wait_for(self, predicate: Callable[[], _T], timeout: float | None = None) -> _T:
        return wait_for(self.wait, predicate, timeout)


class Event:
    def __init__(self) -> None:
        self._is_set = False
        self._changed = WaitQueue()

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        self._is_set = True
        self._changed.wake_all()

    def clear(self) -> None:
        self._is_set = False

    def wait(self, timeout: float | None = None) -> bool:
        return wait_for(self._changed.wait, self.is_set, timeout)


class SimpleQueue(Generic[_T]):
    def __init__(self) -> None:
        self._items: deque[_T] = deque()
        self._arrived = WaitQueue()

    def put(self, item: _T) -> None:
        self._items.append(item)
        self._arrived.wake_all()

    def get(self, timeout_s: float | None = None) -> _T:
        """Remove the oldest item, waiting for one. Raises `TimeoutError` if none comes in time."""
        if not wait_for(self._arrived.wait, lambda: self._items, timeout_s):
            raise TimeoutError("timed out")
        return self._items.popleft()


class Executor:
    """Stands in for a `ThreadPoolExecutor`, with a new thread for each job."""

    def __init__(self, *_: object, **__: object) -> None:
        """It has no settings."""

    def submit(self, job: Callable[..., _T], *arguments: Any) -> Future[_T]:
        future: Future[_T] = Future()

        def work() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job(*arguments))
                except Exception as error:
                    future.set_exception(error)

        Thread(work).start()
        return future

    def shutdown(self, *_: object, **__: object) -> None:
        """It keeps no threads."""
