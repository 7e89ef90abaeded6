"""Scrubs a running node's files, and repairs those that anything reports as damaged."""

import enum
import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from quorumex.cluster.clock import Clock
from quorumex.cluster.net.peers import addresses_of
from quorumex.cluster.protocol.admission import Admission
from quorumex.cluster.protocol.messages import REPAIRING, ReadCopies
from quorumex.cluster.raft.records import encode
from quorumex.cluster.repair.metrics import RepairMetrics
from quorumex.cluster.repair.packs import missing_packs, repair_pack
from quorumex.cluster.repair.scrubber import scrub
from quorumex.cluster.repair.sources import Sources, UnavailableError, request_for
from quorumex.cluster.replica import Replica
from quorumex.cluster.settings import ShardSettings
from quorumex.cluster.storage.archive import INPUTS
from quorumex.cluster.storage.compactor import Workers
from quorumex.journal import damage
from quorumex.journal.errors import DamageError, MissingError
from quorumex.journal.pack_store import PackStore, Span

_FIRST_PASS_S = 5.0
_FIRST_RETRY_S = 0.25
_LONGEST_RETRY_S = 60.0
_RESTART_TURN_S = 2.0  # Nodes that find such damage together restart one after another.

_log = logging.getLogger(__name__)


class _Result(enum.Enum):
    INTACT = enum.auto()
    GONE = enum.auto()
    REPAIRED = enum.auto()
    WAITING = enum.auto()
    LOST = enum.auto()  # Every peer has answered, and none has it. It is still tried again.
    NEEDS_RESTART = enum.auto()


@dataclass
class _Repair:
    """The attempts to repair one file."""

    reported_at: float
    due_at: float
    retry_s: float = _FIRST_RETRY_S
    result: _Result = _Result.WAITING
    detail: str = ""


class Repairer:
    """Runs the scrubber's passes, and one repair at a time, as background jobs."""

    def __init__(
        self,
        replica: Replica,
        settings: ShardSettings,
        admission: Admission,
        workers: Workers,
        clock: Clock,
        metrics: RepairMetrics,
    ) -> None:
        self.needs_restart = False  # A journal has damage that only a start can repair.
        self._replica = replica
        self._store = replica.store
        self._settings = settings
        self._workers = workers
        self._metrics = metrics
        self._admission = admission
        self._now = clock.now
        self._repairs: dict[str, _Repair] = {}
        self._missing: dict[str, tuple[PackStore, Span]] = {}  # Gaps that a peer can fill.
        self._is_repairing = False
        self._scrub_at = clock.now() + min(_FIRST_PASS_S, settings.scrub.interval_ms / 1000)

    def tick(self, now: float) -> None:
        """Start the pass or the repair that is due."""
        if now >= self._scrub_at:
            self._scrub()
        if self._store.damage and not self._is_repairing:
            for path in list(self._store.damage):
                self._repairs.setdefault(path, _Repair(now, now))
            path = min(self._repairs, key=lambda path: self._repairs[path].due_at)
            if now >= self._repairs[path].due_at:
                self._repair(self._store.damage[path], self._repairs[path])

    def _scrub(self) -> None:
        limits, self._scrub_at = self._settings.scrub, float("inf")
        sources = self._sources()

        def job() -> None:
            scrub(self._store, limits.bytes_per_second, self._metrics.scrubbed.inc)
            with sources:
                for store in (self._store.packs.inputs, self._store.packs.events):
                    for span in missing_packs(sources, store):
                        self._missing[store.path(span)] = store, span
                        self._store.report(MissingError(store.path(span)))

        def on_done(error: Exception | None) -> None:
            self._scrub_at = self._now() + limits.interval_ms / 1000
            if error is None:
                self._metrics.scrubbed_at.set_to_current_time()
            else:
                _log.warning("scrubbing failed: %s", error)

        self._workers.in_background(job, on_done)

    def _sources(self) -> Sources:
        members, settings = self._replica.log.members, self._settings
        known = addresses_of(members, settings)
        addresses = {node: known[node] for node in members.everyone if node in known}
        return Sources(settings, self._admission.lineage, self._store.packs, addresses)

    def _repair(self, error: DamageError, repair: _Repair) -> None:
        sources, log = self._sources(), self._store.log
        if error.path.startswith(self._store.input_journal.path):
            # With a write after it, no later start can take the damage for a torn write.
            log.set_vote(log.term, log.vote)

        def job() -> None:
            with sources:
                repair.result, repair.detail = self._attempt(error.path, sources)

        def on_done(failure: Exception | None) -> None:
            if failure is not None:
                raise failure  # After a failed write to a journal, a node stops.
            self._is_repairing = False
            self._conclude(error, repair)

        self._is_repairing = True
        self._workers.in_background(job, on_done)

    def _conclude(self, error: DamageError, repair: _Repair) -> None:
        store, metrics, path, result = self._store, self._metrics, error.path, repair.result
        if self._missing.pop(path, None):
            # No sign of damage: a node that copies a snapshot lacks what its source had deleted.
            del store.damage[path], self._repairs[path]
            if result is _Result.REPAIRED:
                _log.info("copied %s from peers, to fill a gap in the archive", path)
            return
        # A reader may report what has just been repaired, and the scrubber what was just deleted.
        is_void = result is _Result.INTACT or (
            result is _Result.GONE and isinstance(error, MissingError)
        )
        if not is_void:
            metrics.found(error)
        if result in (_Result.INTACT, _Result.GONE, _Result.REPAIRED):
            del store.damage[path], self._repairs[path]
            store.lost.discard(path)
            if path in metrics.waiting:
                metrics.repaired(path, repair.detail)
            return

        now, log = self._now(), self._replica.log
        repair.due_at = now + repair.retry_s
        repair.retry_s = min(2 * repair.retry_s, _LONGEST_RETRY_S)
        metrics.delayed(path, repair.detail)
        if result is _Result.LOST:
            store.lost.add(path)
        elif result is _Result.NEEDS_RESTART:
            earlier = sum(node < self._replica.raft.me for node in log.members.voters)
            repair.due_at = repair.reported_at + earlier * _RESTART_TURN_S
            if now >= repair.due_at:
                self.needs_restart, repair.due_at = True, float("inf")

    # These run on the job's thread.

    def _attempt(self, path: str, sources: Sources) -> tuple[_Result, str]:
        for name, journal in self._store.journals.items():
            for number in journal.extents():
                if journal.segment(number).path == path:
                    return self._mend(name, number, sources)
        for pack_store in self._store.packs:
            for span in pack_store.sizes:
                if pack_store.path(span) == path:
                    return self._replace(pack_store, span, sources)
        if (missing := self._missing.get(path)) and missing[0].is_missing(missing[1]):
            return self._replace(*missing, sources)
        return _Result.GONE, "it is no longer needed"

    def _replace(self, store: PackStore, span: Span, sources: Sources) -> tuple[_Result, str]:
        try:
            if span in store.sizes and self._is_intact(store.scrub(span)):
                return _Result.INTACT, "it is intact again"
            repair_pack(sources, store, span, self._workers.paced)
        except UnavailableError as error:
            if failures := sources.failures():
                return _Result.WAITING, failures[0]
            if store is self._store.packs.events and self._replace_by_extract(span, sources):
                return _Result.REPAIRED, "peers have kept only its extract, which has replaced it"
            return _Result.LOST, str(error)
        except FileNotFoundError:
            return _Result.GONE, "it is no longer needed"
        except OSError as error:
            return _Result.WAITING, str(error)
        return _Result.REPAIRED, "what it lacked was copied from peers"

    def _replace_by_extract(self, span: Span, sources: Sources) -> bool:
        """Set aside a pack of events that peers' retention has deleted, and copy their extract."""
        events, extracts = self._store.packs.events, self._store.packs.extracts
        if span not in events.sizes or span.last == events.last:  # That marks the archive's end.
            return False
        try:
            if not extracts.covers(span):
                repair_pack(sources, extracts, span, self._workers.paced)
                extracts.refresh()  # A reader must find one of the two at every moment.
            events.set_aside(span)
            events.refresh()
        except (UnavailableError, OSError):
            return False
        return True

    def _mend(self, name: str, number: int, sources: Sources) -> tuple[_Result, str]:
        journal, uncopied = self._store.journals[name], list[ReadCopies]()
        end = journal.extents().get(number)

        def copies(start: bytes) -> Iterator[bytes]:
            if request := request_for(name, start):
                uncopied.append(request)
                cached = self._store.log.cached(request.key) if name == INPUTS else None
                for copy in chain([encode(cached)] if cached else [], sources.copies(request)):
                    uncopied[:] = (each for each in uncopied if each != request)
                    yield copy

        if self._is_intact(damage.scrub(journal, number, end)):
            return _Result.INTACT, "it is intact again"
        with suppress(MissingError):
            offsets = damage.mend(journal, number, end, copies, self._workers.paced)
            if self._is_intact(damage.scrub(journal, number, end)):
                return _Result.REPAIRED, mended_at(offsets)
        if number not in journal.extents():
            return _Result.GONE, "it is no longer needed"
        if obstacle := self._obstacle_to_restart(name, uncopied, sources):
            return _Result.WAITING, obstacle
        return _Result.NEEDS_RESTART, "it cannot be mended in place, so the node restarts"

    def _obstacle_to_restart(self, name: str, uncopied: list[ReadCopies], sources: Sources) -> str:
        """Return why a restart would cost the shard its quorum, or this node its state; or ""."""
        if failures := sources.failures():
            return failures[0]
        for peer in sources.peers():
            if peer.role == REPAIRING:
                return f"node {peer.node} is being repaired first"
            if name == INPUTS and not peer.serves_journals:
                return f"node {peer.node} runs a release that supplies only archived entries"
        covered, applied = self._store.packs.snapshots.last, self._replica.machine.applied
        for request in uncopied if name == INPUTS else ():
            if covered < request.key <= applied:
                return f"no peer has an intact copy of entry {request.key}, and no snapshot has it"
        return ""

    def _is_intact(self, checks: Iterator[int]) -> bool:
        try:
            sum(self._workers.paced(checks))
        except DamageError:
            return False
        return True


def mended_at(offsets: list[int]) -> str:
    """Return the words for a repair in place."""
    return f"the original bytes are back at offset {', '.join(map(str, offsets[:8]))}"
