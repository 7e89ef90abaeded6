"""Carries out a drill's steps. Whatever ends them, every fault that was begun is healed."""

import time
from collections.abc import Callable, Iterator
from itertools import cycle
from random import Random
from typing import Final

from quorumex.chaos.drills.evidence import must_be_felt, was_felt
from quorumex.chaos.drills.lookout import Lookout, leader_among
from quorumex.chaos.drills.plan import primitive
from quorumex.chaos.drills.record import FaultSpan, Record
from quorumex.chaos.drills.script import Script, Step
from quorumex.chaos.drills.target import Blow, DrillError, Say, Target
from quorumex.chaos.drills.traffic import Traffic
from quorumex.client.errors import QuorumexError
from quorumex.journal.errors import StorageError
from quorumex.ops.layout import LaunchError
from quorumex.v1.admin_pb2 import NodeStatus

MISHAPS: Final = (DrillError, QuorumexError, StorageError, LaunchError, OSError)
_POLL_S: Final = 0.01
_WARM_UP_S: Final = 0.5
_LEAVE_NODE_WORKING: Final = ("clock_jump", "delay", "slow_disk")


class Interrupted(Exception):
    """The user wants the drill to end."""


class NotRecoveredError(Exception):
    """Every fault has been healed, and the cluster is not whole in the time allowed."""


class Conductor:
    def __init__(
        self,
        script: Script,
        target: Target,
        record: Record,
        eyes: tuple[Lookout, Traffic],
        clock: Callable[[], float],
        is_stopped: Callable[[], bool],
        say: Say,
    ) -> None:
        self._script = script
        self._target = target
        self._record = record
        self._lookout, self._traffic = eyes
        self._clock = clock
        self._is_stopped = is_stopped
        self._say = say
        self._random = Random(record.facts.seed)
        self._unhealed: list[Blow] = []
        self._spans: list[FaultSpan] = []  # Since the cluster was last whole.
        self._unconfirmed: list[tuple[FaultSpan, Step, list[NodeStatus]]] = []
        self._whole: list[NodeStatus] = []  # The nodes, as they were then.

    def run(self) -> None:
        try:
            self._recover()
            self._sleep(_WARM_UP_S)
            for step in self._script.steps:
                for nodes in self._victims(step):
                    self._play(step, nodes)
        finally:
            self._heal_all()

    def _victims(self, step: Step) -> Iterator[list[NodeStatus]]:
        for _ in range(step.repeat):
            if step.node == "each":
                for node in [node.id for node in self._whole]:
                    yield self._pick(node)
            else:
                yield [] if step.fault == "kill_gateway" else self._pick(step.node or "leader")

    def _pick(self, which: str | int) -> list[NodeStatus]:
        asked_s = self._clock()

        def look() -> list[NodeStatus]:
            up = [node for node in self._lookout.nodes(asked_s) if node.role != "down"]
            leader = leader_among(up)
            if which == "all" or not up:
                return up
            if which == "leader":
                return [leader] if leader else []
            others = [node for node in up if which == "any" or node is not leader]
            if isinstance(which, int):
                if all(node.id != which for node in self._whole):
                    raise DrillError(f"node {which} has been replaced")
                others = [node for node in up if node.id == which]
            return [self._random.choice(others)] if others else []

        if nodes := self._wait(look):
            return nodes
        raise DrillError(f"no running node is {which!r}")

    def _play(self, step: Step, nodes: list[NodeStatus]) -> None:
        ms = 0 if step.fault == "flap" else step.ms or 0
        shape = step.direction or "both", ms, step.file or "inputs"
        blow = Blow(primitive(step.fault), tuple(nodes), *shape)
        span = FaultSpan(step.fault, _describe(step, nodes), self._clock())
        self._spans.append(span)
        self._unconfirmed.append((span, step, nodes))
        self._record.facts.faults.append(span)
        self._say(span.what)
        self._strike(blow)
        if self._takes_quorum():
            for each in self._spans:
                each.quorum_lost_s = each.quorum_lost_s or span.struck_s

        end_s = self._clock() + step.seconds
        for turn in cycle((self._heal, self._strike)) if step.fault == "flap" else ():
            self._sleep(min((step.ms or 0) / 1000, end_s - self._clock()))
            if self._clock() >= end_s:
                break
            turn(blow)
        self._sleep(end_s - self._clock())
        if not step.overlap:
            if not self._heal_all():
                raise DrillError("a fault could not be healed")
            self._recover()
            self._confirm()
            self._sleep(step.rest_seconds)

    def _confirm(self) -> None:
        faults, self._unconfirmed = self._unconfirmed, []
        promise_ms = self._record.facts.config["timing"]["promise_ms"]
        for span, step, nodes in faults if self._target.kind != "throwaway" else ():
            seen_down = self._lookout.seen_down_since(span.struck_s)
            span.is_in_doubt = not was_felt(nodes, self._whole, seen_down)
            if span.is_in_doubt and must_be_felt(step, nodes, promise_ms):
                raise DrillError(f"{span.what} had no effect; check its command")

    def _strike(self, blow: Blow) -> None:
        self._unhealed.append(blow)
        self._target.strike(blow, self._say)

    def _heal(self, blow: Blow) -> None:
        self._target.heal(blow, self._say)
        self._unhealed.remove(blow)

    def _heal_all(self) -> bool:
        """Newest first. One that fails is reported, and does not keep the others from healing."""
        is_healed = True
        while self._unhealed:
            blow = self._unhealed.pop()
            try:
                self._target.heal(blow, self._say)
            except MISHAPS as error:
                is_healed, where = False, _names(list(blow.nodes))
                self._record.errors.append(f"NOT HEALED: {blow.fault} on {where}: {error}")
                self._say(self._record.errors[-1])
        for span in self._spans:
            if is_healed and span.healed_s is None:
                span.healed_s = self._clock()
        return is_healed

    def _takes_quorum(self) -> bool:
        blows = [blow for blow in self._unhealed if blow.fault not in _LEAVE_NODE_WORKING]
        if len(self._target.access.addresses) == 1 and any(not blow.nodes for blow in blows):
            return True  # The only gateway.
        return 2 * len({node.id for blow in blows for node in blow.nodes}) >= len(self._whole)

    def _recover(self) -> None:
        healed_s, needed = self._clock(), 0

        def look() -> list[NodeStatus]:
            nonlocal needed
            nodes = self._lookout.nodes(healed_s)
            leader = leader_among(nodes)
            if leader is None or not self._traffic.flows_since(healed_s):
                return []
            needed = needed or leader.commit_index
            is_whole = all(n.member == "voter" and n.applied_index >= needed for n in nodes)
            return nodes if is_whole else []

        if not (nodes := self._wait(look)):
            states = [f"node {node.id} is {node.role}" for node in self._lookout.nodes()]
            causes = "; ".join([*states, *self._target.explain_outage()]) or "no gateway answers"
            if not self._spans:
                raise DrillError(f"the cluster is not healthy, so nothing was broken: {causes}")
            time_allowed = f"{self._script.recovery_seconds:g} s"
            raise NotRecoveredError(
                f"not whole {time_allowed} after {self._spans[-1].what}: {causes}"
            )
        for span in self._spans:
            span.recovered_s = self._clock()
        if self._spans:
            self._say("healed, and whole again")
        self._spans, self._whole = [], nodes

    def _wait(self, look: Callable[[], list[NodeStatus]]) -> list[NodeStatus]:
        deadline_s = self._clock() + self._script.recovery_seconds
        while not (nodes := look()) and self._clock() < deadline_s:
            self._sleep(_POLL_S)
        return nodes

    def _sleep(self, seconds: float) -> None:
        end_s = self._clock() + seconds
        while not self._is_stopped():
            if (left_s := end_s - self._clock()) <= 0:
                return
            time.sleep(min(_POLL_S, left_s))
        raise Interrupted


def _describe(step: Step, nodes: list[NodeStatus]) -> str:
    details = [step.direction, step.file, step.ms and f"{step.ms} ms"]
    return " ".join([step.fault, *(f"({each})" for each in details if each), "on", _names(nodes)])


def _names(nodes: list[NodeStatus]) -> str:
    if len(nodes) == 1:
        return f"node {nodes[0].id}, {'the' if nodes[0].role == 'leader' else 'a'} {nodes[0].role}"
    return f"nodes {', '.join(str(node.id) for node in nodes)}" if nodes else "the first gateway"
