"""A whole simulated cluster: its nodes, gateways, ledger and clients, and the final check."""

import asyncio
import itertools
import shutil
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from quorumex.chaos.sim.bots.base import Bot, LoggedEvent
from quorumex.chaos.sim.bots.selection import start_bots
from quorumex.chaos.sim.checked_workload import CheckedWorkload
from quorumex.chaos.sim.config import SimConfigFile
from quorumex.chaos.sim.damage import Damage
from quorumex.chaos.sim.invariants import InvariantChecker
from quorumex.chaos.sim.node import SimNode
from quorumex.chaos.sim.profile import Profile
from quorumex.chaos.sim.runtime import threads
from quorumex.chaos.sim.runtime.event_loop import run_on_new_loop
from quorumex.chaos.sim.runtime.world import Violation
from quorumex.chaos.sim.server import Program, SimServer
from quorumex.chaos.sim.site import Site
from quorumex.client import QuorumexError
from quorumex.client.access import Access
from quorumex.client.gateways import Gateways
from quorumex.cluster.raft.leadership import FlowLimits
from quorumex.cluster.replica import Replica, Tuning
from quorumex.cluster.storage.data_dir import MustBeReplacedError, RemovedError
from quorumex.cluster.storage.event_chunk import EventChunk
from quorumex.cluster.telemetry.probes import Probes
from quorumex.gateway.auth.principal import OPERATOR
from quorumex.gateway.server import run_gateway
from quorumex.journal.errors import DamageError
from quorumex.ops.admin import members, shards
from quorumex.ops.consumers.ledger import run_ledger
from quorumex.ops.consumers.runner import run_consumer
from quorumex.ops.watch_only_pool import watch_only_pool
from quorumex.posttrade import merge
from quorumex.v1.commands_pb2 import SetLimitsRequest
from quorumex.venue.schema.rules import RULES_VERSION
from quorumex.venue.schema.symbol_map import SymbolMap

SETTLE_LIMIT_S = 30.0
_IDLE_POLL_S = 0.05
_T = TypeVar("_T")


class SimCluster:
    """A cluster that starts healthy and idle. `Faults` breaks it, and `heal_and_check` judges."""

    def __init__(self, site: Site, profile: Profile, file: SimConfigFile | None = None) -> None:
        """Found a new cluster, or with `file` start one whose nodes have their data already."""
        self.site = site
        self.world = site.world
        self.network = site.network
        self.profile = profile
        self.file = file or SimConfigFile.draw(site, "first", profile)
        self.name = self.file.config.cluster
        rng = self.world.rng
        flow = rng.choice((FlowLimits(), FlowLimits(1, 2000), FlowLimits(1000, 5000)))
        self.tuning = Tuning(flow, slice_s=rng.choice((0.0, 1.0)), reconnect_s=1.0, hold_down_s=0.1)
        self.cache_bytes = rng.choice((0, 2000, 1 << 20))
        self.disk_latency_s = 0.001
        self.request_interval_s: float | None = None  # While it is set, the clients keep busy.
        self.on_transition: Callable[[SimNode], None] = lambda _: None  # A vote, or a new role.
        self.on_crash: Callable[[SimServer], None] = lambda _: None
        self.aim_fault: Callable[[str, int], None] = lambda _name, _shard: None  # For the bots.
        self.is_changing_members = False
        self.misfounded: SimNode | None = None  # It has another history than its peers.
        self.invariants = [InvariantChecker() for _ in self.file.shards]
        self._being_replaced: list[SimNode] = []
        self._transitions: dict[int, tuple[object, ...]] = {}

        self.nodes: dict[int, SimNode] = {}
        self.damage = Damage(self.world, self.nodes)
        for node in self.file.data_dirs():
            self._add_node(node, founding=None if file else True)
        self.gateways = [
            self._add_server(f"gateway-{n}", partial(self._run_gateway, f"gateway-{n}"))
            for n in range(1, profile.gateways + 1)
        ]
        self.ledgers: list[SimServer] = []
        if profile.has_ledger:
            self.add_ledger()
        self.workload = CheckedWorkload(self, rng.randrange(profile.shards))
        self.bots: list[Bot] = []
        self.client_hosts: list[str] = []

    # Looking at it

    @property
    def has_newest_rules(self) -> bool:
        return all(each.rules == RULES_VERSION for each in self.invariants)

    def living(self, shard: int | None = None) -> list[SimNode]:
        """The nodes that have not gone for good, of one shard or of all."""
        return [n for n in self.nodes.values() if not n.is_gone and shard in (None, n.shard)]

    def first_node(self, shard: int) -> SimNode:
        """The one node of a shard that is given the faults which a majority could not survive."""
        return next(node for node in self.nodes.values() if node.shard == shard)

    def servers(self) -> list[SimServer]:
        return [*self.living(), *self.gateways, *self.ledgers]

    def leader(self, shard: int = 0) -> SimNode | None:
        """The node that leads the shard in the highest term."""
        terms = {
            node: replica.log.term
            for node in self.nodes.values()
            if node.shard == shard and (replica := node.replica) and replica.raft.leadership
        }
        return max(terms, key=terms.__getitem__, default=None)

    def symbol_on(self, shard: int, stem: str) -> str:
        """Return a symbol that begins with `stem` and has its home on this shard."""
        homes = SymbolMap(hashed_shards=self.profile.shards)
        names = (f"{stem}{suffix or ''}" for suffix in itertools.count())
        return next(name for name in names if homes.home_of(name) == shard)

    def merged_log(self) -> list[LoggedEvent]:
        """Every shard's events, in an order that keeps each symbol's across its moves."""
        logs = {n: deque(each.log) for n, each in enumerate(self.invariants)}
        cut = merge.Cut({n: (log[0].epoch, log[0].first) for n, log in logs.items()})
        merged: list[LoggedEvent] = []
        while any(logs.values()):
            runs = [run for n in logs for run in merge.take(cut, n, cut.places[n][0], logs[n])]
            if not runs:
                raise Violation("a symbol has arrived on a shard without leaving another")
            merged += (
                LoggedEvent(run.shard, sequence, run.chunk.time_ns, event)
                for run in runs
                for sequence, event in enumerate(run.events, run.first)
            )
        return merged

    # For its clients

    def access(self, subject: str, role: str = OPERATOR) -> Access:
        addresses = [f"{gateway.name}:7400" for gateway in self.gateways]
        self.world.rng.shuffle(addresses)
        return Access(addresses, self.site.token(subject, role))

    def spawn_client(self, name: str, main: Callable[[], object]) -> None:
        """Run a function as the main thread of a program on a machine of its own."""
        self.client_hosts.append(name)
        threads.spawn(self.site.new_process(name), main)

    def wait_for_turn(self, mean_pause_s: float) -> None:
        """Block a client for a random pause, and for as long as the clients are to be idle."""
        threads.sleep(self.world.rng.expovariate(1 / mean_pause_s))
        while self.request_interval_s is None:
            threads.sleep(_IDLE_POLL_S)

    def as_operator(self, what: str, job: Callable[[Gateways], _T]) -> _T:
        """Run a blocking job with an operator's access, and the simulation until it has ended."""
        outcome: list[_T] = []

        def main() -> None:
            with closing(Gateways(self.access("operator"), SETTLE_LIMIT_S)) as gateways:
                outcome.append(job(gateways))

        threads.spawn(self.site.new_process("operator"), main)
        self.world.run_until(lambda: outcome, SETTLE_LIMIT_S, what)
        return outcome[0]

    # Running it

    def set_up(self) -> None:
        """Wait for the first elections, set the caps, list the symbols and start the clients."""

        def set_up(gateways: Gateways) -> None:
            given: dict[str, Any] = dict(self.profile.caps)
            caps = SetLimitsRequest(**given)
            gateways.call(lambda to, left_s: to.admin.SetLimits(caps, timeout=left_s))
            self.workload.set_up(gateways)
            self.bots = start_bots(self, gateways)

        self.as_operator("the setup", set_up)

    def replace(self, old: SimNode) -> None:
        """Do as an operator would: add a node, wait for it to vote, and remove the old one."""
        new, self.is_changing_members = max(self.nodes) + 1, True
        self.file = self.file.with_nodes([new], old.shard)
        self._add_node(new, founding=False)
        self._being_replaced.append(old)

        def finish() -> None:
            self.world.note(f"node {new} has replaced node {old.id}")
            self.world.counts["replacements"] += 1
            self.file = self.file.without_node(old.id)
            old.is_gone, self.is_changing_members = True, False
            old.kill()

        def job(gateways: Gateways) -> None:
            members.replace(gateways, old.id, new, self.file.node(new).address, 5.0, lambda _: None)

        self._repeat_until_done(f"replacer of node {old.id}", job, finish)

    def add_ledger(self) -> None:
        self.ledgers.append(self._add_server("ledger", self._run_ledger))

    def add_shard(self) -> None:
        """Do as an operator would: start three more nodes, and add them as a shard."""
        nodes, self.is_changing_members = range(max(self.nodes) + 1, max(self.nodes) + 4), True
        self.file = self.file.with_nodes(nodes, len(self.invariants))
        self.invariants.append(InvariantChecker())
        for node in nodes:
            self._add_node(node, founding=True)

        def finish() -> None:
            self.world.counts["added shards"] += 1
            self.is_changing_members = False

        self._repeat_until_done("adder of a shard", lambda to: shards.add(to, self.file), finish)

    def try_in_background(self, name: str, job: Callable[[Gateways], object]) -> None:
        """Run an operator's command in the background, once. It may fail."""

        def main() -> None:
            with closing(Gateways(self.access("operator"), 2.0)) as to, suppress(QuorumexError):
                job(to)

        threads.spawn(self.site.new_process(name), main)

    def reinitialise(self, node: SimNode) -> None:
        """Make an operator's mistake: wipe a voter, and run `init --new-cluster` for it again."""
        node.kill()
        node.end_disk_faults()
        node.disk.wipe_all()
        shutil.rmtree(node.files.root)
        self.site.new_process("init").run(lambda: node.files.create(founding=True))
        self.misfounded = node

    def expect_progress(self, limit_s: float) -> None:
        target = self.world.counts["acknowledged"] + 20
        self.world.run_until(
            lambda: self.world.counts["acknowledged"] >= target, limit_s, "progress"
        )

    def heal(self) -> None:
        """End every fault, and start whatever is down."""
        self.network.heal()
        self.network.latency_s = self.disk_latency_s = 0.001
        self.on_transition = lambda _: None
        self.on_crash = lambda server: self.world.after(0.1, server.start)
        for node in self.nodes.values():
            node.end_disk_faults()
            self.upgrade(node)
        for server in self.servers():
            server.clock.wall_offset_s = 0.0
            server.start()
        if (misfounded := self.misfounded) is not None:
            self.world.after(0, lambda: self._replace_misfounded(misfounded))

    def upgrade(self, node: SimNode) -> None:
        """Restart a node on the release that has the newest rules, unless it is on that."""
        if node.newest_rules < RULES_VERSION:
            node.newest_rules = RULES_VERSION
            node.terminate()

    def heal_and_check(self) -> None:
        """End every fault, and require that all settles with every promise kept."""
        until = partial(self.world.run_until, limit_s=SETTLE_LIMIT_S)
        self.heal()
        self.request_interval_s = 0.02
        self.expect_progress(SETTLE_LIMIT_S)
        until(lambda: not self.is_changing_members, what="the change of members")
        self.request_interval_s = None
        until(self._has_preferred_leaders, what="the return of the preferred leaders")
        until(lambda: self.workload.is_idle and all(b.is_idle for b in self.bots), what="quiet")
        until(self._have_gateways_restarted, what="the gateways' restarts")
        self.as_operator("the last cancels", self.workload.cancel_everything)
        self.as_operator("reconciliation", lambda _: run_on_new_loop(self._await_reconcilers()))
        for bot in self.bots:
            self.as_operator(f"the last check of {bot.name}", bot.finish)
        until(self._has_settled, what="agreement")
        self.damage.await_repairs(SETTLE_LIMIT_S)
        until(self._has_settled, what="agreement after the repairs")

        for shard, invariants in enumerate(self.invariants):
            is_whole = not self.profile.deletes_history
            invariants.check_settled(self.living(shard), is_history_whole=is_whole)
        self.workload.check()
        log = self.merged_log() if self.bots else []
        for bot in self.bots:
            bot.check(log)

    def close(self) -> None:
        self.site.close()

    # What a node reports

    def node_emitted(self, node: SimNode, chunk: EventChunk) -> None:
        if node is not self.misfounded:
            self.invariants[node.shard].emitted(node, chunk)

    def node_acted(self, node: SimNode, replica: Replica) -> None:
        if node is self.misfounded:
            if replica.raft.leadership or replica.raft.last_leader or replica.log.vote:
                raise Violation(f"node {node.id} has another origin, and takes part in its shard")
            return
        self.invariants[node.shard].after_step(node, replica, self.nodes.values())
        before, now = self._transitions.get(node.id), (replica.raft.role, replica.log.vote)
        if now != before:
            self._transitions[node.id] = now
            self.world.counts["elections"] += replica.raft.leadership is not None
            self.on_transition(node)

    def node_is_damaged(self, node: SimNode, error: DamageError) -> None:
        if not node.disk.was_damaged:
            raise Violation(f"node {node.id} took a torn write for damage: {error}")

    def node_is_barred(self, node: SimNode, error: MustBeReplacedError) -> None:
        """Leave a node down that has found out that it was initialised again, or removed."""
        if isinstance(error, RemovedError):
            if node not in self._being_replaced:
                raise Violation(f"node {node.id} takes itself for removed, and is a member")
            self.world.counts["removed nodes that stopped"] += 1
        elif node is not self.misfounded:
            raise Violation(
                f"node {node.id} is barred, though it is whole or can be repaired: {error}"
            )
        self.world.note(f"node {node.id} does not start: {error}")
        node.is_gone = True

    def _repeat_until_done(
        self, name: str, job: Callable[[Gateways], object], then: Callable[[], None]
    ) -> None:
        """Run an operator's command in the background, and again whenever it fails."""

        def main() -> None:
            with closing(Gateways(self.access("operator"), 5.0)) as gateways:
                while True:
                    with suppress(QuorumexError):
                        job(gateways)
                        break
                    threads.sleep(0.1)
            self.world.after(0, then)

        self.spawn_client(name, main)

    def _add_node(self, node_id: int, *, founding: bool | None) -> None:
        """Start a node. Unless `founding` is None, run `init` for it first."""
        files = self.file.node_files(node_id)
        if founding is not None:
            self.site.new_process("init").run(lambda: files.create(founding=founding))
        node = self.nodes[node_id] = SimNode(files, self)
        if self.profile.starts_on_old_rules and founding:
            node.newest_rules = 1
        node.on_crash = lambda: self.on_crash(node)
        self.world.after(0, node.start)

    def _replace_misfounded(self, node: SimNode) -> None:
        node.is_gone, self.misfounded = True, None
        node.kill()
        self.replace(node)

    def _add_server(self, name: str, program: Program) -> SimServer:
        server = SimServer(self.site, name, name, program)
        server.on_crash = lambda: self.on_crash(server)
        self.world.after(0, server.start)
        return server

    async def _run_gateway(self, host: str, stop: asyncio.Event) -> None:
        settings = replace(self.file.gateway, listen=f"{host}:7400")
        await run_gateway(settings, self.file.shards, self.file.posttrade, stop, Probes())

    async def _run_ledger(self, stop: asyncio.Event) -> None:
        await run_consumer(self.file, partial(run_ledger, self.file), stop, Probes())

    async def _await_reconcilers(self) -> None:
        """Wait until no symbol is moving, and no shard has a change that others lack."""
        async with asyncio.TaskGroup() as tasks:
            pool = watch_only_pool(self.file, tasks)
            pool.start()
            while True:
                pending = [await pool.pending_sync(shard, None) for shard in list(pool)]
                has_one_map = {each.map_version for each in pending} == {pool.map.version}
                is_in_sync = not any(each.switches or each.credits for each in pending)
                if has_one_map and is_in_sync and not pool.map.move:
                    break
                await asyncio.sleep(0.1)
            await pool.close()

    def _have_gateways_restarted(self) -> bool:
        """Whether no gateway is still to be stopped or started: the last checks do not retry."""
        return all(each.process and not each.is_stopping for each in self.gateways)

    def _has_preferred_leaders(self) -> bool:
        """Whether each shard has a leader that no voter outranks."""
        for shard in range(len(self.invariants)):
            if (leader := self.leader(shard)) is None or leader.replica is None:
                return False
            group = leader.replica.log.members
            if group.rank(leader.id) < max(map(group.rank, group.voters)):
                return False
        return True

    def _has_settled(self) -> bool:
        """Whether each shard's replicas have applied and stored the same, and have no timer."""
        for shard in range(len(self.invariants)):
            replicas = [replica for node in self.living(shard) if (replica := node.replica)]
            ends = {(r.machine.applied, r.log.last) for r in replicas}
            if len(replicas) < len(self.living(shard)) or ends != {(replicas[0].log.last,) * 2}:
                return False
            if any(r.machine.timer_ns or r.events.is_writing for r in replicas):
                return False
        return True
