"""Collects a step's events, hands them to the cluster in chunks, and paces long work.

Chunks end by count alone, so every replica cuts them at the same places.
"""

from collections.abc import Callable
from typing import Final, final

from quorumex.cluster.service import Step
from quorumex.venue.commands import encode

_CHUNK_EVENTS: Final = 1024
_WORK_PER_BREATH: Final = 1024


def _carry_on() -> None:
    """Outside a step there is nobody to make way for."""


@final
class Reporter:
    def __init__(self) -> None:
        self.time_ns = 0
        self.count = 0  # Of events in this step.
        self.breathe: Callable[[], None] = _carry_on
        self._step: Step | None = None
        self._events: list[object] = []
        self._work = 0

    def begin(self, step: Step) -> None:
        self._step, self.breathe = step, step.breathe
        self.time_ns, self.count = step.time_ns, 0

    def end(self) -> None:
        self._flush()
        self._step, self.breathe = None, _carry_on

    def report(self, event: object) -> None:
        self._events.append(event)
        self.count += 1
        if len(self._events) >= _CHUNK_EVENTS:
            self._flush()
            self._take_breath()

    def worked(self) -> None:
        self._work += 1
        if self._work >= _WORK_PER_BREATH:
            self._take_breath()

    def _take_breath(self) -> None:
        self._work = 0
        breathe = self.breathe
        breathe()

    def _flush(self) -> None:
        if self._events and self._step is not None:
            self._step.emit(len(self._events), encode(self._events))
            self._events.clear()
