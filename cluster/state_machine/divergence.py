"""Divergence detection: replicas compare hashes as they run, and one that differs stops. No I/O.

Two things are compared: the rolling hash of the events, and the digest of each snapshot, which also
covers state that no event has shown yet. A replica stops when a quorum contradicts it. It also
stops if its events differ from a peer's and no quorum backs it: nobody can tell who is right.
"""

import math
from collections import deque
from dataclasses import dataclass

import msgspec

from quorumex.cluster.raft.records import Members

_REMEMBERED_HASHES = 1 << 16
_UNDECIDED_S = 3.0


class HashReport(msgspec.Struct, array_like=True, tag=20):
    """A replica's hashes, which it sends to its peers a few times a second."""

    applied: int
    hash: int
    digests: dict[int, str]  # Of snapshots, by index.
    newest_rules: int  # The newest version of the rules that it would switch to now.
    wanted_event: int | None = None  # From a leader: the oldest that any of its readers needs.
    wall_ns: int = 0  # Its own wall clock, for the shard's clock.


class DivergedError(Exception):
    """This replica differs from its peers. `is_outvoted` means that it is the wrong one."""

    def __init__(self, message: str, *, is_outvoted: bool) -> None:
        super().__init__(message)
        self.is_outvoted = is_outvoted


@dataclass
class _Peer:
    """One peer's reports, and how far its events are known to agree with ours."""

    latest: HashReport
    unchecked: HashReport | None = None  # A report to compare once we have applied as far.
    agrees_through: int = 0
    differs_at: int | None = None


class DivergenceDetector:
    """Compares peers' reports with this replica's recent hashes."""

    def __init__(self, applied: int, rolling_hash: int) -> None:
        self._applied = applied
        self._hashes = deque([rolling_hash], maxlen=_REMEMBERED_HASHES)
        self._peers: dict[int, _Peer] = {}
        self._undecided_since = math.inf

    def applied_next(self, rolling_hash: int) -> None:
        """Record the rolling hash after the next entry."""
        self._applied += 1
        self._hashes.append(rolling_hash)

    def heard(self, node: int, report: HashReport) -> None:
        peer = self._peers.setdefault(node, _Peer(report))
        peer.latest, peer.unchecked = report, peer.unchecked or report

    def peers_by_agreement(self, digests: dict[int, str]) -> tuple[list[int], list[int]]:
        """Return the peers known to agree with this replica, and those known to differ."""
        agreeing, differing = [], []
        for node, peer in self._peers.items():
            theirs = peer.latest.digests
            if peer.differs_at is not None or any(
                theirs.get(i, d) != d for i, d in digests.items()
            ):
                differing.append(node)
            elif peer.agrees_through:
                agreeing.append(node)
        return agreeing, differing

    def check(self, now: float, members: Members, digests: dict[int, str]) -> None:
        """Compare the latest reports, and raise `DivergedError` if this replica must stop."""
        self._peers = {node: peer for node, peer in self._peers.items() if node in members.everyone}
        for peer in self._peers.values():
            self._compare(peer)
        voters = {node: peer for node, peer in self._peers.items() if node in members.voters}

        for index, digest in digests.items():
            theirs = {node: peer.latest.digests.get(index, digest) for node, peer in voters.items()}
            dissenters = [node for node in theirs if theirs[node] != digest]
            if len(dissenters) >= members.quorum:
                is_outvoted = len({theirs[node] for node in dissenters}) == 1
                raise _diverged(f"snapshot {index}", dissenters, is_outvoted=is_outvoted)

        differing = {node: p.differs_at for node, p in voters.items() if p.differs_at is not None}
        index = min(differing.values(), default=0)
        supporters = sum(peer.agrees_through >= index for peer in voters.values())
        if not differing or supporters + 1 >= members.quorum:
            self._undecided_since = math.inf
            return
        self._undecided_since = min(self._undecided_since, now)
        is_outvoted = len(differing) >= members.quorum
        if is_outvoted or now - self._undecided_since > _UNDECIDED_S:
            raise _diverged(f"events at entry {index}", list(differing), is_outvoted=is_outvoted)

    def _compare(self, peer: _Peer) -> None:
        report = peer.unchecked
        if report is None or report.applied > self._applied:
            return
        peer.unchecked, age = None, self._applied - report.applied
        if age >= len(self._hashes):
            return
        if self._hashes[-1 - age] == report.hash:
            peer.agrees_through = max(peer.agrees_through, report.applied)
        elif peer.differs_at is None:
            peer.differs_at = report.applied


def _diverged(what: str, nodes: list[int], *, is_outvoted: bool) -> DivergedError:
    message = f"this replica has diverged: its {what} and that of node {', '.join(map(str, nodes))}"
    advice = "replace it with `quorumex replace`" if is_outvoted else "run `quorumex verify`"
    return DivergedError(f"{message} differ; {advice}", is_outvoted=is_outvoted)
