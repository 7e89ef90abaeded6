"""Damages the files of simulated nodes, in ways that they must be able to repair, and checks that.

Any number of nodes may be damaged at once, within these limits:

- No entry, and no pack's keys, are damaged on two nodes.
- One node of a shard at a time has damage for which it may need to know where its peers' logs end.
  That is any damage to its inputs, except a flipped bit outside its uncommitted entries.
"""

from collections.abc import Callable
from dataclasses import dataclass

from quorumex.chaos.sim.node import SimNode
from quorumex.chaos.sim.runtime.disk import SimFile, SimFolder
from quorumex.chaos.sim.runtime.world import Violation, World
from quorumex.cluster.raft.records import Entry, decode_record
from quorumex.cluster.storage.archive import EVENTS, INPUTS, SNAPSHOT
from quorumex.journal.errors import DamageError
from quorumex.journal.pack_store import Span
from quorumex.journal.segment import RECORD_HEADER_BYTES, SECTOR_BYTES

_ARCHIVE = "archive"
_PART_BYTES = 16
KINDS = (INPUTS, INPUTS, EVENTS, SNAPSHOT, _ARCHIVE)  # As often as each is to be drawn.

_Place = Callable[[int], tuple[int, int]]  # From a file's used bytes to an offset and a size.


@dataclass(frozen=True)
class _Mark:
    """One piece of damage."""

    node: SimNode
    folder: SimFolder
    name: str
    file: SimFile
    offset: int
    original: bytes
    data: bytes
    kind: str  # "journal", or a pack's kind,
    keys: Span  # and the entries, events or snapshot that it may have destroyed.
    needs_witnesses: bool = False

    @property
    def remains(self) -> bool:
        """Whether any part of it is left. A node may mend some records, and not the rest."""
        if self.node.is_gone or self.name not in self.folder.names():
            return False
        stored = self.file.read_device()[self.offset : self.offset + len(self.data)]
        parts = (slice(at, at + _PART_BYTES) for at in range(0, len(self.data), _PART_BYTES))
        is_left = any(stored[part] == self.data[part] != self.original[part] for part in parts)
        return self.folder.open(self.name) is self.file and is_left

    def clashes_with(self, other: "_Mark") -> bool:
        if (self.node.shard, self.kind) != (other.node.shard, other.kind):
            return False
        overlap = max(self.keys.first, other.keys.first) <= min(self.keys.last, other.keys.last)
        is_same_log = self.node is other.node and self.kind == "journal"
        return overlap or is_same_log or (self.needs_witnesses and other.needs_witnesses)


class Damage:
    """The damage done to a cluster's disks. A call that would pass the limits does nothing."""

    def __init__(self, world: World, nodes: dict[int, SimNode]) -> None:
        self._world = world
        self._rng = world.rng
        self._nodes = nodes
        self._marks: list[_Mark] = []

    def flip_bit(self, node: SimNode, kind: str) -> None:
        self._damage(node, kind, lambda used: (self._rng.randrange(used), 1))

    def destroy_sector(self, node: SimNode, kind: str) -> None:
        def place(used: int) -> tuple[int, int]:
            offset = self._rng.randrange(0, used, SECTOR_BYTES)
            return offset, min(SECTOR_BYTES, used - offset)

        self._damage(node, kind, place)

    def destroy_last_writes(self, node: SimNode) -> None:
        def place(used: int) -> tuple[int, int]:
            offset = max(SECTOR_BYTES, used - self._rng.choice((1, 2, 8)) * SECTOR_BYTES)
            return offset, used - offset

        self._damage_journal(node, INPUTS, place, newest=1)

    def is_on(self, node: SimNode) -> bool:
        return any(mark.node is node for mark in self._remaining())

    def await_repairs(self, limit_s: float) -> None:
        """Run until no damage is left and no archive has a gap, but for what no peer has."""

        def is_held(node: SimNode, kind: str, keys: Span) -> bool:
            peers = (peer.packs() for peer in self._living(node.shard) if peer is not node)
            return any(s.kind == kind and s.covers(keys) for packs in peers for s in packs)

        def unrepaired() -> list[str]:
            marks = [m for m in self._remaining() if not m.name.endswith((".lz4", ".zst"))]
            marks += [m for m in self._marks if m not in marks and is_held(m.node, m.kind, m.keys)]
            return [f"node {mark.node.id} has not repaired {mark.name}" for mark in marks] + [
                f"node {node.id} has not filled the gap in its {store.kind} at {gap.first}"
                for node in self._nodes.values()
                if not node.is_gone
                for store in (node.packs().inputs, node.packs().events)
                for gap in store.gaps()
                if is_held(node, store.kind, gap)
            ]

        deadline = self._world.time + limit_s
        while problems := unrepaired():
            if self._world.time > deadline:
                raise Violation(problems[0])
            self._world.run(0.25)

    def _living(self, shard: int) -> list[SimNode]:
        return [node for node in self._nodes.values() if node.shard == shard and not node.is_gone]

    def _remaining(self) -> list[_Mark]:
        self._marks = [mark for mark in self._marks if mark.remains]
        return self._marks

    def _damage(self, node: SimNode, kind: str, place: _Place) -> None:
        if kind in (INPUTS, EVENTS):
            self._damage_journal(node, kind, place, newest=3)
        else:
            self._damage_pack(node, kind, place)

    def _damage_journal(self, node: SimNode, name: str, place: _Place, *, newest: int) -> None:
        journal, folder = node.files.journal(name), node.disk.folder(name)
        if not (numbers := journal.numbers()):
            return
        segment = journal.segment(self._rng.choice(numbers[-newest:]))
        file = folder.open(file_name := segment.path.rpartition("/")[2])
        try:
            contents = segment.scan(stored := file.read_device())
        except DamageError:
            return
        offset, size = place(contents.end)
        data = self._other_bytes(old := stored[offset : offset + size])
        # Zeros over the last write cannot be told from a torn one. A power loss may take that
        # write away, so the one before it is spared too.
        sectors = range(SECTOR_BYTES, contents.end, SECTOR_BYTES)
        writes = [at for at in sectors if segment.read_block_header(stored[at:], at)]
        if size > 1 and offset + size <= min(writes[-2:], default=0):
            data = self._rng.choice((data, bytes(size)))
        entries = [
            record
            for at, raw in (contents.records if name == INPUTS else ())
            if size > 1 or at <= offset < at + RECORD_HEADER_BYTES + len(raw)
            if isinstance(record := decode_record(raw), Entry)
        ]
        indexes = [entry.index for entry in entries]
        keys = Span(min(indexes, default=1), max(indexes, default=0))
        is_simple = size == 1 and all(_is_committed(node, entry) for entry in entries)
        needs_witnesses = name == INPUTS and not is_simple
        kind = "journal" if name == INPUTS else "events journal"
        if data != old:
            self._do(
                _Mark(node, folder, file_name, file, offset, old, data, kind, keys, needs_witnesses)
            )

    def _damage_pack(self, node: SimNode, kind: str, place: _Place) -> None:
        """Damage a pack that every node has.

        The oldest archive is spared. A node that copied the rest could not know that it lacks it.
        """
        shard = [each.packs() for each in self._living(node.shard)]
        packs = [
            (store, span)
            for slot, store in enumerate(node.packs())
            if (store.kind == SNAPSHOT) == (kind == SNAPSHOT)
            for span in list(store.sizes)[0 if kind == SNAPSHOT else 1 :]
            if all(span in list(each)[slot].sizes for each in shard)
        ]
        if packs:
            store, span = self._rng.choice(packs)
            folder_name, _, name = store.path(span).partition("/")
            file = (folder := node.disk.folder(folder_name)).open(name)
            offset, size = place(file.size())
            data = self._other_bytes(old := file.read(offset, size))
            self._do(_Mark(node, folder, name, file, offset, old, data, store.kind, span))

    def _other_bytes(self, data: bytes) -> bytes:
        if len(data) == 1:
            return bytes([data[0] ^ 1 << self._rng.randrange(8)]).replace(b"\0", b"\xff")
        return self._rng.randbytes(len(data))

    def _do(self, mark: _Mark) -> None:
        if not any(map(mark.clashes_with, self._remaining())):
            path = mark.folder.path(mark.name)
            mark.file.overwrite(mark.offset, mark.data)
            self._marks.append(mark)
            self._world.counts["damaged files"] += 1
            size, offset = len(mark.data), mark.offset
            self._world.note(f"DAMAGE: node {mark.node.id}, {size} bytes at {offset} of {path}")


def _is_committed(node: SimNode, entry: Entry) -> bool:
    """Whether a node is running, and knows that this entry of its log is committed."""
    if (replica := node.replica) is None:
        return False
    return entry.index <= replica.raft.commit and replica.log.holds(entry.index, entry.term)
