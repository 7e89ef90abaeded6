"""Log compaction, which keeps a node's disk bounded. Operators know it as housekeeping.

After each snapshot, one step at a time:

1. publish the snapshot, once all that led to it is on disk;
2. archive the events and the inputs since the snapshot before;
3. trim the journals, the inputs only as far as the oldest snapshot that is kept;
4. delete the snapshots and archives that retention lets go, keeping extracts of the events.

Nothing is dropped before its verified copy has a name, so a crash at any step loses nothing, and
the next start carries on. A step that fails on a full disk, or on damage that is then repaired, is
tried again while trading goes on. One that hangs is reported as failing until it ends, since a
thread cannot be killed.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

from quorumex.cluster.clock import Clock
from quorumex.cluster.raft.core import Raft
from quorumex.cluster.settings import Archive
from quorumex.cluster.state_machine.machine import StateMachine
from quorumex.cluster.storage.extracts import ExtractEvents
from quorumex.cluster.storage.pruner import Awaited, Pruner
from quorumex.cluster.storage.retention import (
    KEPT_SNAPSHOTS,
    SNAPSHOT_HOLD_S,
    Holds,
    snapshots_to_keep,
)
from quorumex.cluster.storage.store import Store
from quorumex.journal.errors import DamageError
from quorumex.journal.journal import Journal
from quorumex.journal.pack_store import PackStore, Span

_RETRY_S = 2.0
_RETENTION_INTERVAL_S = 5.0
_MAX_STALL_S = 120.0
_LOAD_SAMPLE_S = 0.5
_LOADED_ENTRIES = 10  # In one sample.
# How many times as long as it works a job rests, so that it does not show in orders' latency.
USUAL_REST = 2.0
_REST_UNDER_LOAD = 10.0
_SNAPSHOT_REST_UNDER_LOAD = 6.0
_SLACK_INTERVAL_S = 40.0  # Snapshots that come sooner leave no time for such rests.

Job = Callable[[], None]
OnDone = Callable[[Exception | None], None]
_Item = TypeVar("_Item")
_Places = tuple[Sequence[int], Sequence[int]]  # Keys, and their positions in a journal.


class Workers(Protocol):
    """Runs blocking jobs elsewhere. `on_done` comes back as an input of the replica."""

    def in_background(self, job: Job, on_done: OnDone) -> None:
        """Run a job on another thread."""

    def in_forked_child(self, job: Job, on_done: OnDone) -> None:
        """Run a job that sees memory as it is now, however long it takes. It fails if it hangs."""

    def paced(
        self, items: Iterable[_Item], rest_ratio: Callable[[], float] = ...
    ) -> Iterator[_Item]:
        """Yield the items to a job, with rests of this many times as long as it works."""


@dataclass
class _Draft:
    """A snapshot that has been started, but not yet published."""

    index: int
    next_event: int
    is_written: bool = False


@dataclass
class _Step:
    """A background job that is running."""

    what: str
    progress_at: float
    has_progressed: bool = False  # Set on the job's thread, and cleared by `tick`.


class Compactor:
    """Takes snapshots, archives the logs and applies retention, through background jobs."""

    def __init__(
        self,
        store: Store,
        raft: Raft,
        limits: Archive,
        clock: Clock,
        workers: Workers,
        extract: ExtractEvents | None = None,
    ) -> None:
        self.holds = Holds()
        self.housekeeping_error = ""  # Why the last step failed, if it did.
        self.digests: dict[int, str] = {}  # Of the snapshots that this process has made, by index.
        self.is_paused = False  # A snapshot transfer is writing to the pack stores.
        self.trusts_time = False  # Until it does, no archive is deleted for its age.
        self._store = store
        self._packs = store.packs
        self._raft = raft
        self._limits = limits
        self._clock = clock
        self._workers = workers
        self._pruner = Pruner(store.packs, limits, extract, self._paced, self._warn)
        self._draft: _Draft | None = None
        self._step: _Step | None = None
        self._failing: set[str] = set()  # The kinds of step that have not worked since they failed.
        self._retry_at = -math.inf
        self._retention_at = -math.inf
        self._is_loaded = self._has_slack = False
        self._snapshot_at = clock.now()
        self._sampled_at, self._sampled_index = -math.inf, 0
        self._inputs_needed_from = 0  # A position in the journal.
        self._advertise()

    @property
    def is_snapshotting(self) -> bool:
        return self._draft is not None

    @property
    def is_failing(self) -> bool:
        """Whether some step has failed or hung, and none of its kind has worked since."""
        return bool(self._failing)

    @property
    def is_idle(self) -> bool:
        return self._draft is None and self._step is None

    @property
    def is_busy(self) -> bool:
        """Whether a step is under way, or still due after the last snapshot."""
        is_archived = self._packs.inputs.last >= self._packs.snapshots.last
        return not (self.is_idle and is_archived and self._retention_at > -math.inf)

    def take_snapshot(self, machine: StateMachine) -> None:
        """Start writing a snapshot. Call it between entries.

        It does nothing while the last one is still being made, or while the compactor is paused.
        """
        if self._draft or self.is_paused or machine.applied <= self._packs.snapshots.last:
            return
        draft = self._draft = _Draft(machine.applied, machine.next_event)
        self.housekeeping_error = ""
        now = self._clock.now()
        self._has_slack, self._snapshot_at = now - self._snapshot_at >= _SLACK_INTERVAL_S, now

        def on_done(error: Exception | None) -> None:
            draft.is_written = True
            if error is not None:
                self._draft = None
                self._note_failure(f"snapshot {draft.index}", error)

        def paced(pieces: Iterable[bytes]) -> Iterable[bytes]:
            if not (self._is_loaded and self._has_slack):
                return pieces
            return self._workers.paced(pieces, lambda: _SNAPSHOT_REST_UNDER_LOAD)

        write = partial(self._packs.write_snapshot_draft, machine, paced)
        self._workers.in_forked_child(write, on_done)

    def tick(self, applied: int) -> None:
        """Start the next step that is due, unless one is running."""
        now, log, packs = self._clock.now(), self._store.log, self._packs
        if now >= self._sampled_at + _LOAD_SAMPLE_S:
            self._is_loaded = applied - self._sampled_index >= _LOADED_ENTRIES
            self._sampled_at, self._sampled_index = now, applied
        if self._step is not None:
            self._check_progress(self._step, now)
            return
        if now < self._retry_at:
            return
        may_compact = not self.is_paused and applied >= packs.snapshots.last
        # Freeing space comes first, or quick snapshots could put it off for ever.
        if may_compact and not log.is_rebasing and now >= self._retention_at:
            self._apply_retention(now)
        elif (draft := self._draft) and draft.is_written and self._is_on_disk(draft):
            self._start(f"snapshot {draft.index}", partial(self._publish, draft.index), self._done)
        elif may_compact and log.base < packs.snapshots.last > packs.inputs.last:
            self._archive(packs.snapshots.last)

    def _check_progress(self, step: _Step, now: float) -> None:
        if step.has_progressed:
            step.has_progressed, step.progress_at = False, now
        elif now - step.progress_at > _MAX_STALL_S:
            self._report(step.what, f"has made no progress for {_MAX_STALL_S:.0f} s")

    def _with_progress(self, items: Iterable[_Item]) -> Iterator[_Item]:
        """Yield the items to the running job, and count each as its progress."""
        step = self._step
        for item in items:
            yield item
            if step is not None:
                step.has_progressed = True

    def _paced(self, items: Iterable[_Item]) -> Iterator[_Item]:
        return self._with_progress(self._workers.paced(items, self._rest_ratio))

    def _rest_ratio(self) -> float:
        """Return how long a step may rest. It hurries once the next snapshot is waiting for it."""
        can_wait = self._has_slack and self._draft is None
        return _REST_UNDER_LOAD if self._is_loaded and can_wait else USUAL_REST

    def _warn(self, message: str) -> None:
        self._store.warnings.append(message)

    def _is_on_disk(self, draft: _Draft) -> bool:
        """Whether the commit index and events up to a snapshot are synced; if not, hurry them.

        A start that found a snapshot ahead of the logs would take it for a copied one.
        """
        log, events = self._store.log, self._store.events
        if log.commit_hint < draft.index:
            log.store_commit()
        if events.written_end < draft.next_event:
            events.write_soon()
        return (
            min(log.synced_commit, self._raft.safe_commit) >= draft.index
            and events.written_end >= draft.next_event
        )

    def _publish(self, index: int) -> None:
        span = Span(index, index)
        self._packs.snapshots.publish(span)
        recent = dict(list(self.digests.items())[-KEPT_SNAPSHOTS:])
        self.digests = recent | {index: self._packs.snapshots.open(span).index.digest}

    def _done(self) -> None:
        self._draft = None

    def _archive(self, last_entry: int) -> None:
        """Start packing the entries up to `last_entry`, and their events, once they are synced."""
        store, packs, log = self._store, self._packs, self._store.log
        if log.synced_commit < last_entry:
            return
        first_entry = max(packs.inputs.last, log.base) + 1
        entries = range(first_entry, last_entry + 1), log.positions(first_entry, last_entry)
        events_end = store.events.end_through(last_entry)
        if store.events.written_end < events_end:
            store.events.write_soon()
            return
        chunks = store.events.positions(packs.events.last + 1, events_end)
        time_ns = self._clock.wall_ns()

        def archive(pack_store: PackStore, journal: Journal, where: _Places, last: int) -> None:
            keys, positions = where
            records = zip(keys, journal.read_many(positions), strict=True)
            pack_store.add(Span(keys[0], last), time_ns, self._paced(records))

        def job() -> None:
            if chunks[0]:
                archive(packs.events, store.event_journal, chunks, events_end - 1)
            archive(packs.inputs, store.input_journal, entries, last_entry)

        self._retention_at = -math.inf
        self._start(f"archiving up to entry {last_entry}", job)

    def _apply_retention(self, now: float) -> None:
        """Trim the log, or else start deleting the files that nothing needs any more."""
        store, packs, log = self._store, self._packs, self._store.log
        wanted_entry, read_from = self.holds.oldest(now)
        awaited = Awaited(-math.inf if wanted_entry < math.inf else read_from, read_from)
        if lead := self._raft.leadership:
            wanted_entry = min(wanted_entry, lead.slowest_match(now - SNAPSHOT_HOLD_S))
        used_bytes = sum(sum(each.sizes.values()) for each in packs if each is not packs.extracts)
        used_bytes += store.input_journal.size_bytes() + store.event_journal.size_bytes()
        if used_bytes > self._limits.wait_budget_bytes:
            wanted_entry, awaited = math.inf, Awaited(math.inf, read_from)

        usable = [span.last for span in packs.snapshots.sizes if span.last >= log.base]
        kept = snapshots_to_keep(usable, wanted_entry)
        if log.snapshot_index in usable:  # While archiving fails, no newer one can be copied.
            kept = sorted({*kept, log.snapshot_index})
        base, archived = min(kept, default=0), min(packs.inputs.last, log.synced_commit)
        if len(kept) >= KEPT_SNAPSHOTS and log.base < base <= wanted_entry and base < archived:
            self._inputs_needed_from = log.positions(base + 1, base + 1)[0]
            log.rebase(base, log.term_at(base), log.members_at(base), keep_tail=True)
            return  # What came before may go once that is on disk.

        inputs_needed_from = self._inputs_needed_from
        events_needed_from = store.events.trim(packs.events.last + 1)
        old_snapshots = [span for span in packs.snapshots.sizes if span.last not in kept]
        now_ns = self._clock.wall_ns() if self.trusts_time else 0

        def job() -> None:
            store.input_journal.drop_before(inputs_needed_from)
            store.event_journal.drop_before(events_needed_from)
            for span in old_snapshots:
                packs.snapshots.remove(span)
            for pack_store in packs:
                for draft in pack_store.drafts():
                    if draft.last <= pack_store.last:  # Nothing will finish it now.
                        pack_store.remove_draft(draft)
            self._pruner.prune(now, now_ns, awaited)

        def then() -> None:
            if self._pruner.has_more_to_delete:
                self._retention_at = -math.inf

        self._retention_at = now + _RETENTION_INTERVAL_S
        self._start("retention", job, then)

    def _start(self, what: str, job: Job, then: Callable[[], None] = lambda: None) -> None:
        """Run a job in the background, and refresh the lists of packs when it ends."""
        listings: list[tuple[PackStore, dict[Span, int]]] = []

        def run() -> None:
            try:
                job()
            finally:  # A long archive is slow to list, so that happens here too.
                for pack_store in self._packs:
                    pack_store.sync()
                    listings.append((pack_store, pack_store.scan()))

        def on_done(error: Exception | None) -> None:
            self._step = None
            for pack_store, sizes in listings:
                pack_store.sizes = sizes
            self._advertise()
            then()
            if error is not None:
                self._note_failure(what, error)
                return
            self._failing.discard(_kind(what))
            if self.housekeeping_error.startswith(what):
                self.housekeeping_error = ""

        self._step = _Step(what, self._clock.now())
        self._workers.in_background(run, on_done)

    def _advertise(self) -> None:
        """Tell Raft the newest snapshot that a peer could copy."""
        complete = self._packs.complete_snapshots()
        self._store.log.snapshot_index = complete[-1].last if complete else 0

    def _note_failure(self, what: str, error: Exception) -> None:
        """Report a step's `OSError` or damage, and schedule a retry. A bug stops the node."""
        if isinstance(error, DamageError):
            self._store.report(error)
        elif not isinstance(error, OSError):
            raise error
        self._retry_at = self._clock.now() + _RETRY_S
        self._report(what, f"failed: {error}")

    def _report(self, what: str, trouble: str) -> None:
        self._failing.add(_kind(what))
        if (message := f"{what} {trouble}") != self.housekeeping_error:
            self.housekeeping_error = message
            self._store.warnings.append(message)


def _kind(what: str) -> str:
    """Return the kind of the step with this description: snapshot, archiving or retention."""
    return what.partition(" ")[0]
