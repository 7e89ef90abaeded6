"""What a data entry of the Raft log holds. Released shapes never change; add a new tag instead."""

import msgspec


class _Record(msgspec.Struct, array_like=True, gc=False):
    pass


class SessionId(_Record):
    epoch: int
    number: int


class OpenSession(_Record, tag=1):
    """The leader fills in the limits, so that replicas with other settings still agree."""

    owner: str
    max_open: int
    idle_timeout_ms: int


class CloseSession(_Record, tag=2):
    session: SessionId
    owner: str


class Batch(_Record, tag=3):
    """One request to the service. A session numbers its batches 1, 2, 3, ..."""

    session: SessionId
    owner: str
    number: int
    confirmed: int  # The client has the replies up to this number.
    request: bytes


Input = OpenSession | CloseSession | Batch


class Proposal(_Record):
    """Everything that arrived during the previous write. With no inputs, it only moves time."""

    time_ns: int
    rules: int
    inputs: list[Input]


encode = msgspec.msgpack.Encoder().encode
decode_proposal = msgspec.msgpack.Decoder(Proposal).decode
