"""The finished orders whose ids are still remembered, oldest first.

There can be millions, and they are seldom looked at, so each is only its row of a snapshot, in a
block of bytes. They are numbered as they come, and found by the keys of order_index.py, through
hash chains that run from newer to older. So forgetting one touches no link: a chain ends at a
number that has been forgotten.
"""

from collections.abc import Iterator
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from quorumex.venue.schema.msgpack_writer import MsgpackWriter, list_header
from quorumex.venue.schema.snapshot_rows import OrderRow, decode_order
from quorumex.venue.snapshot import order_codec
from quorumex.venue.state.account import Account
from quorumex.venue.state.event_writer import EventWriter
from quorumex.venue.state.instrument import Instrument
from quorumex.venue.state.order import VenueOrder

GroupKey = tuple[int, int, str]  # The numbers of an account and an instrument, and a name.

_BLOCK_BITS: Final = 10
_BLOCK_ROWS: Final = 1 << _BLOCK_BITS
_PLACE_MASK: Final = _BLOCK_ROWS - 1
_FIRST_HEADS: Final = 1 << 8

# A chain's head has the number of its newest row, above a Bloom filter of all its keys. Most
# searches are for a new id, and that ends them after one cache miss.
_FILTER_BITS: Final = 16
_FILTER_MASK: Final = (1 << _FILTER_BITS) - 1

# The columns of a block's metadata.
_KEY: Final = 0
_EARLIER: Final = 1  # The next row of its chain.
_END: Final = 2  # The offset at which its bytes end.
_INSTRUMENT: Final = 3
_ACCOUNT: Final = 4
_FIRST_SENT: Final = 5
_COLUMNS: Final = 6


@final
class _Block:
    """The encoded rows of consecutive finished orders, and a table of metadata about each."""

    def __init__(self) -> None:
        self.metadata = vec[i64]([0] * (_BLOCK_ROWS * _COLUMNS))
        self.rows = b""  # Empty until the block is full.

    def get(self, number: i64, column: i64) -> i64:
        return self.metadata[(number & _PLACE_MASK) * _COLUMNS + column]

    def put(self, number: i64, column: i64, value: i64) -> None:
        self.metadata[(number & _PLACE_MASK) * _COLUMNS + column] = value

    def start(self, number: i64) -> i64:
        """Return the offset of a row's first byte."""
        return self.get(number - 1, _END) if number & _PLACE_MASK else 0


@final
class FinishedOrders:
    """A first-in, first-out queue of finished orders that can be searched by client id."""

    def __init__(self, events: EventWriter) -> None:
        self._events = events
        self._first: i64 = _BLOCK_ROWS  # No row has the number 0.
        self._end: i64 = _BLOCK_ROWS
        self._newest = _Block()
        self._blocks = [self._newest]
        self._out = MsgpackWriter()  # The rows of the newest block.
        self._heads = vec[i64]([0] * _FIRST_HEADS)
        self._grouped: dict[int, GroupKey] = {}  # By number.

    def count(self) -> i64:
        return self._end - self._first

    def find(
        self, key: i64, account: Account, instrument: Instrument, client_id: str, sent_ns: i64
    ) -> VenueOrder | None:
        """Return a copy of the last order that had this id, if it is remembered.

        Unless `sent_ns` is 0, only an order with that first-send time counts.
        """
        head, bits = self._heads[key & (len(self._heads) - 1)], _filter_bits(key)
        number: i64 = head >> _FILTER_BITS if head & bits == bits else 0
        while number >= self._first:
            block = self._block(number)
            if block.get(number, _KEY) == key and (
                not sent_ns or block.get(number, _FIRST_SENT) == sent_ns
            ):
                row: OrderRow = decode_order(self._rows(number, number + 1))
                names = account.tenant, account.name, instrument.symbol, client_id
                if (row.tenant, row.account, row.symbol, row.client_id) == names:
                    return order_codec.read(account, instrument, row)
            number = block.get(number, _EARLIER)
        return None

    def add(self, order: VenueOrder, group: GroupKey | None) -> None:
        order_codec.write(self._out, order)
        self._newest.put(self._end, _ACCOUNT, order.account.number)
        self._newest.put(self._end, _FIRST_SENT, order.first_sent_ns)
        self._index_row(order.key, order.instrument.number, group)

    def oldest_first_sent_ns(self) -> i64:
        return self._blocks[0].get(self._first, _FIRST_SENT)

    def oldest_account_number(self) -> i64:
        return self._blocks[0].get(self._first, _ACCOUNT)

    def oldest_row(self) -> OrderRow:
        row: OrderRow = decode_order(self._rows(self._first, self._first + 1))
        return row

    def forget_oldest(self) -> GroupKey | None:
        """Drop the oldest order, and return the group that it was in, if any."""
        group = self._grouped.pop(self._first, None) if self._grouped else None
        self._first += 1
        if not self._first & _PLACE_MASK:
            del self._blocks[0]
        return group

    def take(self, instrument: Instrument) -> tuple["FinishedOrders", "FinishedOrders"]:
        """Move all the orders into two new queues: this instrument's, and the others."""
        taken, kept = FinishedOrders(self._events), FinishedOrders(self._events)
        while self.count():
            number, block = self._first, self._blocks[0]
            key, instrument_number = block.get(number, _KEY), block.get(number, _INSTRUMENT)
            destination = taken if instrument_number == instrument.number else kept
            destination._out.encoded(self._rows(number, number + 1))
            for column in (_ACCOUNT, _FIRST_SENT):
                destination._newest.put(destination._end, column, block.get(number, column))
            destination._index_row(key, instrument_number, self.forget_oldest())
            self._events.count_work()
        return taken, kept

    def pieces(self) -> Iterator[bytes]:
        """Yield the rows as pieces of a snapshot.

        They are cut from the oldest row on, wherever this process's blocks happen to begin.
        """
        for first in range(self._first, self._end, _BLOCK_ROWS):
            end = min(self._end, first + _BLOCK_ROWS)
            cut = min(end, (first | _PLACE_MASK) + 1)
            yield list_header(end - first) + self._rows(first, cut) + self._rows(cut, end)

    def _index_row(self, key: i64, instrument_number: i64, group: GroupKey | None) -> None:
        """Number and index the row that has just been written."""
        number, block = self._end, self._newest
        block.put(number, _KEY, key)
        block.put(number, _END, self._out.size())
        block.put(number, _INSTRUMENT, instrument_number)
        self._link(number, block)
        if group is not None:
            self._grouped[number] = group
        self._end += 1
        if not self._end & _PLACE_MASK:
            block.rows, self._newest = self._out.take_body(), _Block()
            self._blocks.append(self._newest)
        if 2 * self.count() > len(self._heads):
            self._grow()

    def _link(self, number: i64, block: _Block) -> None:
        """Put a row at the head of its hash chain."""
        key = block.get(number, _KEY)
        slot = key & (len(self._heads) - 1)
        head = self._heads[slot]
        earlier = head >> _FILTER_BITS
        block.put(number, _EARLIER, earlier)
        kept: i64 = head & _FILTER_MASK if earlier >= self._first else 0
        self._heads[slot] = number << _FILTER_BITS | kept | _filter_bits(key)

    def _grow(self) -> None:
        self._heads = vec[i64]([0] * (2 * len(self._heads)))
        for number in range(self._first, self._end):
            self._link(number, self._block(number))
            self._events.count_work()

    def _block(self, number: i64) -> _Block:
        return self._blocks[(number >> _BLOCK_BITS) - (self._first >> _BLOCK_BITS)]

    def _rows(self, first: i64, end: i64) -> bytes:
        """Return the bytes of the rows from `first` up to `end`, which must be in one block."""
        if first == end:
            return b""
        block = self._block(first)
        start, stop = block.start(first), block.get(end - 1, _END)
        if block is self._newest and end == first + 1:
            return self._out.part(start, stop)
        return (block.rows or self._out.body())[start:stop]


def _filter_bits(key: i64) -> i64:
    """Return a key's Bloom filter bits. They come from its high bits; the low choose the chain."""
    one: i64 = 1
    return one << (key >> 32 & 15) | one << (key >> 36 & 15)
