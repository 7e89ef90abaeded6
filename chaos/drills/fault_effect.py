"""Tells whether a fault on an external cluster took effect.

The exit status of an operator's hook is no proof: a command that does nothing also exits with 0.
"""

from typing import Final

from quorumex.chaos.drills.script import Step
from quorumex.v1.admin_pb2 import NodeStatus

_END_THE_PROCESS: Final = ("kill", "stop", "wipe_disk")
_SILENCE_THE_NODE: Final = ("freeze", "partition")


def took_effect(victims: list[NodeStatus], now: list[NodeStatus], seen_down: set[int]) -> bool:
    """Whether every victim has been seen down, has a new process, or is in a new term."""
    same = {(node.id, node.pid, node.term) for node in now if node.id not in seen_down}
    return bool(victims) and not any((node.id, node.pid, node.term) in same for node in victims)


def must_take_effect(step: Step, victims: list[NodeStatus], promise_ms: int) -> bool:
    """Whether the fault is sure to show: it ends a process, or silences a leader long enough."""
    unseats = step.seconds * 1000 >= 3 * promise_ms and [n.role for n in victims] == ["leader"]
    return step.fault in _END_THE_PROCESS or (step.fault in _SILENCE_THE_NODE and unseats)
