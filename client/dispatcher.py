"""Puts jobs on their shards' pipelines, collects the answers, and holds what is misrouted."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from quorumex.client.batches import MAX_BATCH_COMMANDS
from quorumex.client.conditions import OLD_RULES
from quorumex.client.errors import NotAppliedError
from quorumex.client.jobs import (
    EVERY_SHARD,
    EVERY_SYMBOL,
    WRONG_SHARD,
    Answer,
    Job,
    encoded,
    shard_of,
    shards_for,
)
from quorumex.client.map_cache import MapCache
from quorumex.client.pipeline import Pipeline
from quorumex.v1.commands_pb2 import Result
from quorumex.v1.exchange_pb2 import GetSymbolMapResponse

Held = tuple[Job, int]
"""A command that waits for a new route, as its job and its position there. See rerouting.py."""


class Dispatcher:
    """The part of a router that deals with jobs once it is their turn.

    `lock` is the router's, and guards all of this. Futures are resolved outside it, so `end_part`
    takes it by itself.
    """

    def __init__(
        self,
        maps: MapCache,
        lock: "threading.RLock",
        changed: threading.Condition,
        new_pipeline: Callable[[GetSymbolMapResponse, int], Pipeline],
        on_failure: Callable[[BaseException], None],
    ) -> None:
        """`changed` is notified when a command is held, and `on_failure` told when a job fails."""
        self.lock = lock
        self.finished = threading.Condition(lock)  # Some jobs have ended.
        self.pipelines: dict[int, Pipeline] = {}
        self.held: dict[str, list[Held]] = {}  # By route.
        self.rejected_by: set[int] = set()  # Shards that have answered `wrong_shard`.
        self.draining: Counter[int] = Counter()  # By shard: barriers that new commands wait for.
        self.event_ends: dict[int, int] = {}  # By shard: the event after the last result's.
        self.open_jobs = 0  # A group that is sent directly counts as one.
        self.ended: str | None = None  # Why nothing more is sent.
        self._maps = maps
        self._changed = changed
        self._new_pipeline = new_pipeline
        self._on_failure = on_failure

    def pipeline(self, known: GetSymbolMapResponse, shard: int) -> Pipeline:
        if shard not in self.pipelines:
            self.pipelines[shard] = self._new_pipeline(known, shard)
        return self.pipelines[shard]

    def send(self, known: GetSymbolMapResponse, job: Job, positions: Sequence[int]) -> None:
        """Send the job's commands at these positions to their shards, or hold them.

        Call it with the lock held, and while the job has another part open.
        """
        if not self._prepare(known, job, positions):
            job.fail(NotAppliedError(OLD_RULES))
            return
        size = min(self._maps.pace or MAX_BATCH_COMMANDS, MAX_BATCH_COMMANDS)
        is_plain = known.shard_count == 1 and not self.held and len(positions) == job.count <= size
        if is_plain or job.count == 0:
            for shard in range(known.shard_count):
                self.send_part(known, shard, job, positions, job.data)
            return
        by_shard: defaultdict[int, list[int]] = defaultdict(list)
        for position in positions:
            route = job.routes[position]
            is_moving = bool(route) and route == known.moving
            is_behind_barrier = route != EVERY_SHARD and shard_of(known, route) in self.draining
            if route != EVERY_SYMBOL and (route in self.held or is_moving or is_behind_barrier):
                self.hold(job, position)
                continue
            for shard in shards_for(known, route):
                by_shard[shard].append(position)
        conditions = self._maps.conditions
        for shard, routed in by_shard.items():
            for start in range(0, len(routed), size):
                part = routed[start : start + size]
                has_cutoffs = conditions.are_everywhere or conditions.are_on([shard])
                commands = [job.command_for(shard, each, with_cutoffs=has_cutoffs) for each in part]
                self.send_part(known, shard, job, part, encoded(commands))

    def _prepare(self, known: GetSymbolMapResponse, job: Job, positions: Sequence[int]) -> bool:
        """Add the job's first-send time, and return whether its shards take all its conditions."""
        if job.first_send is None and not job.has_conditions:
            return True
        are_on = self._maps.conditions.are_everywhere or self._maps.conditions.are_on(
            shard for each in positions for shard in shards_for(known, job.routes[each])
        )
        if job.has_conditions and not are_on:
            return False
        if job.first_send is not None:
            if not self._maps.conditions.add_to(job.commands[0], job.first_send, are_on=are_on):
                return False
            job.data = encoded(job.commands)
        return True

    def send_part(
        self,
        known: GetSymbolMapResponse,
        shard: int,
        job: Job,
        positions: Sequence[int],
        data: bytes,
    ) -> None:
        if self.ended is not None:
            job.fail(NotAppliedError(f"not applied: {self.ended}"))
            return
        job.parts += 1
        if known.shard_count > 1:
            job.expect_answers(positions)
        answer = self.pipeline(known, shard).submit_encoded(data, len(positions), known.version)
        answer.add_done_callback(partial(self._on_answer, shard, job, positions))

    def hold(self, job: Job, position: int) -> None:
        """Keep a command back until its route is known again."""
        held = self.held.setdefault(job.routes[position], [])
        if job.routes[position] not in (EVERY_SHARD, EVERY_SYMBOL) or (job, position) not in held:
            held.append((job, position))
            job.parts += 1
            self._changed.notify_all()

    def drain(self, shard: int, map_version: int) -> None:
        """Hold new commands for a shard's symbols until it has answered all that it was sent."""

        def drained(_: Answer) -> None:
            with self.lock:
                self.draining -= Counter([shard])

        self.draining[shard] += 1
        self.pipelines[shard].submit_encoded(b"", 0, map_version).add_done_callback(drained)

    def take_late(self, now: float) -> list[Job]:
        """Stop holding the commands whose deadline is at or before `now`. Return a job for each."""
        late: list[Job] = []
        for held in self.held.values():
            late += [job for job, _ in held if job.deadline <= now]
            held[:] = [(job, position) for job, position in held if job.deadline > now]
        return late

    def _on_answer(self, shard: int, job: Job, positions: Sequence[int], answer: Answer) -> None:
        with self.lock:
            if error := answer.exception():
                job.fail(error)
                self._maps.mark_stale()  # A shard that is down cannot say that a symbol has left.
            elif results := answer.result():
                self.event_ends[shard] = results[-1].first_event + results[-1].event_count
                self.record(shard, job, positions, results)
        self.end_part(job)

    def record(
        self, shard: int, job: Job, positions: Sequence[int], results: Sequence[Result]
    ) -> None:
        """Store a shard's results in the job, and hold any command rejected as `wrong_shard`."""
        is_whole = len(positions) == job.count and len(self.pipelines) == 1 and not job.answers
        suspects = results if self.pipelines[shard].has_seen_wrong_shard else ()
        if is_whole and WRONG_SHARD not in [result.reason for result in suspects]:
            job.whole = results
            return
        for position, result in zip(positions, results, strict=True):
            job.record(shard, position, result)
            if result.reason != WRONG_SHARD:
                continue
            if self.ended is None:
                self.rejected_by.add(shard)
                self.hold(job, position)
            else:
                job.fail(NotAppliedError(f"not applied: {self.ended}"))

    def end_part(self, job: Job, error: BaseException | None = None) -> None:
        """Count one part of a job as finished, and resolve the job if that was its last."""
        with self.lock:
            if error is not None:
                job.fail(error)
            job.parts -= 1
            is_done = not job.parts
        if is_done:
            job.resolve()
            self.close_job()
        if job.error is not None:
            self._on_failure(job.error)

    def close_job(self) -> None:
        with self.lock:
            self.open_jobs -= 1
            self.finished.notify_all()
