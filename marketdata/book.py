"""One symbol's public book: a snapshot from its shard, plus every tick since. No I/O.

A *tick* is one change to the book: a level's quantity, a trade or the market state. Ticks gather
into *frames*. A frame is the one update that every conflated subscriber who has kept up gets, so
its cost does not grow with their number.
"""

from typing import Final, NamedTuple

from quorumex.marketdata.update import STATES, Fields, Update, delta, levels, price_text
from quorumex.venue.schema.events import ASK, BID, STATE, Tick
from quorumex.venue.schema.reads import BookView

_MAX_VOLUME: Final = (1 << 63) - 1


class FramePosition(NamedTuple):
    """A frame's number, and the running totals of trades at its end."""

    frame: int
    volume: int
    trade_count: int


class PublicBook:
    """A symbol's displayed levels, from which its snapshots, deltas and frames are made."""

    def __init__(self, symbol: str) -> None:
        self.symbol = symbol
        self.sequence = 0
        self.position = FramePosition(0, 0, 0)  # Of the last frame.
        self.frame: Update | None = None  # The last frame. None after a reset.
        self._sides: dict[int, dict[int, int]] = {BID: {}, ASK: {}}
        self._state = self._last_price = self._volume = self._trade_count = 0
        self._snapshot: Update | None = None
        # Since the last frame.
        self._changed: dict[int, dict[int, int]] = {BID: {}, ASK: {}}
        self._framed_sequence = self._changed_ns = 0

    def reset(self, view: BookView) -> None:
        """Replace the book with a snapshot from its shard."""
        self._sides = {BID: dict(view.bids), ASK: dict(view.asks)}
        self._state, self._last_price = view.state, view.last_price
        self.sequence, self._snapshot = view.feed_sequence, None
        self._begin_frame(None)

    def apply(self, ticks: list[Tick], time_ns: int) -> None:
        """Apply ticks, which must follow on from `sequence` with no gap."""
        for tick in ticks:
            if tick.kind <= ASK:
                self._changed[tick.kind][tick.price] = tick.qty
                if tick.qty:
                    self._sides[tick.kind][tick.price] = tick.qty
                else:
                    self._sides[tick.kind].pop(tick.price, None)
            elif tick.kind == STATE:
                self._state = tick.qty
            else:
                self._last_price = tick.price
                self._volume += tick.qty
                self._trade_count += 1
        self.sequence, self._snapshot = ticks[-1].sequence, None
        self._changed_ns = self._changed_ns or time_ns

    def deltas(self, ticks: list[Tick], time_ns: int) -> Update:
        """Return the full feed's update for the ticks that have just been applied."""
        fields = {"previous_sequence": ticks[0].sequence - 1, "deltas": list(map(delta, ticks))}
        return Update(self._header() | fields, time_ns)

    def end_frame(self) -> None:
        """Make `frame` from all that has changed since the last one, and begin the next."""
        fields = self._header() | {"previous_sequence": self._framed_sequence}
        fields["bids"], fields["asks"] = (levels(self._changed[s].items()) for s in (BID, ASK))
        fields |= _trades_between(self.position, FramePosition(0, self._volume, self._trade_count))
        self._begin_frame(Update(fields, self._changed_ns))

    def snapshot(self, since: FramePosition | None = None) -> Update:
        """Return the whole book. With `since`, also sum the trades from there to the last frame."""
        if self._snapshot is None:
            bids, asks = sorted(self._sides[BID].items()), sorted(self._sides[ASK].items())
            whole = {"is_snapshot": True, "bids": levels(reversed(bids)), "asks": levels(asks)}
            self._snapshot = Update(self._header() | whole)
        if since is None or since.trade_count == self.position.trade_count:
            return self._snapshot
        return Update(self._snapshot.fields | _trades_between(since, self.position))

    def _header(self) -> Fields:
        return {
            "symbol": self.symbol,
            "sequence": self.sequence,
            "state": STATES[self._state],
            "last_price": price_text(self._last_price) if self._last_price else "",
        }

    def _begin_frame(self, ended: Update | None) -> None:
        self.frame, self.position = (
            ended,
            FramePosition(self.position.frame + 1, self._volume, self._trade_count),
        )
        self._changed, self._changed_ns = {BID: {}, ASK: {}}, 0
        self._framed_sequence = self.sequence


def _trades_between(start: FramePosition, end: FramePosition) -> Fields:
    volume = min(end.volume - start.volume, _MAX_VOLUME)
    return {"volume": volume, "trade_count": end.trade_count - start.trade_count}
