"""The gateway's clients for all the shards, and the newest symbol map that it has seen."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Final, TypeVar

from msgspec.structs import replace

from quorumex.cluster.protocol.epochs import restored_apart
from quorumex.cluster.protocol.messages import Status
from quorumex.cluster.settings import Address, ShardSettings
from quorumex.gateway.errors import CallError, Outcome
from quorumex.gateway.scheduler import Scheduler
from quorumex.gateway.shards.batcher import Batcher, OnBehalfOf
from quorumex.gateway.shards.client import Shard
from quorumex.v1.commands_pb2 import Result
from quorumex.v1.events_pb2 import Cursor
from quorumex.venue.schema import reads
from quorumex.venue.schema.commands import Command
from quorumex.venue.schema.symbol_map import OWNER, Nodes, SymbolMap

RETRY_S: Final = 0.02
_REFRESH_TIMEOUT_S: Final = 0.5
_GATEWAY: Final = OnBehalfOf()

_T = TypeVar("_T")
_View = TypeVar("_View", bound=reads.View)


class ShardPool:
    """Routes commands and reads to the shards, and owns the gateway's background tasks.

    Shards that have been added since the config was written are found through the map.
    """

    def __init__(
        self,
        configured: Sequence[ShardSettings],
        tasks: asyncio.TaskGroup,
        *,
        carries_orders: bool = True,
    ) -> None:
        self.map = SymbolMap()
        self.configured = configured
        self.scheduler = Scheduler()  # For all the long work of the process.
        self.on_shard: Callable[[Shard], None] = lambda _: None
        self._tasks = tasks
        self._carries_orders = carries_orders
        self._running: list[asyncio.Task[None]] = []
        self._shards: dict[int, Shard] = {}
        self._batchers: dict[int, Batcher] = {}
        self._epochs: dict[int, int] = {}  # By shard: that of its last leader.
        self._is_closed = False
        self._has_map = asyncio.Event()
        self._refreshing: asyncio.Task[None] | None = None

    def __iter__(self) -> Iterator[Shard]:
        """Iterate over the shards in the map or, until there is one, those in the config."""
        return map(self._shards.__getitem__, range(len(self)))

    def __len__(self) -> int:
        return len(self.map.shards if self.map.version else self.configured)

    def __getitem__(self, number: int) -> Shard:
        if not 0 <= number < len(self):
            raise CallError.invalid(f"there is no shard {number}")
        return self._shards[number]

    def start(self) -> None:
        for settings in self.configured:
            self._connect(settings)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run a background task until `close`. If it fails, so does the gateway."""
        self._running.append(self._tasks.create_task(work))
        if self._is_closed:  # A call that is still under way has heard of a new shard.
            self._running[-1].cancel()

    async def close(self) -> None:
        self._is_closed = True
        for task in self._running:
            task.cancel()
        await asyncio.gather(*(batcher.close_session() for batcher in self._batchers.values()))
        for shard in self._shards.values():
            shard.close()

    async def wait_for_map(self, deadline: float, outcome: Outcome | None = None) -> None:
        if not self.map.version:
            try:
                async with asyncio.timeout_at(deadline):
                    await self._has_map.wait()
            except TimeoutError:
                raise self._shards[OWNER].timed_out(outcome) from None

    async def named(self, number: int) -> Shard:
        """Return the shard that a client named. Only the map's owner can say that there is none."""
        if number >= len(self):
            await self.refresh()
        if number >= len(self):
            await self.read_newest_map(asyncio.get_running_loop().time() + _REFRESH_TIMEOUT_S)
        return self[number]

    async def read_newest_map(self, deadline: float) -> None:
        """Adopt the owner's map. Raises `CallError` if the owner does not answer in time."""
        await self.pending_sync(self._shards[OWNER], deadline)

    async def pending_sync(
        self, shard: Shard, deadline: float | None, skip: int = 0
    ) -> reads.PendingSync:
        """Return what a shard has yet to sync to the others, and adopt its map if newer."""
        question = reads.GetPendingSync(self.map.version, skip)
        pending, _ = await shard.read(question, reads.PendingSync, deadline)
        if pending.map is not None and pending.map.version > self.map.version:
            self._adopt(pending.map)
        if pending.map_version:
            shard.note_has_map()
        return pending

    async def refresh(self) -> None:
        """Ask the shards that are up for a newer map. Calls that overlap share one request."""
        if self._refreshing is None or self._refreshing.done():
            self._refreshing = asyncio.create_task(self._ask_for_maps())
        await asyncio.shield(self._refreshing)

    async def execute(
        self,
        shard: int,
        commands: Sequence[Command],
        deadline: float,
        sender: OnBehalfOf = _GATEWAY,
    ) -> Sequence[Result]:
        """Apply commands on a shard through its `Batcher`, and return their results."""
        return await self._batchers[shard].execute(commands, sender, deadline)

    async def read_symbol(
        self, symbol: str, question: reads.Question, expected: type[_View], deadline: float
    ) -> tuple[_View, Cursor]:
        """Query the shard that has the symbol. If the symbol is moving, wait until it arrives."""
        await self.wait_for_map(deadline)
        while True:
            try:
                return await self[self.map.shard_of(symbol)].read(question, expected, deadline)
            except CallError as error:
                if error.reason != "WRONG_SHARD":
                    raise
                await self.await_new_route(deadline, str(error), None)

    async def await_new_route(self, deadline: float, cause: str, outcome: Outcome | None) -> None:
        """Refresh the map before a retry, and pause if it is unchanged.

        Raises MOVING, with `cause`, if the deadline leaves no time to retry.
        """
        if asyncio.get_running_loop().time() + 2 * RETRY_S >= deadline:
            raise CallError.unavailable("MOVING", cause, outcome)
        version = self.map.version
        await self.refresh()
        if self.map.version == version:
            await asyncio.sleep(RETRY_S)

    def settings_for(self, number: int, nodes: Nodes) -> ShardSettings:
        """Return the settings for a shard that is not in the config."""
        addresses = {node: Address.parse(address) for node, address in nodes}
        return replace(self.configured[0], shard=number, addresses=addresses, listen={})

    async def _ask_for_maps(self) -> None:
        async def ask(shard: Shard) -> None:
            with suppress(CallError):
                await self.pending_sync(
                    shard, asyncio.get_running_loop().time() + _REFRESH_TIMEOUT_S
                )

        await asyncio.gather(*(ask(shard) for shard in self if shard.leader is not None))

    def _adopt(self, new: SymbolMap) -> None:
        for number in range(len(self._shards), len(new.shards)):
            self._connect(self.settings_for(number, new.shards[number]))
        self.map = new
        self._has_map.set()

    def _connect(self, settings: ShardSettings) -> None:
        shard = self._shards[settings.shard] = Shard(settings, carries_orders=self._carries_orders)
        self._batchers[shard.id] = Batcher(shard, self.scheduler)
        self.spawn(self._batchers[shard.id].run())
        if self._carries_orders:
            shard.objection = partial(self._check_epochs, shard.id)
        self.on_shard(shard)

    def _check_epochs(self, shard: int, status: Status) -> str:
        """Take note of a leader's epoch, and return why no shard may trade, if none may."""
        if status.serving:
            self._epochs[shard] = status.epoch
        return restored_apart(self._epochs)


async def from_each(*works: Coroutine[Any, Any, _T]) -> list[_T | CallError]:
    """Run the coroutines concurrently, and return each one's result or `CallError`.

    One shard's failure does not cancel the others.
    """

    async def caught(work: Coroutine[Any, Any, _T]) -> _T | CallError:
        try:
            return await work
        except CallError as error:
            return error

    return await asyncio.gather(*map(caught, works))


async def from_all(*works: Coroutine[Any, Any, _T]) -> list[_T]:
    """Run the coroutines to their end, and return their results or raise the first error."""
    results = []
    for result in await from_each(*works):
        if isinstance(result, CallError):
            raise result
        results.append(result)
    return results
