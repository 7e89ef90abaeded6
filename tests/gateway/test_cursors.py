"""Text cursors and session tokens: any epoch round-trips, and a malformed cursor is refused."""

import asyncio

import pytest

from quorumex.gateway.codec import cursors
from quorumex.gateway.errors import CallError
from quorumex.gateway.services.trade_stream import parse_session
from quorumex.v1.events_pb2 import Cursor

LAST_EPOCH = 2**32 - 1  # A restored cluster can have any epoch.


def test_a_cursor_and_a_session_carry_any_epoch():
    class Shards:
        async def named(self, number):
            return number

    given = [Cursor(epoch=LAST_EPOCH, sequence=7), Cursor(shard=1, sequence=1)]
    assert cursors.from_text(cursors.to_text(given)) == given
    assert asyncio.run(parse_session(Shards(), f"0-{LAST_EPOCH}-3"))[1].epoch == LAST_EPOCH


@pytest.mark.parametrize("text", ["", "1-0", f"{LAST_EPOCH + 1}-1", "1-1_"])
def test_a_made_up_cursor_is_refused(text):
    with pytest.raises(CallError, match="cursor must be"):
        cursors.from_text(text)
