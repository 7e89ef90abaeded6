"""Keeps the books that have subscribers up to date, with one reader for each shard's event log.

A shard's reader loads snapshots between its reads, so it is never ahead of a book that it feeds.
The cost to the shards does not depend on the number of subscribers.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Final, Protocol

from quorumex.cluster.storage.event_chunk import EventChunk
from quorumex.marketdata.book import PublicBook
from quorumex.marketdata.subscribers import ConflatedSubscriber, FullSubscriber, Subscriber
from quorumex.venue.schema.events import Tick, decode_ticks
from quorumex.venue.schema.reads import BookView

FRAME_S: Final = 0.1
_MIN_READING_S: Final = 0.01  # Overload makes frames rarer; it must not starve the readers.
_TICKS_PER_TURN: Final = 2000
_WRITES_PER_TURN: Final = 250
_LINGER_S: Final = 10.0  # So that subscribers who all reconnect find their books still here.

_log = logging.getLogger(__name__)


class Source(Protocol):
    """How the feed reads from the shards. Its calls wait for as long as a shard is down."""

    def shard_of(self, symbol: str) -> int: ...

    async def book(self, shard: int, symbol: str) -> tuple[BookView, int] | None:
        """Return the book and the first event that it does not reflect.

        Returns None if the shard does not have the symbol.
        """

    async def chunks(self, shard: int, first: int) -> tuple[EventChunk, ...] | None:
        """Return the chunks from event `first` that come within a short wait.

        Returns None if the shard no longer keeps that event.
        """


class _Topic:
    """One symbol's book and its subscribers."""

    def __init__(self, symbol: str) -> None:
        self.book = PublicBook(symbol)
        self.shard: int | None = None  # Whose reader has it.
        self.is_loaded = False
        self.full: dict[FullSubscriber, None] = {}
        self.conflated: dict[ConflatedSubscriber, None] = {}
        self.wanted_at = 0.0


class Feed:
    """Publishes the full and conflated feeds of every symbol that has subscribers."""

    def __init__(self, source: Source) -> None:
        self.subscriber_counts = {"full": 0, "conflated": 0}
        self._source = source
        self._topics: dict[str, _Topic] = {}
        self._unframed: dict[_Topic, None] = {}
        self._readers: dict[int, _Reader] = {}

    def has(self, symbol: str) -> bool:
        """Whether the symbol's book is loaded."""
        return symbol in self._topics and self._topics[symbol].is_loaded

    def next_event(self, shard: int) -> int:
        """Return the next event to read from a shard, or 0 if it is not being read."""
        return self._readers[shard].next if shard in self._readers else 0

    @contextmanager
    def subscription(
        self, subscriber: FullSubscriber | ConflatedSubscriber, symbols: Iterable[str]
    ) -> Iterator[None]:
        """Subscribe to these symbols, which must be listed, for the duration of the block."""
        groups: list[dict[Any, None]] = []
        for symbol in dict.fromkeys(symbols):
            topic = self._topics.get(symbol) or self._topics.setdefault(symbol, _Topic(symbol))
            if isinstance(subscriber, FullSubscriber):
                topic.full[subscriber] = None
            else:
                topic.conflated[subscriber] = None
            groups += topic.full, topic.conflated
            if topic.is_loaded:
                subscriber.start(topic.book)
        kind = "full" if isinstance(subscriber, FullSubscriber) else "conflated"
        self.subscriber_counts[kind] += 1
        try:
            yield
        finally:
            self.subscriber_counts[kind] -= 1
            for group in groups:
                group.pop(subscriber, None)

    async def run(self) -> None:
        """Send frames and assign symbols to readers every `FRAME_S`, until cancelled."""
        loop = asyncio.get_running_loop()
        async with asyncio.TaskGroup() as tasks:
            while True:
                due = loop.time() + FRAME_S
                await self._send_frames()
                self._assign(tasks, loop.time())
                await asyncio.sleep(max(due - loop.time(), _MIN_READING_S))

    async def _send_frames(self) -> None:
        touched: dict[ConflatedSubscriber, None] = {}
        for topic in self._unframed:
            topic.book.end_frame()
            touched |= topic.conflated
            for subscriber in topic.conflated:
                subscriber.due[topic.book] = None
        self._unframed.clear()
        for count, subscriber in enumerate(touched, 1):
            subscriber.flush()
            if count % _WRITES_PER_TURN == 0:
                await asyncio.sleep(0)
        await asyncio.sleep(0)  # Lets the subscribers with no direct writer write their frames.

    def _assign(self, tasks: asyncio.TaskGroup, now: float) -> None:
        """Give each symbol to its shard's reader, and drop those long without subscribers."""
        for symbol, topic in list(self._topics.items()):
            if topic.full or topic.conflated:
                topic.wanted_at = now
            is_wanted = now < topic.wanted_at + _LINGER_S
            shard = self._source.shard_of(symbol) if is_wanted else None
            if shard != topic.shard and topic.shard is not None:
                self._readers[topic.shard].remove(topic)
            if shard is None:
                del self._topics[symbol]
            elif shard != topic.shard:
                if shard not in self._readers:
                    self._readers[shard] = _Reader(shard, self._source, self._unframed)
                    tasks.create_task(self._readers[shard].run())
                self._readers[shard].add(topic)


class _Reader:
    """Follows one shard's event log, and applies its ticks to that shard's topics."""

    def __init__(self, shard: int, source: Source, unframed: dict[_Topic, None]) -> None:
        self._shard = shard
        self._source = source
        self._unframed = unframed
        self._topics: dict[str, _Topic] = {}
        self._unloaded: dict[str, _Topic] = {}
        self._has_work = asyncio.Event()
        self.next = 0  # The next event to read. 0 while it feeds no book.

    def add(self, topic: _Topic) -> None:
        topic.shard, self._unloaded[topic.book.symbol] = self._shard, topic
        self._has_work.set()

    def remove(self, topic: _Topic) -> None:
        self._topics.pop(topic.book.symbol, None)
        self._unloaded.pop(topic.book.symbol, None)

    async def run(self) -> None:
        while True:
            self._has_work.clear()
            if not self._topics:
                self.next = 0
            await asyncio.gather(*map(self._load, list(self._unloaded.values())))
            if self._topics:
                await self._read_until_woken()
            elif self._unloaded:
                await asyncio.sleep(FRAME_S)  # Until they have arrived, or are assigned elsewhere.
            else:
                await self._has_work.wait()

    async def _load(self, topic: _Topic) -> None:
        """Fetch a topic's snapshot, and send it to the subscribers if the book has changed."""
        symbol = topic.book.symbol
        found = await self._source.book(self._shard, symbol)
        if found is None or self._unloaded.get(symbol) is not topic:
            return
        view, next_event = found
        self._topics[symbol] = self._unloaded.pop(symbol)
        self.next = min(self.next or next_event, next_event)
        if not topic.is_loaded or view.feed_sequence != topic.book.sequence:
            topic.book.reset(view)
            topic.is_loaded = True
            self._unframed.pop(topic, None)
            subscribers: list[Subscriber] = [*topic.full, *topic.conflated]
            for subscriber in subscribers:
                subscriber.start(topic.book)

    async def _read_until_woken(self) -> None:
        """Read and publish the next chunks, unless a new topic interrupts the wait."""
        reading = asyncio.ensure_future(self._source.chunks(self._shard, self.next))
        woken = asyncio.ensure_future(self._has_work.wait())
        try:
            await asyncio.wait((reading, woken), return_when=asyncio.FIRST_COMPLETED)
            chunks = reading.result() if reading.done() else ()
        finally:
            reading.cancel()
            woken.cancel()
        if chunks is None:
            _log.warning("the feed has fallen behind what shard %d keeps", self._shard)
            self._unloaded, self._topics = self._unloaded | self._topics, {}
        published = 0
        for chunk in chunks or ():
            self.next = chunk.end
            by_symbol: defaultdict[str, list[Tick]] = defaultdict(list)
            for tick in (ticks := decode_ticks(chunk.payload)):
                by_symbol[tick.symbol].append(tick)
            for symbol in filter(self._topics.__contains__, by_symbol):
                self._publish(self._topics[symbol], by_symbol[symbol], chunk.time_ns)
            if (published := published + len(ticks)) >= _TICKS_PER_TURN:
                published = 0
                await asyncio.sleep(0)  # In a long burst, subscribers get their chance to keep up.

    def _publish(self, topic: _Topic, ticks: list[Tick], time_ns: int) -> None:
        """Apply the ticks that are new and send them on the full feed, or reload after a gap."""
        book = topic.book
        known = book.sequence + 1 - ticks[0].sequence
        if known < 0:  # The symbol has been to another shard and back.
            self._unloaded[book.symbol] = self._topics.pop(book.symbol)
        elif ticks := ticks[known:]:
            book.apply(ticks, time_ns)
            self._unframed[topic] = None
            if topic.full:
                update = book.deltas(ticks, time_ns)
                for subscriber in topic.full:
                    subscriber.add(update, len(ticks))
