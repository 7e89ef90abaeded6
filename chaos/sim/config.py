"""The config of a simulated cluster, whose nodes' files are on simulated disks."""

from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from quorumex.chaos.sim.node import SimNodeFiles
from quorumex.chaos.sim.profile import Profile
from quorumex.chaos.sim.runtime.disk import SimDisk
from quorumex.cluster.settings import Archive, Scrub, Security, SessionLimits, Snapshots, Storage
from quorumex.ops.config.file import LOCAL_CONFIG_NAME, Config, ConfigFile, NodeConfig
from quorumex.posttrade.settings import Fee, PostTrade

if TYPE_CHECKING:
    from quorumex.chaos.sim.site import Site

FEE_BPS = 3
_SEGMENT_BYTES = 16 << 10


class SimConfigFile(ConfigFile):
    def __init__(self, path: Path, config: Config, disks: defaultdict[int, SimDisk]) -> None:
        super().__init__(path, config)
        self.disks = disks  # By node.

    @classmethod
    def draw(cls, site: "Site", name: str, profile: Profile) -> "SimConfigFile":
        """Make the config of a new cluster. Its limits vary with the seed, to reach rare paths."""
        rng, size = site.world.rng, profile.nodes_per_shard
        shards = profile.shards + profile.added_shards
        input_bytes = rng.choice((3000, 10_000, 40_000, 1 << 30))
        config = Config(
            cluster=name,
            nodes=tuple(_node(n + 1, n // size) for n in range(size * shards)),
            security=Security(str(site.keys_dir)),
            posttrade=PostTrade(fees=(Fee(Decimal(FEE_BPS)),)),
            storage=Storage(_SEGMENT_BYTES),
            scrub=Scrub(bytes_per_second=64 << 20, interval_ms=2000),
            sessions=SessionLimits(idle_timeout_ms=rng.choice(profile.session_timeouts_ms)),
            snapshots=profile.snapshots or Snapshots(2000, input_bytes),
            archive=profile.archive or Archive(wait_budget_bytes=rng.choice((0, 1 << 30))),
        )
        return cls(site.root / name / LOCAL_CONFIG_NAME, config, defaultdict(SimDisk))

    def node_files(self, node: int) -> SimNodeFiles:
        return SimNodeFiles(self.shard_of(node), node, self.data_dirs()[node], self.disks[node])

    def with_nodes(self, nodes: Iterable[int], shard: int) -> "SimConfigFile":
        return self._listing((*self.config.nodes, *(_node(node, shard) for node in nodes)))

    def without_node(self, node: int) -> "SimConfigFile":
        return self._listing(tuple(each for each in self.config.nodes if each.id != node))

    def _listing(self, nodes: tuple[NodeConfig, ...]) -> "SimConfigFile":
        return SimConfigFile(self.path, replace(self.config, nodes=nodes), self.disks)


def _node(node: int, shard: int) -> NodeConfig:
    return NodeConfig(node, f"node-{node}:7401", f"node-{node}", shard)
