"""Several shards in this process, with the gateways' real reconcilers on a faulty network.

A request may be slow, be lost, lose its answer, or be applied again long after. A shard may be
down, or be restored from its snapshot at any time. A gateway may crash and be replaced.
"""

import asyncio
from collections import Counter
from types import SimpleNamespace

from quorumex.gateway.errors import CallError
from quorumex.gateway.shards.reconciler import Reconciler
from quorumex.venue.schema import internal_commands, reads
from quorumex.venue.schema.symbol_map import OWNER, SymbolMap
from support.venues import LocalVenue

_MAX_TURNS = 5000
_MAX_DELAY_TURNS = 30


class Fleet:
    """The shards and three gateways. Each shard has a twin, which must give the same bytes."""

    def __init__(self, random, initial_shards, *, spares=0, rules=1, on_step=lambda venue: None):
        self.hosts = [LocalVenue(shard) for shard in range(initial_shards + spares)]
        self.twins = [LocalVenue(venue.shard) for venue in self.hosts]  # These are never restored.
        for venue in (*self.hosts, *self.twins):
            venue.rules = rules
        self.down = set()
        self.seen = Counter()
        self.random = random
        self.late = []  # Requests that are still on their way, each with its shard.
        self._on_step = on_step
        self._gateways = []
        self._crashed = []
        self.apply(OWNER, internal_commands.CreateMap([[]] * initial_shards))

    @property
    def map(self):
        return self.hosts[OWNER].ask(reads.GetPendingSync(0)).map

    def run(self, scenario):
        """Run a coroutine that drives the fleet, and then stop the gateways."""
        asyncio.run(self._run_scenario(scenario))

    def apply(self, shard, *commands):
        """Apply commands to a shard and its twin, sometimes restoring the shard first."""
        venue, twin = self.hosts[shard], self.twins[shard]
        if self.random.random() < 0.02:
            venue.restore()
            assert venue.snapshot() == twin.snapshot()
        version = self.map.version if self.map else 0
        results, _ = venue.apply(*commands, map_version=version)
        twin.apply(*commands, map_version=version)
        assert (twin.reply, twin.payloads) == (venue.reply, venue.payloads)
        self.seen.update(result.reason for result in results)
        self._on_step(venue)
        return results

    def advance(self, ns):
        for venue, twin in zip(self.hosts, self.twins, strict=True):
            assert venue.advance(ns) == twin.advance(ns)
            self._on_step(venue)

    async def turn(self):
        """Let the gateways get a little further."""
        if self._gateways and self.random.random() < 0.03:
            self._crash(self.random.choice(self._gateways))
        while len(self._gateways) < 3:
            self._gateways.append(_Gateway(self))
        if self.late and self.random.random() < 0.2:
            shard, commands = self.late.pop(self.random.randrange(len(self.late)))
            self.apply(shard, *commands)
        for gateway in self._gateways:
            gateway.check()
            gateway.reconciler.wake()
        for _ in range(self.random.randint(1, 6)):
            await asyncio.sleep(0)

    async def settle(self):
        """Bring every shard up, and run the gateways until no cross-shard work is left."""
        self.down.clear()
        for _ in range(_MAX_TURNS):
            known = self.map
            pending = [
                venue.ask(reads.GetPendingSync(0)) for venue in self.hosts[: len(known.shards)]
            ]
            if not known.move and all(
                each.map == known and not each.switches and not each.credits for each in pending
            ):
                return
            await self.turn()
        raise AssertionError("the gateways never finish")

    async def _run_scenario(self, scenario):
        await scenario
        while self._gateways:
            self._crash(self._gateways[0])
        for _ in range(_MAX_DELAY_TURNS + 10):  # Until every task has come to its halt.
            await asyncio.sleep(0)

    def _crash(self, gateway):
        gateway.check()
        gateway.has_crashed = True
        self._gateways.remove(gateway)
        self._crashed.append(gateway)


class _Gateway:
    """A fake `ShardPool` with a real `Reconciler` on it."""

    def __init__(self, fleet):
        self.map = SymbolMap()
        self.configured = [SimpleNamespace(addresses={})]
        self.has_crashed = False
        self._fleet = fleet
        self._tasks = []
        self._shards = [_Shard(fleet, self, OWNER)]
        self.reconciler = Reconciler(self)
        self.on_shard(self._shards[OWNER])

    def __iter__(self):
        return iter(self._shards[:])

    def __len__(self):
        return len(self._shards)

    def __getitem__(self, number):
        return self._shards[number]

    def spawn(self, work):
        self._tasks.append(asyncio.create_task(work))

    def check(self):
        """Raise the exception of any task that has failed."""
        for task in self._tasks:
            if task.done():
                task.result()

    async def read_newest_map(self, deadline):
        await self.pending_sync(self[OWNER], deadline)

    async def pending_sync(self, shard, deadline, skip=0):
        pending, _ = await shard.read(reads.GetPendingSync(self.map.version, skip), None, deadline)
        if pending.map is not None and pending.map.version > self.map.version:
            self.map = pending.map
            for number in range(len(self), len(self.map.shards)):
                self._shards.append(_Shard(self._fleet, self, number))
                self.on_shard(self._shards[number])
        return pending

    async def execute(self, shard, commands, deadline):
        fleet = self._fleet
        if fleet.random.random() < 0.15:
            fleet.late.append((shard, commands))
        await self[shard].network_delay()
        results = fleet.apply(shard, *commands)
        await self[shard].network_delay()
        return results


class _Shard:
    """A fake client for one shard."""

    def __init__(self, fleet, gateway, number):
        self.id = number
        self._gateway = gateway
        self._fleet = fleet

    @property
    def leader(self):
        return None if self.id in self._fleet.down else 1

    @property
    def rules(self):
        return self._fleet.hosts[self.id].rules

    @property
    def progress(self):
        return self._fleet.seen.total()

    async def read(self, question, expected, deadline):
        await self.network_delay()
        view = self._fleet.hosts[self.id].ask(question)
        await self.network_delay()
        return view, None

    async def network_delay(self):
        """Wait a random number of turns, and then perhaps lose the message."""
        random = self._fleet.random
        for _ in range(random.choice((1, 1, 1, 2, 2, 3, 5, _MAX_DELAY_TURNS))):
            await asyncio.sleep(0)
        if self._gateway.has_crashed:
            await asyncio.Future()
        if self.leader is None or random.random() < 0.01:
            raise CallError.gave_up("it is lost")
