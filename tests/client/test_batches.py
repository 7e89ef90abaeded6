"""Which commands may be in doubt, and which provably never left."""

from concurrent.futures import Future

import pytest

from quorumex.client.batches import Batches, Group
from quorumex.client.errors import NotAppliedError, OutcomeUnknownError


@pytest.fixture
def batches():
    return Batches()


def add(batches, *names, count=1, deadline=10):
    for name in names:
        batches.add(Group(name.encode(), count, deadline, Future()))


def send(batches):
    batch = batches.next_to_send()
    return batch and (batch.number, "".join(group.data.decode() for group in batch.groups))


def error_types(failed):
    return {group.data.decode(): type(error) for group, error in failed}


def test_commands_gather_while_batches_are_unanswered(batches):
    for number, name in ((1, "a"), (2, "b")):
        add(batches, name)
        assert send(batches) == (number, name)
    add(batches, "c", "d")
    assert send(batches) is None
    batches.answered(1)
    assert (send(batches), batches.confirmed) == ((3, "cd"), 1)


def test_a_command_joins_the_last_group_only_until_that_is_sent_or_old(batches):
    batches.add(first := Group(b"a", 1, 10, Future()))
    assert batches.extend(first, b"b", "sender", 10.001)
    assert not batches.extend(first, b"x", "late", 11)
    assert (first.senders, batches.queued_commands, batches.next_deadline()) == (
        ["sender"],
        2,
        10.001,
    )
    batches.add(second := Group(b"c", 1, 10.002, Future()))
    assert not batches.extend(first, b"x", "out of order", 10.003)
    assert send(batches) == (1, "abc")
    batches.stream_ended(not_applied_from=1)
    assert not batches.extend(second, b"x", "after an attempt", 10.003)


def test_a_batch_never_passes_the_limit(batches):
    add(batches, "a", "b", "c", count=400)
    assert [send(batches), send(batches)] == [(1, "ab"), (2, "c")]


def test_a_batch_in_doubt_is_resent_as_it_was(batches):
    add(batches, "a")
    send(batches)
    batches.stream_ended(None)
    add(batches, "b")
    assert [send(batches), send(batches)] == [(1, "a"), (2, "b")]


def test_a_batch_that_went_nowhere_gives_its_number_back(batches):
    add(batches, "a", deadline=1)
    send(batches)
    batches.stream_ended(not_applied_from=1)
    add(batches, "b")
    assert error_types(batches.expire(now=1, cause="")) == {"a": NotAppliedError}
    assert send(batches) == (1, "b")


def test_once_any_attempt_may_have_arrived_the_outcome_stays_unknown(batches):
    add(batches, "a")
    send(batches)
    batches.stream_ended(None)
    add(batches, "b")
    send(batches)
    send(batches)
    batches.stream_ended(not_applied_from=1)
    assert error_types(batches.expire(10, "")) == {"a": OutcomeUnknownError, "b": NotAppliedError}
    assert batches.is_idle
    add(batches, "c", deadline=20)
    assert [send(batches), send(batches)] == [(1, "a"), (2, "c")]


def test_when_a_session_ends_only_what_is_in_doubt_fails(batches):
    add(batches, "a")
    send(batches)
    batches.stream_ended(None)
    add(batches, "b")
    assert error_types(batches.session_ended("")) == {"a": OutcomeUnknownError}
    assert send(batches) == (1, "b")
