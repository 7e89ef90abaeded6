"""What holds back a switch to newer rules, and for how long."""

from types import SimpleNamespace

import pytest

from quorumex.cluster.protocol.rules_gate import RECONNECT_S, RulesGate
from quorumex.cluster.raft.records import Members

MEMBERS = Members((1, 2, 3), learners=(4,))
NOW = 100.0


@pytest.fixture
def machine():
    return SimpleNamespace(rules=1, newest_rules=2, time_ns=1)


@pytest.fixture
def gate(machine):
    """Return the gate of node 1, which started at time 0."""
    return RulesGate(1, machine, 0.0)


def hear_from_all(gate, now):
    for peer in (2, 3, 4):
        gate.heard(now, peer, 2)


def test_every_member_must_have_offered_the_rules_recently(gate):
    hear_from_all(gate, NOW)
    assert gate.agreed(NOW, MEMBERS) == 2
    assert gate.agreed(NOW + 5, MEMBERS) == 1
    gate.heard(NOW, 4, 1)
    assert gate.agreed(NOW, MEMBERS) == 1
    hear_from_all(gate, NOW)
    gate.lost(3)
    assert gate.agreed(NOW, MEMBERS) == 1


def test_a_node_that_has_just_started_waits_for_its_clients(gate):
    assert [gate.offer(now) for now in (RECONNECT_S - 1, RECONNECT_S)] == [1, 2]


@pytest.mark.parametrize("is_idle", [True, False])
def test_an_old_client_holds_the_switch_until_it_has_stayed_away(gate, is_idle):
    gate.client_connected(NOW, 7, "host", 1)
    assert gate.holds(NOW) == ["a gateway or consumer on host has only version 1"]
    left_at = NOW + 60 if is_idle else NOW
    if not is_idle:
        gate.client_uses_service(7)
    gate.client_left(left_at, 7)
    assert [gate.offer(left_at + s) for s in (RECONNECT_S - 1, RECONNECT_S)] == [1, 2]


def test_probes_backups_and_new_clients_hold_nothing(gate):
    for client, rules in ((7, 1), (8, 1), (9, 2)):
        gate.client_connected(NOW, client, "host", rules)
    gate.client_left(NOW + 0.1, 7)
    gate.client_copies_files(8)
    assert (gate.offer(NOW + 0.1), gate.holds(NOW + 0.1)) == (2, [])


def test_a_new_shard_waits_only_for_what_is_known_to_be_old_or_held(gate, machine):
    gate.is_founder, machine.time_ns = True, 0
    assert gate.agreed(0, MEMBERS) == 2
    gate.is_held = True
    assert gate.agreed(0, MEMBERS) == 1
    gate.is_held = False
    gate.heard(0, 2, 1)
    assert gate.agreed(5, MEMBERS) == 1
