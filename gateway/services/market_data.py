"""The market data RPC. It connects the feed of marketdata/ to the shards and to subscribers."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Final

from quorumex.cluster.protocol.replies import Refused
from quorumex.cluster.storage.event_chunk import EventChunk
from quorumex.gateway.call import Call
from quorumex.gateway.codec.to_venue import clip
from quorumex.gateway.errors import CallError, Context
from quorumex.gateway.shards.outage_watch import OutageWatch
from quorumex.gateway.shards.pool import ShardPool, from_all
from quorumex.marketdata.feed import Feed
from quorumex.marketdata.subscribers import (
    MAX_DELTAS_BEHIND,
    ConflatedSubscriber,
    DirectWriter,
    FullSubscriber,
)
from quorumex.marketdata.update import Update, as_protobuf
from quorumex.v1.market_data_pb2 import SubscribeRequest
from quorumex.venue.schema import reads

MAX_SYMBOLS: Final = 256
_LOOKUP_TIMEOUT_S: Final = 2.0
_NOT_LISTED: Final = ("UNKNOWN_SYMBOL", "MISSING_FIELD")

Write = Callable[[list[Update]], Awaitable[None]]


class MarketDataService:
    """Serves subscriptions on gRPC and WebSocket, and is the `Source` of the feed."""

    def __init__(self, shards: ShardPool, outages: OutageWatch) -> None:
        self._shards = shards
        self._outages = outages
        self._symbols: dict[Call, list[str]] = {}
        self.feed = Feed(self)
        self._lookups: dict[str, asyncio.Task[CallError | None]] = {}
        shards.spawn(self.feed.run())

    async def Subscribe(self, request: SubscribeRequest, call: Call, context: Context) -> None:
        await self.check(request.symbols, call)

        async def write(updates: list[Update]) -> None:
            await context.write(as_protobuf(updates))

        await self.stream(request.symbols, call, write, conflated=request.conflated)

    async def check(self, symbols: Sequence[str], call: Call) -> None:
        """Raise `CallError` if there are too few or too many symbols, or one is not listed.

        A symbol whose shard is down is accepted. Its snapshot comes when the shard is back.
        """
        if not 0 < len(symbols) <= MAX_SYMBOLS:
            raise CallError.invalid(f"give from 1 to {MAX_SYMBOLS} symbols")
        await self._shards.wait_for_map(call.deadline())
        distinct = dict.fromkeys(map(clip, symbols))
        await from_all(*(self._check(symbol) for symbol in distinct if not self.feed.has(symbol)))

    async def stream(
        self,
        symbols: Sequence[str],
        call: Call,
        write: Write,
        *,
        conflated: bool,
        direct_writer: DirectWriter | None = None,
    ) -> None:
        """Write the symbols' updates until the call ends. Call `check` first."""

        def drop() -> None:
            message = f"the subscriber is {MAX_DELTAS_BEHIND} deltas behind; use the conflated feed"
            call.end(CallError.exhausted("TOO_SLOW", message))

        subscriber = ConflatedSubscriber(direct_writer) if conflated else FullSubscriber(drop)
        names = self._symbols[call] = list(map(clip, symbols))
        try:
            with (
                self._outages.watching(call, lambda: map(self.shard_of, names)),
                self.feed.subscription(subscriber, names),
            ):
                while True:
                    await write(await subscriber.next())
        finally:
            del self._symbols[call]

    async def _check(self, symbol: str) -> None:
        if symbol not in self._lookups:  # Subscribers who come together share one.
            lookup = self._lookups[symbol] = asyncio.create_task(self._look_up(symbol))
            lookup.add_done_callback(lambda _: self._lookups.pop(symbol))
        if error := await asyncio.shield(self._lookups[symbol]):
            raise CallError(error.code, error.reason, str(error))

    async def _look_up(self, symbol: str) -> CallError | None:
        """Return the error if the symbol is known not to be listed, and otherwise None."""
        deadline = asyncio.get_running_loop().time() + _LOOKUP_TIMEOUT_S
        try:
            await self._shards.read_symbol(
                symbol, reads.GetBook(symbol, 0), reads.BookView, deadline
            )
        except CallError as error:
            return error if error.reason in _NOT_LISTED else None
        return None

    # The feed's source

    def shard_of(self, symbol: str) -> int:
        return self._shards.map.shard_of(symbol)

    async def book(self, shard: int, symbol: str) -> tuple[reads.BookView, int] | None:
        question = reads.GetBook(symbol, reads.MAX_BOOK_DEPTH)
        try:
            view, cursor = await self._shards[shard].read(question, reads.BookView, None)
        except CallError as error:
            if error.reason in _NOT_LISTED:  # It was let in while its shard was down.
                for call in [call for call, names in self._symbols.items() if symbol in names]:
                    call.end(CallError(error.code, error.reason, str(error)))
            return None
        return view, cursor.sequence

    async def chunks(self, shard: int, first: int) -> tuple[EventChunk, ...] | None:
        answer = await self._shards[shard].events(first)
        return None if isinstance(answer, Refused) else answer.chunks
