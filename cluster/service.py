"""The interface of a service that a cluster can replicate. This module is public.

A service is a deterministic state machine: the same calls in the same order must give the same
bytes on every replica. It may not read a clock, draw a random number or do I/O. The cluster calls
it for committed requests only, once each, and never starts a call while another is under way.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol


class Step(Protocol):
    """The cluster's side of one call that changes the service."""

    @property
    def time_ns(self) -> int:
        """Log time, in nanoseconds since the Unix epoch. It never goes back in an epoch."""

    @property
    def rules(self) -> int:
        """The version of the service's rules under which this step was logged."""

    @property
    def next_event(self) -> int:
        """The sequence number that the next event to be emitted will have."""

    def emit(self, count: int, payload: bytes) -> None:
        """Publish `count` events, encoded together in at most a few megabytes."""

    def breathe(self) -> None:
        """A yield point: let consensus traffic through. Call it every few milliseconds of work."""


class Service(Protocol):
    """A deterministic state machine with requests, timers, queries and snapshots."""

    @property
    def rules(self) -> int:
        """The newest version of its rules that this code implements."""

    def apply(self, step: Step, request: bytes) -> bytes:
        """Carry out a request and return the reply. No request may make it raise."""

    def next_timer_ns(self) -> int | None:
        """Return the log time at which `fire_timers` should next be called, or None."""

    def fire_timers(self, step: Step) -> None:
        """Do all that is due at `step.time_ns`. This comes before any request of that time."""

    def query(self, request: bytes, breathe: Callable[[], None]) -> bytes:
        """Answer a read. It runs on one replica only, so it must change nothing.

        `breathe` is a yield point, like `Step.breathe`.
        """

    def snapshot(self) -> Iterator[bytes]:
        """Yield the whole state in small pieces. Equal states must give equal bytes."""

    def restore(self, pieces: Iterable[bytes]) -> None:
        """Load a snapshot into a service that has applied nothing."""
