"""What a data entry of the Raft log holds. Released shapes never change; add a new tag instead."""

import msgspec


class _Record(msgspec.Struct, array_like=True, gc=False):
    pass


class SessionId(_Record):
    """Identifies a client session. It is valid only in its own epoch."""

    epoch: int
    number: int


class OpenSession(_Record, tag=1):
    """Opens a session.

    The leader fills in the limits, so that replicas with other settings still agree.
    """

    owner: str
    max_open: int
    idle_timeout_ms: int


class CloseSession(_Record, tag=2):
    """Closes a session, and drops its stored replies."""

    session: SessionId
    owner: str


class Batch(_Record, tag=3):
    """One request to the service. A session numbers its batches 1, 2, 3, ..."""

    session: SessionId
    owner: str
    number: int
    confirmed: int  # The client has the replies up to this number.
    request: bytes


class TakeSnapshot(_Record, tag=4):
    """Every replica snapshots its state as it is at the end of this entry."""


class UseRules(_Record, tag=5):
    """Switches to this version of the service's rules, once every member can run it."""

    version: int


class BeginEpoch(_Record, tag=6):
    """Begins an epoch after a restore or a recovery: another history, with other members."""

    epoch: int


class ResetTime(_Record, tag=7):
    """Sets log time back to this entry's stamp, if no client has used the epoch yet.

    It counts only as an entry's first input.
    """


Input = OpenSession | CloseSession | Batch | TakeSnapshot | UseRules | BeginEpoch | ResetTime


class Proposal(_Record):
    """A data entry: the leader's timestamp, and the inputs that arrived during its last write.

    With no inputs, it only moves time.
    """

    time_ns: int
    inputs: list[Input]


encode = msgspec.msgpack.Encoder().encode
decode_proposal = msgspec.msgpack.Decoder(Proposal).decode
