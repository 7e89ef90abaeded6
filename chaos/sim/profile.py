"""The shape of one simulated cluster: its size, limits and users, mostly drawn from the seed."""

from dataclasses import dataclass, field
from random import Random
from typing import Literal

from quorumex.cluster.settings import Archive, Snapshots

DisasterKind = Literal["recover", "restore", "restore from two backups"]
_DISASTERS: tuple[DisasterKind, ...] = (
    *("recover", "recover", "recover"),
    *("restore", "restore from two backups", "restore from two backups"),
)


@dataclass(frozen=True)
class Profile:
    """By default: one shard of three nodes, one gateway, and only the checked workload."""

    shards: int = 1
    added_shards: int = 0  # Beyond those to which symbols hash.
    nodes_per_shard: int = 3
    gateways: int = 1
    snapshots: Snapshots | None = None  # These two are drawn from the seed if they are not given.
    archive: Archive | None = None
    caps: dict[str, int] = field(default_factory=dict)
    bot_share: float = 0.0  # The chance that each kind of bot takes part.
    has_ledger: bool = False
    starts_on_old_rules: bool = False
    disaster: DisasterKind | None = None  # How the cluster ends, if a second is founded on it.
    # A test that looks for one bug can name the only bots and faults that there are to be.
    only_bots: tuple[str, ...] = ()
    only_faults: tuple[str, ...] = ()
    # It can narrow these too. A run draws one of each.
    request_intervals_s: tuple[float, ...] = (0.02, 0.05, 0.3)
    session_timeouts_ms: tuple[int, ...] = (3000, 3_600_000, 3_600_000)

    @classmethod
    def draw(cls, rng: Random) -> "Profile":
        """Half the seeds have one shard and nothing else, to try more of consensus in the time."""
        if rng.random() < 0.5:
            return cls(nodes_per_shard=rng.choice((3, 3, 3, 5)))
        caps = {"max_pegs": rng.choice((3, 5000)), "max_slices": rng.choice((3, 10_000))}
        if rng.random() < 0.4:
            caps["remembered_ids"] = rng.choice((1, 10))
        deletes_history = rng.random() < 0.3
        return cls(
            shards=rng.choice((1, 2, 2, 2, 3)),
            gateways=rng.choice((1, 2, 2)),
            archive=Archive(max_bytes=0, wait_budget_bytes=0) if deletes_history else None,
            caps=caps,
            bot_share=rng.choice((0.3, 0.6, 1.0)),
            has_ledger=rng.random() < 0.5,
            starts_on_old_rules=rng.random() < 0.2,
            disaster=rng.choice(_DISASTERS) if rng.random() < 0.3 else None,
        )

    @property
    def deletes_history(self) -> bool:
        return self.archive is not None and 0 in (self.archive.max_bytes, self.archive.max_age_ms)
