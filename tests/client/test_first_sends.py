"""Which commands the SDK takes for a resend, and so sends with the time of the first attempt."""

import pickle
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count

import pytest
from msgspec.structs import replace

from quorumex.api.conditions import AccountVersion
from quorumex.client import NewOrder, OutcomeUnknownError, Reduce, SetAccount, Side, first_sends
from quorumex.client.fast_encode import encode
from quorumex.client.first_sends import FirstSends
from quorumex.client.results import result_from
from quorumex.v1 import commands_pb2

DONE = result_from(commands_pb2.Result())
LOST = OutcomeUnknownError()
_times = count(1)


@pytest.fixture
def order():
    return NewOrder("ann", "A", Side.BUY, 1, Decimal(10), id="1")


@pytest.fixture
def sends():
    return FirstSends()


def send(sends, command, outcome):
    """Return the first-send time with which a command goes, and end it with this outcome."""
    record = sends.begin(command, encode(command)[1])
    record.time_ns = record.time_ns or next(_times)
    sends.end([(record, outcome)])
    return record.time_ns


@pytest.mark.parametrize(
    "changes",
    [{}, {"price": Decimal("10.00")}, {"qty": 2}, {"deadline": datetime(2030, 1, 1, tzinfo=UTC)}],
)
def test_an_id_that_is_in_doubt_is_resent_whatever_the_terms(sends, order, changes):
    assert send(sends, order, LOST) == send(sends, replace(order, **changes), DONE)
    assert not sends._under_way


def test_so_is_a_request_id(sends):
    first = Reduce("ann", "A", "1", 1, request_id="r")
    assert send(sends, first, LOST) == send(sends, replace(first, qty=2), LOST)
    assert send(sends, first, LOST) != send(sends, replace(first, request_id="s"), LOST)


@pytest.mark.parametrize("field", ["account", "symbol", "id"])
def test_another_id_is_new(sends, order, field):
    assert send(sends, order, LOST) != send(sends, replace(order, **{field: "B"}), DONE)


def test_other_terms_are_new_once_the_outcome_is_known(sends, order):
    send(sends, order, LOST)
    assert send(sends, order, DONE) != send(sends, replace(order, qty=2), DONE)


def test_other_terms_are_new_after_an_hour_in_doubt(sends, order, monkeypatch):
    first_ns = send(sends, order, LOST)
    monkeypatch.setattr(first_sends, "_SETTLED_S", -1)
    assert send(sends, replace(order, qty=2), LOST) != first_ns
    assert send(sends, replace(order), LOST) == first_ns


def test_a_command_in_doubt_takes_its_time_to_another_process(sends, order):
    first_ns = send(sends, order, LOST)
    for _ in range(2):
        order, original = pickle.loads(pickle.dumps(order)), order
        assert order == original
    assert send(FirstSends(), order, DONE) == first_ns


def test_a_command_whose_outcome_is_known_is_pickled_as_a_new_one(sends, order):
    first_ns = send(sends, order, DONE)
    assert send(FirstSends(), pickle.loads(pickle.dumps(order)), DONE) != first_ns


def test_an_unpickled_order_is_resent_with_other_terms_too(sends, order):
    first_ns, elsewhere = send(sends, order, LOST), FirstSends()
    too_old = result_from(commands_pb2.Result(reason="too_old"))
    assert send(elsewhere, pickle.loads(pickle.dumps(order)), too_old) == first_ns
    assert send(elsewhere, replace(order, qty=2), DONE) == first_ns


def test_every_form_in_which_an_order_was_resent_is_remembered(sends, order):
    first_ns = send(sends, order, LOST)
    assert send(sends, replace(order, qty=2), DONE) == first_ns
    assert send(sends, replace(order, qty=2), DONE) == first_ns


def test_an_account_change_is_pickled_with_its_version_while_it_is_in_doubt(sends):
    enable = SetAccount("ann", enabled=True)
    record = sends.begin(enable, b"")
    record.version = AccountVersion(1, 2)
    sends.end([(record, LOST)])
    unpickled, elsewhere = pickle.loads(pickle.dumps(enable)), FirstSends()
    record = elsewhere.begin(unpickled, b"")
    assert (record.version, record.is_resent) == ((1, 2), True)
    elsewhere.end([(record, DONE)])
    assert elsewhere.begin(unpickled, b"").version is None
