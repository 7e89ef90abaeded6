"""A command with a protobuf field that the gateway does not know is refused, and only that one."""

import pytest

from quorumex.api.conditions import CONDITIONS_VERSION
from quorumex.cluster.protocol.replies import Applied
from quorumex.gateway.codec import fast_decode, to_api
from quorumex.v1.commands_pb2 import Command
from quorumex.v1.exchange_pb2 import TradeRequest
from quorumex.venue.schema import rules
from support.venues import LocalVenue

UNKNOWN = b"\xa0\x06\x01"  # Field 100.
LISTING = {"add_instrument": {"symbol": "X"}}


def reasons(request, version):
    venue = LocalVenue(rules=version)
    venue.apply(*fast_decode.read(request.SerializeToString())[1])
    return [result.reason for result in to_api.results_of(0, Applied(venue.reply, 0, 0, 0))]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("place", "field"),
    [
        (lambda command: command, UNKNOWN),
        (lambda command: command.submit_order, UNKNOWN),
        (lambda command: command.submit_order.instructions, UNKNOWN),
        (lambda command: command.submit_order.first_sent_at, UNKNOWN),
        (lambda command: command.submit_multi_leg.legs.add(), UNKNOWN),
        (lambda command: command.set_schedule.schedule, UNKNOWN),
        (lambda command: command.set_account, UNKNOWN),
        (lambda command: command.cancel_order, b"\x28\x01"),  # An amend's `qty`.
    ],
)
def test_an_unknown_field_refuses_its_command_alone(place, field, version):
    request = TradeRequest(commands=[LISTING, Command(submit_order={}), LISTING])
    place(request.commands[1]).MergeFromString(field)
    assert reasons(request, version) == ["", "unsupported", ""]


def test_an_unknown_field_of_a_batch_refuses_all_its_commands():
    request = TradeRequest(commands=[LISTING, LISTING])
    request.MergeFromString(UNKNOWN)
    assert reasons(request, 2) == ["unsupported"] * 2


def test_the_sdk_and_the_venue_agree_on_the_version_with_conditions():
    assert CONDITIONS_VERSION == rules.CONDITIONS_VERSION
