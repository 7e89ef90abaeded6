"""Runs long work in short slices on the caller's thread.

One command can cancel a million orders, and a leader that sent no heartbeat for that long would
lose its lease. So the work runs on a stack of its own, and is suspended at a yield point once its
slice is used up. The service stays straight-line code, and nothing else can enter it meanwhile.
"""

from collections.abc import Callable

from greenlet import getcurrent, greenlet

from quorumex.cluster.clock import Clock


class TimeSlicer:
    """Runs `work` on a greenlet, for about `slice_s` at a time."""

    def __init__(self, work: Callable[[], None], clock: Clock, slice_s: float) -> None:
        self.is_suspended = False
        self._work = work
        self._clock = clock
        self._slice_s = slice_s
        self._slice_end = 0.0
        self._caller = getcurrent()
        self._task: greenlet | None = None  # It is kept, since a new one costs a new stack.

    def run_slice(self) -> None:
        """Resume the work, or start it again if it had finished. Its exceptions surface here."""
        self._slice_end = self._clock.now() + self._slice_s
        if not self._task:
            self._task = greenlet(self._work_when_asked, self._caller)
        self.is_suspended = False
        self._task.switch()

    def yield_point(self) -> None:
        """Suspend the work if its slice is used up. Only the work itself calls this."""
        if self._clock.now() >= self._slice_end:
            self.is_suspended = True
            self._caller.switch()

    def abandon(self) -> None:
        """Unwind suspended work, and free its stack. What it was changing is left half done."""
        self.is_suspended = False
        if self._task:
            self._task.parent = getcurrent()
            self._task.throw()

    def _work_when_asked(self) -> None:
        while True:
            self._work()
            self._caller.switch()
