"""What an operator can set for a shard and its nodes."""

from dataclasses import dataclass, field
from typing import Annotated

import msgspec
from msgspec import Meta

MAX_CLOCK_DRIFT = 0.05
"""How far any node's monotonic clock may run fast or slow, as a fraction."""


class Timing(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    heartbeat_ms: Annotated[int, Meta(ge=10, le=10_000)] = 50
    promise_ms: Annotated[int, Meta(ge=50, le=60_000)] = 300
    disk_stall_ms: Annotated[int, Meta(ge=50, le=600_000)] = 1000

    def __post_init__(self) -> None:
        if self.promise_ms < 3 * self.heartbeat_ms:
            raise ValueError("promise_ms must be at least 3 times heartbeat_ms")

    @property
    def heartbeat_s(self) -> float:
        return self.heartbeat_ms / 1000

    @property
    def promise_s(self) -> float:
        """How long a follower refuses to help elect anyone after it hears from its leader."""
        return self.promise_ms / 1000

    @property
    def lease_s(self) -> float:
        """Short enough to end, on the slowest clock, before a promise ends on the fastest."""
        return self.promise_s * (1 - 2 * MAX_CLOCK_DRIFT)

    @property
    def disk_stall_s(self) -> float:
        return self.disk_stall_ms / 1000


class SessionLimits(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    max_open: Annotated[int, Meta(ge=1, le=1_000_000)] = 100_000
    idle_timeout_ms: Annotated[int, Meta(ge=1000, le=7 * 86_400_000)] = 3_600_000


class Storage(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    segment_bytes: Annotated[int, Meta(ge=1 << 16, le=1 << 30)] = 32 << 20


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        host, _, port = text.strip().rpartition(":")
        if (
            not host
            or "/" in host
            or not port.isdecimal()
            or len(port) > 5
            or not 0 < int(port) < 65536
        ):
            raise ValueError(f"{text!r} is not an address: write HOST:PORT, such as 127.0.0.1:7400")
        return cls(host.strip("[]"), int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class ShardSettings:
    cluster: str
    shard: int
    addresses: dict[int, Address]  # By node id.
    timing: Timing = field(default_factory=Timing)
    sessions: SessionLimits = field(default_factory=SessionLimits)
    storage: Storage = field(default_factory=Storage)
