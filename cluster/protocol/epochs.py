"""Numbers the epochs that restores begin, and notices shards that were restored apart.

Nodes are restored one by one and must agree, so a number is derived from the new cluster's name and
from where the history ends. Shards that are restored together get one *joint* epoch, from where all
their histories end. Joint epochs have a range of their own: two that differ show that the shards
were not made to agree with each other.
"""

from collections.abc import Mapping, Sequence
from typing import Final

from xxhash import xxh3_64_intdigest

_OWN: Final = range(2, (1 << 31) + 2)
_JOINT: Final = range(_OWN.stop, 1 << 32)


def own_epoch(cluster: str, index: int) -> int:
    """Return the epoch of a shard that is restored alone, up to this entry."""
    return _OWN[xxh3_64_intdigest(cluster.encode(), index) % len(_OWN)]


def joint_epoch(cluster: str, indexes: Sequence[int]) -> int:
    """Return the epoch of shards that are restored together, each up to its entry."""
    text = " ".join([cluster, *map(str, indexes)])
    return _JOINT[xxh3_64_intdigest(text.encode()) % len(_JOINT)]


def restored_apart(epochs: Mapping[int, int]) -> str:
    """Return why shards cannot run together, given each one's epoch; or "" if they can."""
    by_epoch = {epoch: shard for shard, epoch in epochs.items() if epoch in _JOINT}
    if len(by_epoch) < 2:
        return ""
    first, second, *_ = sorted(by_epoch.values())
    return (
        f"shards {first} and {second} were restored from different histories, so a symbol may be "
        "on both or on neither. Restore every node again, from one backup as of one time"
    )
