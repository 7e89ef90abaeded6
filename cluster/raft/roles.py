"""A member's roles, and the reasons for which it changes from one to another."""

import enum
from typing import NamedTuple


class Role(enum.StrEnum):
    """A member's Raft role. A learner is a follower that has no vote."""

    FOLLOWER = "follower"
    CANDIDATE = "candidate"
    LEADER = "leader"
    LEARNER = "learner"


class Reason(enum.Enum):
    """Why a role changed. Each value is the text for the node's log."""

    LEASE_LAPSED = "its lease lapsed: no quorum answered in time"
    DISK_STALLED = "its disk stalled"
    HANDED_OVER = "it handed over to node {peer}"
    LATER_TERM = "node {peer} is in a later term"
    PEER_CAMPAIGNS = "node {peer} is campaigning"
    PEER_LEADS = "node {peer} leads"
    INSTALLED = "it installed a snapshot"
    INHERITED = "node {peer} handed over"
    NO_LEADER = "a quorum has heard from no leader"
    WON = "it won the election"


class RoleChange(NamedTuple):
    """One change of role. `peer` is the node that caused it, or 0."""

    role: Role
    term: int
    reason: Reason
    peer: int

    def __str__(self) -> str:
        return f"{self.role} in term {self.term}: {self.reason.value.format(peer=self.peer)}"
