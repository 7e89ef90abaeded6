"""A simulated process: what runs, freezes and dies together."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from quorumex.chaos.sim.runtime.world import SimClock

if TYPE_CHECKING:
    from quorumex.chaos.sim.runtime.network import Network

Host = int | str  # A node's id, or the name of another machine.

# A process that wakes from a freeze reads its sockets before its timers fire.
_TIMER_LAG_S = 0.001
_T = TypeVar("_T")


class Killed(BaseException):
    """The simulated process died here. Nothing in the product may catch this."""


class Process:
    """Runs actions on behalf of one program, unless it is frozen or dead."""

    current: "Process | None" = None
    """The process whose code is running, if any."""

    def __init__(self, name: str, host: Host, clock: SimClock, network: "Network") -> None:
        self.name = name
        self.host = host
        self.clock = clock
        self.network = network
        self.world = clock.world
        self.is_alive = True
        self.lost_power = False
        self.frozen_until = 0.0
        self.resources: dict[Any, Callable[[], object]] = {}  # How to release each at death.
        self._deferred: list[tuple[Callable[[], object], bool]] | None = None  # While it is frozen.

    def run(self, action: Callable[[], _T]) -> _T:
        """Run an action as this process, now, and return its result."""
        outer, Process.current = Process.current, self
        try:
            return action()
        finally:
            Process.current = outer

    def after(self, delay_s: float, action: Callable[[], object], is_timer: bool = False) -> None:
        self.world.after(delay_s, partial(self.deliver, action, is_timer))

    def deliver(self, action: Callable[[], object], is_timer: bool = False) -> None:
        """Run an action now, or once the process has thawed, or never if it has died."""
        if not self.is_alive:
            return
        if self._deferred is None:
            self.run(action)
        else:
            self._deferred.append((action, is_timer))

    def freeze(self, duration_s: float) -> None:
        self.frozen_until = max(self.frozen_until, self.world.time + duration_s)
        self._deferred = self._deferred or []
        self.world.at(self.frozen_until, self._thaw)

    def _thaw(self) -> None:
        """Run what has come meanwhile, in its order. Timers come after all else."""
        if self._deferred is not None and self.world.time >= self.frozen_until:
            deferred, self._deferred = self._deferred, None
            for action, is_timer in deferred:
                if is_timer:
                    self.after(_TIMER_LAG_S, action, is_timer)
                else:
                    self.deliver(action)

    def kill(self, *, power_loss: bool = False) -> None:
        """End the process, close its connections, and unwind its threads and tasks."""
        self.is_alive, self.lost_power = False, power_loss
        while self.resources:
            self.run(self.resources.popitem()[1])


def current_process() -> Process:
    if Process.current is None:
        raise RuntimeError("no simulated process is running")
    return Process.current
