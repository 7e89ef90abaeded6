"""What nodes say to each other. Any message may be lost, repeated or late."""

import msgspec

from quorumex.cluster.raft.records import Entry


class _Message(msgspec.Struct, array_like=True):
    term: int


class PreVote(_Message, tag=1):
    """Would you vote for me? Asking changes no term, so it cannot unseat a leader."""

    last_term: int
    last_index: int
    round: float


class PreVoteGrant(_Message, tag=2):
    round: float


class VoteRequest(_Message, tag=3):
    last_term: int
    last_index: int
    handed_over: bool  # The old leader gave up its lease, so promises to it are void.


class VoteGrant(_Message, tag=4):
    pass


class Append(_Message, tag=5):
    """Entries to store; with none, a heartbeat."""

    prev_index: int
    prev_term: int
    entries: list[Entry]
    commit: int
    sent_at: float  # On the leader's clock. It comes back in the answer, and renews the lease.
    attempt: int
    to_learner: bool = False
    base: int = 0  # The leader has no entries up to here,
    snapshot_index: int = 0  # and this is its newest snapshot.
    safe_commit: int = 0


class Ack(_Message, tag=6):
    """My log matches yours up to `index`, and is on disk up to `synced_index`."""

    index: int
    sent_at: float
    fit_to_lead: bool = True
    synced_index: int = 0


class Reject(_Message, tag=7):
    """That append does not fit my log. Try again after `hint`."""

    hint: int
    sent_at: float
    attempt: int


class Echo(_Message, tag=8):
    """I heard you and have made my promise, but cannot acknowledge yet."""

    sent_at: float


class NewerTerm(_Message, tag=9):
    """The answer to an append from a deposed leader."""


class TakeOver(_Message, tag=10):
    """I have stepped down in your favour: campaign now."""


Message = (
    PreVote
    | PreVoteGrant
    | VoteRequest
    | VoteGrant
    | Append
    | Ack
    | Reject
    | Echo
    | NewerTerm
    | TakeOver
)
Outbox = list[tuple[int, Message]]  # Each message after the id of the node to send it to.
