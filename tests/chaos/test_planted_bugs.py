"""The simulator catches each bug that is planted for it."""

import msgspec
import pytest

from quorumex.chaos.sim.run import simulate
from quorumex.chaos.sim.service import AlwaysYieldingVenue
from quorumex.cluster.leader.sequencer import Sequencer
from quorumex.cluster.protocol.leader_route import LeaderRoute, RoutedRequest
from quorumex.cluster.raft.core import Raft
from quorumex.cluster.replica import Replica
from quorumex.cluster.state_machine.machine import StateMachine
from quorumex.cluster.state_machine.sessions import Sessions
from quorumex.cluster.storage.compactor import Compactor
from quorumex.journal.journal import Journal
from quorumex.venue.schema import snapshot_rows
from support.planting import NO_DEDUPLICATION, Bug


class SnapshotBug:
    """A bug planted in the rows of the venue's snapshots, since its code may be compiled."""

    def __init__(self, corrupt):
        self._corrupt = corrupt

    def plant(self, monkeypatch):
        snapshot = AlwaysYieldingVenue.snapshot

        def forgetful(venue):
            for piece in snapshot(venue):
                decoded = msgspec.msgpack.decode(piece, type=list[snapshot_rows.Row])
                for row in decoded:
                    self._corrupt(row)
                yield msgspec.msgpack.encode(decoded)

        monkeypatch.setattr(AlwaysYieldingVenue, "snapshot", forgetful)


def forget_the_last_price(row):
    if isinstance(row, snapshot_rows.InstrumentRow):
        row.last_price = 0


def forget_a_slice(row):
    if (
        isinstance(row, snapshot_rows.OrderRow)
        and row.managed
        and row.managed.algo
        and row.managed.algo.turns
    ):
        row.managed.algo.turns -= 1


BUGS = {
    "no fsync": Bug(Journal, "_write", "file.sync()", "pass"),
    "ack before fsync": Bug(Raft, "_send_once_synced", "if write > self.log.synced:", "if False:"),
    "trusting the page cache": Bug(Journal, "open", "recent.drop_cache()", "pass"),
    "no stickiness": Bug(
        Raft, "_is_bound", "self.leadership is not None or now < self._promise.end", "False"
    ),
    "no deduplication": NO_DEDUPLICATION,
    "a false not applied": Bug(RoutedRequest, "was_refused_outright", "self.attempts == 1", "True"),
    "applying what is not committed": Bug(Replica, "_can_apply", "raft.commit", "log.last"),
    "time that goes back": Bug(
        StateMachine, "_apply_proposal", "max(self.time_ns, proposal.time_ns)", "proposal.time_ns"
    ),
    "no entries for timers": Bug(Sequencer, "_entry_is_due", "timer_ns is not None", "False"),
    "a snapshot without the last price": SnapshotBug(forget_the_last_price),
    "a snapshot that repeats a slice": SnapshotBug(forget_a_slice),
    "a snapshot without its sessions": Bug(
        Sessions, "restore", "self._open[session.number] = session", "pass"
    ),
    "a snapshot published before its log": Bug(
        Compactor, "tick", " and self._is_on_disk(draft)", ""
    ),
    "resending out of order": Bug(
        LeaderRoute, "_choose_leader", "self._calls.values()", "reversed(self._calls.values())"
    ),
}
# Only to save time: the search starts at a seed that has caught the bug.
FIRST_SEEDS = {
    "ack before fsync": 152,
    "no stickiness": 1091,
    "trusting the page cache": 7,
    "applying what is not committed": 7,
    "a snapshot published before its log": 76,
}


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_caught(name, monkeypatch):
    BUGS[name].plant(monkeypatch)
    first = FIRST_SEEDS.get(name, 0)
    seed = next((seed for seed in range(first, first + 300) if simulate(seed).violation), None)
    monkeypatch.undo()
    assert seed is not None
    assert simulate(seed).violation is None
