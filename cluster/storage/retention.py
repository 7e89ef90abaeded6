"""Retention: which snapshots and archives may be deleted, and whom that waits for. No I/O.

Retention waits for anyone who is copying a snapshot or reading old events, but only while the node
stays within its disk budget. Past that, they lose out rather than the shard.
"""

import math
from dataclasses import dataclass

from quorumex.cluster.settings import Archive

KEPT_SNAPSHOTS = 3
SNAPSHOT_HOLD_S = 60.0  # Long enough for a node to restart and load what it has copied.
EVENT_HOLD_S = 600.0
_READER_STEP = 1 << 12  # Readers are noted to within this many events, which bounds the notes.


@dataclass(frozen=True)
class Archived:
    """One pack of the archive that is not the newest of its kind."""

    time_ns: int
    size_bytes: int
    is_awaited: bool


class Holds:
    """The snapshots and events that someone has asked for lately, and that retention keeps."""

    def __init__(self) -> None:
        self._snapshots: dict[int, float] = {}  # When each hold ends, by index.
        self._events: dict[int, float] = {}  # By event number.

    def on_snapshot(self, index: int, now: float) -> None:
        self._snapshots[index] = now + SNAPSHOT_HOLD_S

    def on_events(self, first: int, now: float) -> None:
        self._events[first - first % _READER_STEP] = now + EVENT_HOLD_S

    def oldest(self, now: float) -> tuple[float, float]:
        """Return the oldest snapshot and the oldest event that are held; infinity if none."""
        self._snapshots = {key: end for key, end in self._snapshots.items() if end > now}
        self._events = {key: end for key, end in self._events.items() if end > now}
        return min(self._snapshots, default=math.inf), min(self._events, default=math.inf)


def snapshots_to_keep(indexes: list[int], wanted_from: float) -> list[int]:
    """Return the newest three snapshots, and enough older ones to reach `wanted_from`."""
    start = max(0, len(indexes) - KEPT_SNAPSHOTS)
    while start > 0 and indexes[start] > wanted_from:
        start -= 1
    return indexes[start:]


def count_to_delete(packs: list[Archived], total_bytes: int, now_ns: int, limits: Archive) -> int:
    """Return how many of `packs`, which are oldest first, should be deleted."""
    for count, pack in enumerate(packs):
        is_old = now_ns - pack.time_ns > limits.max_age_ms * 1_000_000
        if pack.is_awaited or not (is_old or total_bytes > limits.max_bytes):
            return count
        total_bytes -= pack.size_bytes
    return len(packs)
