"""A simulated machine that runs one production program, which can be killed and started again."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any

from quorumex.chaos.sim.runtime.event_loop import EventLoop
from quorumex.chaos.sim.runtime.process import Host, Process
from quorumex.chaos.sim.runtime.world import SimClock
from quorumex.cluster.settings import MAX_CLOCK_DRIFT

if TYPE_CHECKING:
    from quorumex.chaos.sim.site import Site

Program = Callable[[asyncio.Event], Coroutine[Any, Any, object]]
"""Runs until the event is set, as a process does until SIGTERM."""


class SimServer:
    def __init__(self, site: "Site", name: str, host: Host, program: Program) -> None:
        self.name = name
        self.host = host
        self.process: Process | None = None
        self.is_gone = False  # It is never started again.
        self.on_crash: Callable[[], None] = lambda: None
        self._site = site
        self._world = world = site.world
        self._program = program
        self._terminated: Process | None = None
        drift = world.rng.choice((-1.0, 1.0, world.rng.uniform(-1, 1))) * MAX_CLOCK_DRIFT
        self.clock = SimClock(world, 1 + drift)

    @property
    def is_stopping(self) -> bool:
        """Whether it has been asked to stop, and has yet to."""
        return self.process is not None and self.process is self._terminated

    def start(self) -> None:
        if self.process is None and not self.is_gone:
            self.clock.offset_s = self._world.rng.uniform(0, 1000)
            self.process = process = self._site.new_process(self.name, self.host, self.clock)
            self._loop, self._stop = EventLoop(process, self._after_iteration), asyncio.Event()
            self._loop.start(self._program(self._stop), partial(self._ended, process))

    def terminate(self) -> None:
        """Ask the program to stop gracefully."""
        self._terminated = self.process
        self.call_soon(self._stop.set)

    def call_soon(self, action: Callable[[], object]) -> None:
        """Run an action on the program's event loop, if it is running."""
        if self.process is not None:
            self._loop.call_soon(action)

    def freeze(self, duration_s: float) -> None:
        if self.process is not None:
            self.process.freeze(duration_s)

    def kill(self, *, power_loss: bool = False) -> None:
        process, self.process = self.process, None
        if process is not None:
            process.kill(power_loss=power_loss)
            self.on_crash()

    def _ended(self, process: Process, error: BaseException | None) -> None:
        if process is self.process:
            self.kill()
            if error is not None:
                self._failed(error)

    def _failed(self, error: BaseException) -> None:
        """Judge the error with which the program has ended. By default, no fault excuses one."""
        raise error

    def _after_iteration(self) -> None:
        """Look at the program between two iterations of its event loop."""
