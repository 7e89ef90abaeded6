"""What a drill needs of the cluster that it runs against."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from quorumex.client.access import Access
from quorumex.v1.admin_pb2 import NodeStatus


class DrillError(Exception):
    """The drill could not be carried out. That says nothing about the cluster's promises."""


@dataclass(frozen=True)
class Injection:
    """One fault, on the nodes that it has fallen to."""

    fault: str
    nodes: tuple[NodeStatus, ...]
    direction: str = "both"
    ms: int = 0
    file: str = "inputs"
    shard: int = 0


Say = Callable[[str], None]


class Target(Protocol):
    kind: str  # "throwaway", "local" or "deployed".
    access: Access

    def refusal(self, fault: str) -> str | None:
        """Why it cannot be given this fault, if it cannot."""

    def inject(self, injection: Injection, say: Say) -> None: ...

    def heal(self, injection: Injection, say: Say) -> None:
        """It is called even if `inject` has failed half way."""

    def explain_outage(self) -> list[str]:
        """What is known about processes that should be running, and are not."""

    def verify_ledger(self) -> list[str]:
        """Where the ledger and the leaderboard differ from a replay."""

    def verify_files(self) -> list[str] | None:
        """What is wrong with the stored data. It stops the cluster. None if it cannot look."""
