"""The simulator catches each bug that is planted for it."""

import msgspec
import pytest

from quorumex.chaos.sim.profile import Profile
from quorumex.chaos.sim.run import simulate
from quorumex.chaos.sim.service import AlwaysYieldingVenue
from quorumex.client.conditions import Conditions
from quorumex.client.pipeline import Pipeline
from quorumex.client.router import Router
from quorumex.client.throttle import Throttle
from quorumex.cluster.leader.sequencer import Sequencer
from quorumex.cluster.protocol.leader_route import LeaderRoute, RoutedRequest
from quorumex.cluster.protocol.lineage import Lineage, Origin
from quorumex.cluster.raft.core import Raft
from quorumex.cluster.repair.salvage import Salvage
from quorumex.cluster.replica import Replica
from quorumex.cluster.settings import Snapshots
from quorumex.cluster.shard_clock import ShardClock
from quorumex.cluster.state_machine.machine import StateMachine
from quorumex.cluster.state_machine.sessions import Sessions
from quorumex.gateway.services.unary_commands import UnaryCommands
from quorumex.gateway.shards import credit_splits
from quorumex.journal.journal import Journal
from quorumex.ops.admin import restore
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


class Bugs:
    """Several bugs that are planted together."""

    def __init__(self, *bugs):
        self._bugs = bugs

    def plant(self, monkeypatch):
        for bug in self._bugs:
            bug.plant(monkeypatch)


def with_faults(*faults, **profile):
    return Profile(only_faults=faults, **profile)


def with_bots(bots, *faults, **profile):
    profile = {"shards": 2, "gateways": 2} | profile
    return Profile(bot_share=1.0, only_bots=tuple(bots.split()), only_faults=faults, **profile)


OFTEN = Snapshots(2000, 3000)
IDLE = (3.0,)

# Each bug has the kind of run that shows it soonest. Seeds that draw their own find it too, later.
BUGS = {
    "no fsync": (Bug(Journal, "_write", "file.sync()", "pass"), with_faults("cut all power")),
    "ack before fsync": (
        Bug(Raft, "_send_once_synced", "if write > self.log.synced:", "if False:"),
        with_faults("cut all power", "hang disk"),
    ),
    "trusting the page cache": (
        Bug(Journal, "open", "recent.drop_cache()", "pass"),
        with_faults("fail fsync", "cut power"),
    ),
    "taking part without the entries that damage hid": (
        Bug(Salvage, "_forget", "self.vote = self.last = None", "self.vote = None"),
        with_faults("destroy last writes"),
    ),
    "taking part without the vote that damage hid": (
        Bug(Salvage, "_forget", "self.vote = self.last = None", "self.last = None"),
        with_faults("destroy last writes", "transfer"),
    ),
    "no stickiness": (
        Bug(Raft, "_is_bound", "self.leadership is not None or now < self._promise.end", "False"),
        with_faults("cut one way", "cut both ways", request_intervals_s=IDLE),
    ),
    "no deduplication": (NO_DEDUPLICATION, with_faults("kill")),
    "a false not applied": (
        Bug(RoutedRequest, "was_refused_outright", "self.attempts == 1", "True"),
        with_faults("kill", "hide from gateways", "transfer", session_timeouts_ms=(500,)),
    ),
    "applying what is not committed": (
        Bug(Replica, "_can_apply", "raft.commit", "log.last"),
        with_faults("isolate"),
    ),
    "time that goes back": (
        Bug(
            StateMachine,
            "_apply_proposal",
            "max(self.time_ns, proposal.time_ns)",
            "proposal.time_ns",
        ),
        with_faults("nudge wall clock"),
    ),
    "no entries for timers": (
        Bug(Sequencer, "_entry_is_due", "timer_ns is not None", "False"),
        with_bots("TimerBot", "kill", shards=1),
    ),
    "a snapshot without the last price": (
        SnapshotBug(forget_the_last_price),
        with_faults("kill", snapshots=OFTEN),
    ),
    "a snapshot that repeats a slice": (
        SnapshotBug(forget_a_slice),
        with_faults("kill", snapshots=OFTEN),
    ),
    "a snapshot without its sessions": (
        Bug(Sessions, "restore", "self._open[session.number] = session", "pass"),
        with_faults("kill", snapshots=OFTEN),
    ),
    "resending out of order": (
        Bug(
            LeaderRoute, "_choose_leader", "self._calls.values()", "reversed(self._calls.values())"
        ),
        with_faults("isolate", "cut inbound", "freeze", "hang disk"),
    ),
    "admitting another origin": (
        Bug(Origin, "matches", "return all(", "return True or all("),
        with_faults("kill", disaster="restore from two backups"),
    ),
    "admitting a wiped voter": (
        Bug(Lineage, "disowns", "self.pins.get(other.node)", "None"),
        with_faults("reinitialise"),
    ),
    "recovering each shard by itself": (
        Bug(restore, "_consistent", "if len(sources) == 1:", "if True:"),
        with_bots("MovingBot", "transfer", disaster="recover"),
    ),
    "a resend with no first-send time": (
        Bug(Conditions, "time_for", "if not first.time_ns and not (", "if True or ("),
        with_bots(
            "ResendingBot", "delay replies", "freeze gateway", shards=1, caps={"remembered_ids": 1}
        ),
    ),
    "an account change with no version": (
        Bugs(
            Bug(Router, "set_account", 'str(first.version or "")', '""'),
            Bug(
                UnaryCommands, "_set_account", "request.version or version_of(shards, stamps)", '""'
            ),
        ),
        with_bots("KillSwitchBot", "stall gateway", "freeze gateway"),
    ),
    "a session dropped without closing": (
        Bug(
            Pipeline,
            "_recover",
            "else:\n            failed = batches.expire(math.inf, failure.message)",
            "else:\n            self._session = None\n"
            "            failed = batches.session_ended(failure.message)\n"
            "            failed += batches.expire(math.inf, failure.message)",
        ),
        with_bots("OrderingBot", "stall gateway", shards=1),
    ),
    "a cancel that overtakes its own order": (
        Bug(Throttle, "admit", "may_overtake(scope, earlier)", "scope"),
        with_bots("RateLimitedBot", "stall gateway", shards=1),
    ),
    "no exposure on a shard that is down": (
        Bugs(
            Bug(
                credit_splits,
                "read_usage",
                "        return []\n\n",
                '        return [reads.AccountView(True, "", "", "0", False)] * len(limits)\n\n',
            ),
            Bug(credit_splits, "fits", "return sum(", "return True or sum("),
        ),
        with_bots("CreditBot", "kill", "isolate", "cut gateway off", request_intervals_s=IDLE),
    ),
    "trusting one clock": (
        Bug(ShardClock, "wall_ns", "_aged(*self._time, self.now())", "self._own.wall_ns()"),
        with_faults("set wall clock far off", "transfer"),
    ),
}


@pytest.mark.slow
@pytest.mark.interpreted
@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_caught(name, monkeypatch):
    bug, profile = BUGS[name]
    bug.plant(monkeypatch)
    seed = next((seed for seed in range(300) if simulate(seed, profile).violation), None)
    monkeypatch.undo()
    assert seed is not None
    assert simulate(seed, profile).violation is None
