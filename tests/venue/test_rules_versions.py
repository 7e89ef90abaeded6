"""What each version of the rules makes of a record or a field that is new to it."""

import msgspec
import pytest

from quorumex.engine.price import ONE
from quorumex.venue.schema import commands as c
from quorumex.venue.schema import internal_commands
from support.venues import LocalVenue

ORDER = c.NewOrder("ann", "X", "1", 1, 5, ONE)
NEXT = c.NewOrder("ann", "X", "2", 1, 5, ONE)
ICEBERG = c.NewOrder("ann", "X", "1", 1, 5, ONE, instructions=c.Instructions(1))
LEGS = c.MultiLeg("ann", "1", [c.Leg("X", 1, 1, ONE), c.Leg("Y", 1, 1, ONE)])
SWITCH = internal_commands.CopyKillSwitch(internal_commands.KillSwitch("", "bo", 1, False))


def extended(record, *path):
    """Return a record as lists, with a field appended to the struct at this path."""
    inner = whole = msgspec.msgpack.decode(c.encode(record))
    for position in path:
        inner = inner[position]
    inner.append(7)
    return whole


def listed(rules):
    venue = LocalVenue(rules=rules)
    venue.apply(c.AddInstrument("X"), c.AddInstrument("Y"))
    return venue


each_record = pytest.mark.parametrize(
    ("record", "path"),
    [(ORDER, ()), (ICEBERG, (-1,)), (LEGS, (3, 1)), (c.SetAccount("bo"), ()), (SWITCH, (1,))],
)


@each_record
def test_version_1_ignores_an_appended_field(record, path):
    one, other = listed(1), listed(1)
    assert one.apply(extended(record, *path), NEXT) == other.apply(record, NEXT)
    assert one.snapshot() == other.snapshot()


@each_record
def test_version_2_refuses_an_appended_field_and_goes_on(record, path):
    one, other = listed(2), listed(2)
    results, _ = one.apply(extended(record, *path), NEXT)
    other.apply(NEXT)
    assert [result.reason for result in results] == ["unsupported", ""]
    assert one.snapshot() == other.snapshot()


@pytest.mark.parametrize("path", [(), (1,)])
def test_version_2_refuses_a_field_appended_to_conditions_or_inside_them(path):
    [result], _ = listed(2).apply(extended(c.Conditional(ORDER, None, 1, 0, []), *path))
    assert result.reason == "unsupported"


@pytest.mark.parametrize(("rules", "reason"), [(1, ""), (2, "unsupported")])
def test_a_field_appended_to_a_batch(rules, reason):
    venue = listed(rules)
    reply = venue.venue.apply(venue, c.encode(extended(c.CommandBatch(0, 1, "", [ORDER]))))
    assert [result.reason for result in c.decode_results(reply)] == [reason]


def test_version_2_stops_at_a_change_of_sender_that_it_does_not_understand():
    results, _ = listed(2).apply(extended(c.ActAs(1, "other", "")), ORDER)
    assert [result.reason for result in results] == ["bad_command"]


def test_version_1_takes_conditions_for_an_unknown_record():
    assert listed(1).apply(c.Conditional(ORDER, 1), NEXT) == listed(1).apply([99], NEXT)
