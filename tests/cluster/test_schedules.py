"""Schedules that random faults seldom reach. Each passes, and does harm once its guard is gone."""

import pytest

from quorumex.cluster.raft import library
from quorumex.cluster.raft.core import Raft
from quorumex.cluster.raft.leadership import FlowLimits, Leadership, Progress
from quorumex.cluster.raft.log import first_records
from quorumex.cluster.raft.messages import Ack, Append, Reject, TakeOver
from quorumex.cluster.raft.records import Members
from quorumex.cluster.settings import Timing
from support.planting import Bug
from support.raft_harness import Harm, RaftHarness

SCHEDULES = []


def guarded_by(owner, method, old, new):
    def register(schedule):
        SCHEDULES.append(pytest.param(schedule, Bug(owner, method, old, new), id=schedule.__name__))
        return schedule

    return register


STALE_TERM = "if message.term < self.log.term:"


# The log


@guarded_by(library._JournalView, "add", "not self._log.holds(index, term)", "True")
def a_repeated_append_keeps_what_followed_it():
    rig = RaftHarness.led_by_1()
    rig.propose(1)
    repeat = rig.wires[1, 2][0]
    entry = rig.propose(1)
    rig.talk(1, 2)
    rig.lose(1, 3)
    rig[2].receive(rig.now, 1, repeat)
    rig.lose(1, 2)
    rig.elect(2, 3)
    rig.check_not_lost(entry, committed_on=1, new_leader=2)


@guarded_by(Raft, "receive", STALE_TERM, STALE_TERM[:-1] + " and not isinstance(message, Ack):")
def an_ack_from_an_earlier_term_does_not_count():
    rig = RaftHarness.led_by_1()
    for _ in range(6):
        rig.propose(1)
    rig.lose(1, 2, 3)
    rig.elect(3, 2)
    rig.lose(3, 1, 2)
    rig.elect(1, 2)
    rig.lose(1, 3)
    rig.deliver(1, 2)
    rig.deliver(2, 1)
    rig.deliver(1, 2, count=6)
    late_acks = rig.lose(1, 2)

    rig.elect(3, 2)
    rig.lose(3, 2)
    rig.talk(3, 1)
    rig.elect(1, 3)
    entry = rig.propose(1)
    rig.lose(1, 2, 3)
    for ack in late_acks:
        rig[1].receive(rig.now, 2, Ack(ack.term, min(ack.index, entry[0]), ack.sent_at))
    rig.lose(1, 2, 3)
    rig.elect(3, 2)
    rig.check_not_lost(entry, committed_on=1, new_leader=3)


def sent_at_once(kind):
    old = "if write > self.log.synced:"
    return Raft, "_send_once_synced", old, f"{old[:-1]} and not isinstance(message, {kind}):"


@guarded_by(*sent_at_once("Ack"))
def an_ack_waits_for_the_disk():
    rig = RaftHarness.led_by_1()
    rig.hung_disks = {2}
    entry = rig.propose(1)
    rig.talk(1, 2)
    rig.lose(1, 3)
    rig.restart(2)
    rig.hung_disks = set()
    rig.elect(2, 3)
    rig.check_not_lost(entry, committed_on=1, new_leader=2)


@guarded_by(Raft, "_advance", "self.log.synced_index", "self.log.last")
def a_leader_counts_itself_only_for_what_it_has_synced():
    rig = RaftHarness.led_by_1()
    rig.hung_disks = {1}
    index, term = rig.propose(1)
    rig.talk(1, 2)
    rig.lose(1, 3)
    was_committed = rig[1].commit >= index
    rig.restart(1)
    rig.hung_disks = set()
    rig.elect(3, 1)
    if was_committed and not rig[3].log.holds(index, term):
        raise Harm("a committed entry was lost")


@guarded_by(Raft, "_on_append", "min(append.commit, end)", "append.commit")
def a_commit_index_covers_only_what_has_been_matched():
    rig = RaftHarness.led_by_1()
    rig.propose(1)
    rig.talk(1, 2, 3)
    index, _ = rig.propose(1)  # Only node 1 ever has this one.
    rig.lose(1, 2, 3)
    rig.elect(2, 3)
    rig.talk(2, 3)
    leader = rig[2]
    rig[1].receive(rig.now, 2, Append(leader.log.term, index - 1, 1, [], leader.commit, rig.now, 0))
    if rig[1].commit >= index and rig[1].log.term_at(index) != leader.log.term_at(index):
        raise Harm("a follower committed an entry that the leader does not have")


@guarded_by(Raft, "install", "self.log.holds(index, term)", "False")
def installing_a_snapshot_keeps_the_entries_after_it():
    rig = RaftHarness.led_by_1()
    index, term = rig.propose(1)
    entry = rig.propose(1)
    rig.talk(1, 2)
    rig.lose(1, 3)
    assert rig[2].install(rig.now, index, term, rig[1].log.members)
    rig.elect(2, 3)
    rig.check_not_lost(entry, committed_on=1, new_leader=2)


@guarded_by(Raft, "install", "index <= self.commit", "index <= self.log.base")
def an_old_snapshot_is_ignored():
    rig = RaftHarness.led_by_1()
    index, term = rig.propose(1)
    rig.propose(1)
    rig.talk(1, 2)
    rig.heartbeat(1, 2)
    if rig[2].install(rig.now, index, term, rig[1].log.members):
        raise Harm("the state machine would go back")


# Flow


@guarded_by(Leadership, "_next_entries", "- follower.in_flight_bytes", "")
def a_silent_follower_gets_one_window_and_then_only_heartbeats():
    rig = RaftHarness.led_by_1(flow=FlowLimits(append_bytes=1, window_bytes=1000))
    for _ in range(100):
        rig.propose(1)
    rig.heartbeat(1, 2)
    if sum(len(append.entries) for append in rig.wires[1, 3]) > 10:
        raise Harm("unbounded data is in flight")
    assert rig.wires[1, 3][-1].sent_at == rig.now


@guarded_by(Progress, "rejected", "reject.attempt == self.attempt", "True")
def a_gap_is_resent_once_however_many_rejects_it_causes():
    rig = RaftHarness.led_by_1()
    for _ in range(10):
        rig.propose(1)
    rig.wires[1, 2].popleft()
    rig.deliver(1, 2)
    assert {type(answer) for answer in rig.wires[2, 1]} == {Reject}
    rig.deliver(2, 1)
    if len(rig.wires[1, 2]) > 10:
        raise Harm("each reject resent everything")


@guarded_by(Leadership, "_next_entries", "not log.is_in_memory(follower.next)", "False")
def a_follower_far_behind_is_fed_from_disk_a_little_at_a_time():
    rig = RaftHarness.led_by_1(flow=FlowLimits(), cache_bytes=0)
    for _ in range(1000):
        rig.propose(1)
    rig.talk(1, 2)
    rig.lose(1, 3)
    rig.tick(1, after_s=0.06)
    rig.deliver(1, 3)
    rig.deliver(3, 1)
    if sum(len(append.entries) for append in rig.wires[1, 3]) > 300:
        raise Harm("the leader stalls on its disk")
    rig.talk(1, 3)
    assert rig[3].log.last == rig[1].log.last


# Elections


@guarded_by(*sent_at_once("VoteGrant"))
def a_vote_waits_for_the_disk(**options):
    rig = RaftHarness(**options)
    rig.now = 1
    for candidate in (1, 3):
        rig.tick(candidate)
        rig.deliver(candidate, 2)
        rig.deliver(2, candidate)
    rig.hung_disks = {2}
    rig.deliver(1, 2)
    rig.deliver(2, 1)
    rig.restart(2)
    rig.hung_disks = set()
    rig.now += 0.4
    rig.deliver(3, 2)
    rig.deliver(2, 3)
    if rig[1].leadership and rig[3].leadership:
        raise Harm("a term has two leaders")


@guarded_by(*sent_at_once("VoteRequest"))
def a_vote_for_oneself_waits_for_the_disk():
    rig = RaftHarness()
    rig.tick(3, after_s=1)
    rig.deliver(3, 2)
    rig.deliver(2, 3)
    rig.hung_disks = {1}
    rig.tick(1)
    rig.talk(1, 2)
    first_won = rig[1].leadership is not None
    rig.wires.pop((1, 3))
    rig.restart(1)
    rig.hung_disks = set()
    rig.now += 0.4
    rig.talk(3, 1)
    if first_won and rig[3].leadership and rig[3].log.term == 1:
        raise Harm("a term has two leaders")


@guarded_by(Raft, "_on_vote_grant", " and peer not in self._votes", "")
def a_repeated_vote_counts_once():
    rig = RaftHarness(voters=(1, 2, 3, 4, 5))
    rig.tick(1, after_s=1)
    for voter in (2, 3):
        rig.deliver(1, voter, count=1)
        rig.deliver(voter, 1)
    rig.deliver(1, 2)
    rig.wires[2, 1] *= 2
    rig.deliver(2, 1)
    if rig[1].leadership:
        raise Harm("two members of five elected a leader")


@guarded_by(
    Raft,
    "_start_pre_vote",
    "self._pre_vote_round, self._pre_votes = now, {self.me}",
    "return self._campaign(now, Reason.NO_LEADER)",
)
def an_isolated_member_returns_without_unseating_the_leader():
    rig = RaftHarness.led_by_1()
    for _ in range(30):
        rig.heartbeat(1, 2)
        rig.tick(3)
        rig.lose(3, 1, 2)
    rig.heartbeat(1, 2, 3)
    if not rig[1].has_lease(rig.now):
        raise Harm("a healthy leader was unseated")


@guarded_by(
    Raft,
    "receive",
    "if message.term > self.log.term:",
    "if message.term > self.log.term and not isinstance(message, Append):\n"
    "            return\n"
    "        if message.term > self.log.term:",
)
def a_member_that_is_terms_ahead_is_not_stranded():
    rig = RaftHarness.led_by_1()
    rig.tick(1, after_s=1)
    for _ in range(3):
        rig.tick(3, after_s=1)
        rig.deliver(3, 2)
        rig.deliver(2, 3)
        rig.lose(3, 1, 2)
    rig.elect(1, 2)
    rig.propose(1)
    rig.talk(1, 2)
    for _ in range(200):
        rig.now += 0.03
        for node in (1, 2, 3):
            rig.tick(node)
            rig.talk(node, *{1, 2, 3} - {node})
    if rig[3].commit != rig[1].commit:
        raise Harm("a member never catches up")


@guarded_by(Raft, "tick", "elif disk_stalled:", "elif False:")
def a_leader_with_a_hung_disk_makes_way():
    rig = RaftHarness.led_by_1()
    rig.hung_disks = {1}
    index, _ = rig.propose(1)
    for _ in range(100):
        rig.now += 0.03
        for node in (1, 2, 3):
            rig.tick(node)
            rig.talk(node, *{1, 2, 3} - {node})
    if rig[2].commit < index:
        raise Harm("the shard is stuck")


@guarded_by(Raft, "tick", "elif lead.has_lapsed(now):", "elif False:")
def a_leader_that_cannot_hear_makes_way():
    rig = RaftHarness.led_by_1()
    for _ in range(100):
        rig.tick(1, after_s=0.03)
        for node, other in ((2, 3), (3, 2)):
            rig.deliver(1, node)
            rig.tick(node)
            rig.talk(node, other)
    if not (rig[2].has_lease(rig.now) or rig[3].has_lease(rig.now)):
        raise Harm("the shard is stuck")


# The lease


def lose_touch_with_3(rig):
    for _ in range(10):
        rig.heartbeat(1, 2)
        rig.lose(1, 3)


@guarded_by(Raft, "_is_bound", "self.leadership is not None or now < self._promise_end", "False")
def a_promise_refuses_to_help_elect():
    rig = RaftHarness.led_by_1()
    lose_touch_with_3(rig)
    rig.tick(3)
    rig.talk(3, 2)
    rig.check_one_lease()


@guarded_by(Raft, "__init__", "self._promise(now)", "pass")
def a_promise_outlasts_a_restart():
    rig = RaftHarness.led_by_1()
    lose_touch_with_3(rig)
    rig.restart(2)
    rig.tick(3)
    rig.talk(3, 2)
    rig.check_one_lease()


@guarded_by(Timing, "lease_s", " * (1 - 2 * MAX_CLOCK_DRIFT)", "")
def the_lease_allows_for_clocks_that_drift():
    rig = RaftHarness.led_by_1()
    lose_touch_with_3(rig)
    start = rig.now
    rig.tick(3, after_s=0.29 * 1.05)
    rig.talk(3, 2)
    if rig[1].has_lease(start + 0.29 * 0.95) and rig[3].has_lease(rig.now):
        raise Harm("two members hold the lease")


@guarded_by(Raft, "_on_answer", "lead.heard(follower, answer.sent_at)", "lead.heard(follower, now)")
def the_lease_runs_from_the_time_of_sending():
    rig = RaftHarness.led_by_1()
    rig.tick(1, after_s=0.06)
    rig.deliver(1, 2)
    late_ack = rig.wires[2, 1].pop()
    rig.tick(3, after_s=1)
    rig.talk(3, 2)
    rig[1].receive(rig.now, 2, late_ack)
    rig.check_one_lease()


def renew_the_lease_during_a_pre_vote(through):
    """Node 1 pauses with an ack waiting. It wakes once node 3 has been granted a pre-vote."""
    rig = RaftHarness.led_by_1()
    rig.tick(1, after_s=0.06)
    rig.deliver(1, through)
    rig.lose(1, 5 - through)
    rig.tick(3, after_s=1)
    rig.deliver(3, 2)
    rig.talk(1, through)
    rig.talk(3, 2)
    rig.check_one_lease()


@guarded_by(Raft, "_on_vote_request", "self._is_bound(now) and not request.handed_over", "False")
def a_promise_refuses_real_votes_too():
    renew_the_lease_during_a_pre_vote(through=2)


@guarded_by(Raft, "_promise", "self._pre_vote_round = None", "pass")
def a_promise_cancels_ones_own_pre_vote():
    renew_the_lease_during_a_pre_vote(through=3)


@guarded_by(Raft, "has_lease", " and self.commit >= lead.first_index", "")
def a_new_leader_has_no_lease_until_it_has_committed():
    rig = RaftHarness.led_by_1()
    index, _ = rig.propose(1)
    rig.talk(1, 2)
    rig.lose(1, 3)
    rig.elect(2, 3)
    rig.deliver(2, 3)
    rig.deliver(3, 2)
    if rig[2].has_lease(rig.now) and rig[2].commit < index:
        raise Harm("a read would miss a committed entry")


@guarded_by(Leadership, "heard", " if node in members.voters", "")
def a_learner_cannot_renew_the_lease():
    rig = RaftHarness.led_by_1(learners=(4,))
    for _ in range(12):
        rig.heartbeat(1, 4)
        rig.lose(1, 2, 3)
    rig.tick(2)
    rig.talk(2, 3)
    rig.check_one_lease()


@guarded_by(Raft, "_on_append", "self._disk_busy_s(now) > self._timing.heartbeat_s", "False")
def slow_disks_of_followers_do_not_cost_the_lease():
    rig = RaftHarness.led_by_1()
    rig.hung_disks = {2, 3}
    rig.propose(1)
    for _ in range(10):
        rig.heartbeat(1, 2, 3)
        rig.tick(2)
        rig.tick(3)
    if not rig[1].has_lease(rig.now):
        raise Harm("a healthy leader was unseated")


# Transfer


@guarded_by(Raft, "_on_answer", "self._step_down(now, Reason.HANDED_OVER, peer)", "pass")
def a_leader_gives_up_its_lease_before_it_hands_over():
    rig = RaftHarness.led_by_1()
    assert rig[1].transfer(rig.now, 2)
    rig.deliver(1, 2)
    rig.deliver(2, 1)
    rig.deliver(1, 2)
    rig.talk(2, 3)
    assert rig[2].has_lease(rig.now)
    rig.check_one_lease()


@guarded_by(
    Raft, "receive", STALE_TERM, STALE_TERM[:-1] + " and not isinstance(message, TakeOver):"
)
def a_handover_from_an_earlier_term_is_ignored():
    rig = RaftHarness.led_by_1()
    assert rig[1].transfer(rig.now, 2)
    rig.deliver(1, 2)
    rig.deliver(2, 1)
    [late_handover] = rig.lose(2, 1)
    assert isinstance(late_handover, TakeOver)
    rig.elect(3, 1)
    rig.talk(3, 1, 2)
    rig.heartbeat(3, 1, 2)
    rig[2].receive(rig.now, 1, late_handover)
    rig.talk(2, 1)
    rig.check_one_lease()


@guarded_by(Raft, "_on_answer", " and follower.fit_to_lead", "")
def a_member_that_is_still_replaying_is_not_handed_the_lead():
    rig = RaftHarness.led_by_1()
    rig[2].tick(rig.now, keeping_up=False)
    rig[1].transfer(rig.now, 2)
    rig.talk(1, 2)
    if not rig[1].leadership:
        raise Harm("clients would wait for the replay")


# Membership


@guarded_by(Raft, "change_members", "self.commit < self.log.members_index", "False")
def members_change_one_at_a_time():
    rig = RaftHarness.led_by_1(learners=(4, 5))
    rig.promote(1, 4)
    rig.promote(1, 5)
    entry = rig.propose(1)
    rig.talk(1, 4, 5)
    rig.lose(1, 2, 3)
    rig.elect(2, 3)
    rig.check_not_lost(entry, committed_on=1, new_leader=2)


@guarded_by(Raft, "change_members", " or self.commit < lead.first_index", "")
def members_change_only_after_the_leaders_first_commit():
    rig = RaftHarness.led_by_1(voters=(1, 2, 3, 4), learners=(5, 6))
    assert rig.promote(1, 5)
    rig.talk(1, 5)
    rig.lose(1, 2, 3, 4, 6)
    rig.elect(2, 3, 4)
    rig.talk(2, 6)
    rig.promote(2, 6)
    entry = rig.propose(2)
    rig.talk(2, 3, 6)
    rig.lose(2, 1, 4, 5)
    rig.try_to_elect(1, 4, 5)
    rig.check_not_lost(entry, committed_on=2, new_leader=1)


@guarded_by(Raft, "_on_append", "self._track_members()", "pass")
def a_follower_adopts_a_change_at_once_and_undoes_it_on_truncation():
    rig = RaftHarness.led_by_1(learners=(4,))
    assert rig.promote(1, 4)
    rig.talk(1, 4)
    rig.lose(1, 2, 3)
    was_voter = rig[4].role == "follower"
    rig.elect(2, 3)
    rig.talk(2, 3, 4)
    if not was_voter or rig[4].role != "learner":
        raise Harm("a member counts the wrong voters")


@guarded_by(Raft, "receive", "if is_blank and not", "if False and not")
def a_wiped_member_does_not_vote_under_its_old_id():
    rig = RaftHarness.led_by_1()
    entry = rig.propose(1)
    rig.talk(1, 2)
    rig.lose(1, 3)
    rig.disks[2] = first_records(Members())
    rig.restart(2)
    rig.try_to_elect(3, 2)
    rig.check_not_lost(entry, committed_on=1, new_leader=3)


# Acknowledging from memory


@guarded_by(Raft, "safe_commit", "if not self._acks_from_memory:", "if True:")
def what_no_quorum_has_synced_commits_but_is_not_safe_to_read():
    rig = RaftHarness.led_by_1(acks_from_memory=True)
    rig.hung_disks = {1, 2}
    index, _ = rig.propose(1)
    rig.talk(1, 2, 3)
    rig.heartbeat(1, 2, 3)
    assert rig[1].commit == rig[3].commit == index
    if max(rig[1].safe_commit, rig[3].safe_commit) >= index:
        raise Harm("a consumer could act on what a power loss would undo")
    rig.hung_disks = set()
    for _ in range(3):
        rig.heartbeat(1, 2, 3)
    assert rig[1].safe_commit == rig[3].safe_commit == index


@guarded_by(Raft, "_send_once_synced", "self.log.vote_write", "0")
def votes_wait_for_the_disk_even_then():
    a_vote_waits_for_the_disk(acks_from_memory=True)


@pytest.mark.parametrize(("schedule", "bug"), SCHEDULES)
def test_schedule(schedule, bug, monkeypatch):
    schedule()
    bug.plant(monkeypatch)
    with pytest.raises(Harm):
        schedule()


@pytest.mark.parametrize("voters", [(1, 2), (2, 3, 4), (1, 2, 3, 4, 5)])
def test_an_unsafe_change_of_members_is_refused(voters):
    rig = RaftHarness.led_by_1(learners=(4, 5))
    with pytest.raises(ValueError, match="cannot go from"):
        rig[1].change_members(rig.now, Members(voters))


def test_a_learner_is_promoted_only_once_it_has_caught_up():
    rig = RaftHarness.led_by_1(learners=(4,))
    rig.propose(1)
    for _ in range(6):
        rig.heartbeat(1, 2)
    assert rig.promote(1, 4) is None
    rig.heartbeat(1, 2, 4)
    rig.heartbeat(1, 2, 4)
    rig.propose(1)
    rig.talk(1, 2)  # Under load, it is always a little behind.
    assert rig.promote(1, 4)


def test_a_transfer_to_a_silent_member_is_given_up():
    rig = RaftHarness.led_by_1()
    assert rig[1].transfer(rig.now, 3)
    assert rig[1].propose(rig.now, b"order") is None
    lose_touch_with_3(rig)
    assert rig[1].propose(rig.now, b"order")


def test_a_follower_that_has_lost_its_tail_is_sent_it_again():
    rig = RaftHarness.led_by_1()
    intact = len(rig.disks[2])
    index, term = rig.propose(1)
    rig.talk(1, 2, 3)
    del rig.disks[2][intact:]
    rig.restart(2)
    rig.heartbeat(1, 2, 3)
    assert rig[2].log.holds(index, term)
