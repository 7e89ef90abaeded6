"""The client's half of exactly-once delivery: which commands are in which numbered batch. No I/O.

Commands wait in *groups*, and groups are merged into batches. A batch keeps its number and its
contents until it is answered, unless a gateway reports that it was never applied. So resending
it is always safe, and a command that fails is known either never to have left, or to be in doubt.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from quorumex.client.errors import NotAppliedError, OutcomeUnknownError
from quorumex.client.overtaking import Scope
from quorumex.client.throttle import Throttle
from quorumex.v1.commands_pb2 import Result

MAX_BATCH_COMMANDS = 1000
_MAX_GROUP_BYTES = 3 << 20
_MAX_BATCH_BYTES = 1 << 20  # Unless it is one group.
_MAX_SMALL_BATCHES = 2  # With this many unanswered, commands gather into larger ones.
_MAX_BATCHES = 16
_MAX_JOINED_COMMANDS = MAX_BATCH_COMMANDS // 4
_MAX_JOINED_BYTES = _MAX_BATCH_BYTES // 4
_MAX_JOINING_S = 0.01  # A group has the deadline of its last command, so the others get this extra.


@dataclass(slots=True)
class Group:
    """Commands that travel together, encoded as the `commands` of a TradeRequest."""

    data: bytes | bytearray
    count: int
    deadline: float
    future: Future[Sequence[Result]]
    map_version: int = 0  # Of the symbol map by which they were routed.
    given_up: bool = False  # Its future has been failed, so nobody waits for it.
    senders: list[Any] = field(default_factory=list)  # One for each command, if it can be extended.
    scope: Scope | None = None  # Set only under a throttle.

    @property
    def is_cancel(self) -> bool:
        return self.scope is not None and self.scope.is_cancel

    @property
    def symbol(self) -> str:
        """The symbol of its scope, or "" unless that has exactly one."""
        return min(self.scope.symbols) if self.scope and len(self.scope.symbols) == 1 else ""


@dataclass(slots=True)
class Batch:
    """Groups that are sent under one number of the session."""

    number: int
    groups: list[Group]
    attempts: int = 0  # Counts only those that may have reached the shard.


Failed = list[tuple[Group, Exception]]


class Batches:
    """One session's queued groups and unanswered batches.

    Groups are sent in the order of the queue, except for cancels that a `throttle` lets overtake.
    """

    def __init__(
        self, max_commands: int = MAX_BATCH_COMMANDS, throttle: Throttle | None = None
    ) -> None:
        self._max_commands = max_commands
        self._throttle = throttle
        self.queued_commands = 0
        self.queued_cancels = 0  # Counted only under a throttle.
        self._queued: deque[Group] = deque()
        self._unanswered: deque[Batch] = deque()
        self._sent = 0  # How many of the unanswered have gone out on the current stream.
        self._last_number = 0
        self._open: Group | None = None  # The last in the queue, if it has never been in a batch.
        self._open_until = 0.0  # The latest deadline that it may take.

    @property
    def is_idle(self) -> bool:
        """Whether no command is waiting to be sent or answered."""
        return self.next_deadline() is None

    @property
    def has_unanswered(self) -> bool:
        """Whether any batch may still apply, even one whose commands have been given up."""
        return bool(self._unanswered)

    @property
    def can_send(self) -> bool:
        """Whether a batch is waiting to be resent, or a new one may go if the throttle allows."""
        if self._sent < len(self._unanswered):
            return True
        is_full = self.queued_commands >= MAX_BATCH_COMMANDS
        return bool(self._queued) and self._sent < (_MAX_BATCHES if is_full else _MAX_SMALL_BATCHES)

    @property
    def confirmed(self) -> int:
        """The number of the last batch whose answer the shard need no longer keep."""
        return self._last_number - len(self._unanswered)

    def next_deadline(self) -> float | None:
        """Return the deadline of the oldest group that is still waited for, if there is one."""
        waiting = [*(batch.groups for batch in self._unanswered), self._queued]
        oldest = (next((g for g in groups if not g.given_up), None) for groups in waiting)
        return min((group.deadline for group in oldest if group), default=None)

    def add(self, group: Group) -> None:
        self._queued.append(group)
        self._count(group, 1)
        if self._throttle is None:
            self._open, self._open_until = group, group.deadline + _MAX_JOINING_S

    def extend(self, group: Group, data: bytes, sender: object, deadline: float) -> bool:
        """Add a command to a group, if that is the last queued and has room. Return whether so."""
        if (
            group is not self._open
            or deadline > self._open_until
            or group.count >= min(self._max_commands, _MAX_JOINED_COMMANDS)
            or len(group.data) + len(data) > _MAX_JOINED_BYTES
        ):
            return False
        group.data += data
        group.count += 1
        group.deadline = deadline
        self.queued_commands += 1
        group.senders.append(sender)
        return True

    def next_to_send(self, now: float = 0.0) -> Batch | None:
        """Return the next batch to send or resend, or None if none should go yet."""
        if not self.can_send:
            return None
        if self._sent == len(self._unanswered):
            if not (groups := self._take_groups(now)):
                return None
            self._last_number += 1
            self._unanswered.append(Batch(self._last_number, groups))
        batch = self._unanswered[self._sent]
        batch.attempts += 1
        self._sent += 1
        return batch

    def answered(self, number: int) -> Batch:
        """Remove and return the oldest batch, which must have this number."""
        if not self._sent or self._unanswered[0].number != number:
            raise ValueError(f"the gateway answered batch {number} out of turn")
        self._sent -= 1
        return self._unanswered.popleft()

    def stream_ended(self, not_applied_from: int | None) -> None:
        """Prepare to resend the unanswered batches on a new stream.

        `not_applied_from` is the gateway's word that the old stream applied no batch from that
        number on. Batches at the end that no attempt can have applied go back to the queue.
        """
        for position, batch in enumerate(self._unanswered):
            if position < self._sent and not_applied_from is not None:
                batch.attempts -= batch.number >= not_applied_from
        self._sent = 0
        while self._unanswered and self._unanswered[-1].attempts == 0:
            self._last_number -= 1
            for group in reversed(self._unanswered.pop().groups):
                if not group.given_up:
                    self._queued.appendleft(group)
                    self._count(group, 1)
        if self._throttle is not None:  # A cancel that had overtaken goes back to its place.
            self._queued = deque(sorted(self._queued, key=lambda group: group.deadline))

    def withdraw(self, symbols: set[str]) -> list[Group]:
        """Remove and return the throttled groups in the queue that are for one of these symbols."""
        positions = [place for place, group in enumerate(self._queued) if group.symbol in symbols]
        return self._take_all(positions)

    def drop_oldest(self, cause: str) -> Failed:
        """Give up on the answer to the oldest batch."""
        return _in_doubt(self._unanswered.popleft().groups, cause)

    def session_ended(self, cause: str) -> Failed:
        """Fail every unanswered batch as outcome unknown, and start numbering afresh."""
        failed = [pair for batch in self._unanswered for pair in _in_doubt(batch.groups, cause)]
        self._unanswered.clear()
        self._sent = self._last_number = 0
        return failed

    def expire(self, now: float, cause: str) -> Failed:
        """Fail every group whose deadline has come."""
        sent = (group for batch in self._unanswered for group in batch.groups)
        failed = _in_doubt([group for group in sent if group.deadline <= now], cause)
        while self._queued and self._queued[0].deadline <= now:
            failed.append((self._take_group(0), NotAppliedError(f"not applied: {cause}")))
        return failed

    def _count(self, group: Group, sign: int) -> None:
        """Count a group as having joined the queue (1) or left it (-1)."""
        self.queued_commands += sign * group.count
        self.queued_cancels += sign * group.is_cancel

    def _take_group(self, position: int) -> Group:
        group = self._queued[position]
        del self._queued[position]
        self._count(group, -1)
        if group is self._open:
            self._open = None
        return group

    def _take_groups(self, now: float) -> list[Group]:
        """Remove the groups for the next batch from the queue, and return them."""
        admitted: Iterable[int] = range(len(self._queued))
        if self._throttle is not None:
            unanswered = (group.scope for batch in self._unanswered for group in batch.groups)
            admitted = self._throttle.admit((g.scope for g in self._queued), unanswered, now)
        positions: list[int] = []
        count = size = 0
        for position in admitted:
            group = self._queued[position]
            count, size = count + group.count, size + len(group.data)
            if positions and (count > self._max_commands or size > _MAX_BATCH_BYTES):
                break
            positions.append(position)
        return self._take_all(positions)

    def _take_all(self, positions: list[int]) -> list[Group]:
        return [self._take_group(position - gone) for gone, position in enumerate(positions)]


def check_size(data: bytes, count: int, spare_bytes: int = 0) -> None:
    """Raise `ValueError` if the commands do not fit in one batch, with some bytes to spare."""
    if count > MAX_BATCH_COMMANDS or len(data) + spare_bytes > _MAX_GROUP_BYTES:
        raise ValueError(f"{count} commands in {len(data)} bytes are too much for one batch")


def _in_doubt(groups: list[Group], cause: str) -> Failed:
    """Give up on these groups, and pair each with an `OutcomeUnknownError`, once only."""
    failed: Failed = []
    for group in groups:
        if not group.given_up:
            group.given_up = True
            failed.append((group, OutcomeUnknownError(f"outcome unknown: {cause}")))
    return failed
