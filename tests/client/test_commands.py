"""The SDK's commands: their random ids, and their encoding."""

import re
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal
from itertools import product

import pytest
from msgspec.structs import replace

from quorumex.client import (
    Cancel,
    MassCancel,
    NewOrder,
    OrderType,
    SelfTrade,
    SetQuote,
    Side,
    TimeInForce,
    batches,
)
from quorumex.client.clock import datetime_of
from quorumex.client.encoding import to_api
from quorumex.client.fast_encode import encode, request_of
from quorumex.client.jobs import route_of
from quorumex.client.submissions import submission_of
from quorumex.v1.exchange_pb2 import TradeRequest

ORDER = NewOrder("ann", "ACME", Side.BUY, 10, Decimal("10.25"))
CANCEL = Cancel("ann", "ACME", "1")
VALUES = (
    *(None, "", "é", "\ud800", b"x", "sell", True, 0, -1, 2**63, 1.5, [1]),
    *(10, 10.0, Decimal(10), False, "%s", "\0x", "x" * 100, "x" * 128, "x" * 20_000),
    *(Decimal("1E+3"), Decimal("1E-99"), Decimal("NaN"), datetime(2030, 1, 1, tzinfo=UTC)),
    *(Side.SELL, OrderType.MARKET, TimeInForce.IOC, SelfTrade.ALLOW),
)
FORK = """
import os
from quorumex.client import NewOrder
NewOrder("ann", "ACME", "buy", 1)
child = os.fork()
os.write(1, NewOrder("ann", "ACME", "buy", 1).id.encode() + b" ")
os.waitpid(child, 0) if child else os._exit(0)
"""


def outcome(encode, command):
    try:
        return encode(command)
    except (TypeError, ValueError) as error:
        return type(error), str(error)


def by_the_library(command):
    message = to_api(command)
    return [message], route_of(message)


def as_bytes(command, first_sent_ns=None):
    kind, body, route = encode(command)
    return list(TradeRequest.FromString(request_of(kind, body, first_sent_ns)).commands), route


@pytest.mark.parametrize("plain", [ORDER, CANCEL, MassCancel("ann"), SetQuote("ACME", None, None)])
def test_writing_bytes_gives_what_the_library_does(plain):
    for field, value in product(plain.__struct_fields__, VALUES):
        command = replace(plain, **{field: value})
        assert outcome(as_bytes, command) == outcome(by_the_library, command), (field, value)


@pytest.mark.parametrize("plain", [ORDER, replace(CANCEL, request_id="r")])
@pytest.mark.parametrize("time_ns", [0, 1000, 1_900_000_000_999_999_000])
def test_a_first_send_time_is_added_to_the_bytes(plain, time_ns):
    for size in range(80, 140):
        command = replace(plain, id="x" * size)
        timed = replace(command, first_sent_at=datetime_of(time_ns))
        assert as_bytes(command, time_ns) == by_the_library(timed)


def test_default_ids_differ():
    ids = {NewOrder("ann", "ACME", Side.BUY, 1).id for _ in range(1000)}
    assert len(ids) == 1000
    assert all(re.fullmatch("[0-9a-f]{32}", each) for each in ids)


def test_a_forked_process_has_ids_of_its_own():
    assert len(set(subprocess.check_output([sys.executable, "-c", FORK]).split())) == 2


def test_a_command_that_is_taken_still_fits_in_a_batch_with_its_time():
    def size_on_the_way(length):
        taken = submission_of(replace(ORDER, id="x" * length), None)
        return len(request_of(taken.kind, taken.body, 1 << 60))

    limit = batches._MAX_GROUP_BYTES
    sizes = [outcome(size_on_the_way, limit - less) for less in (*range(0, 80, 8), 2000)]
    assert max(size for size in sizes if isinstance(size, int)) <= limit
