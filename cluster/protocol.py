"""The node protocol: what nodes, and gateways as their clients, send over a connection.

The side that dials starts with `Hello`. A node that it does not fit answers `Goodbye`. After that
a peer sends Raft messages, one way. A client sends `Request`s and gets `Response`s, and a `Status`
whenever the node's role changes and at least every `STATUS_INTERVAL_S`.
"""

from typing import Annotated, Final

import msgspec

from quorumex.cluster.answers import Answer
from quorumex.cluster.inputs import Batch, CloseSession
from quorumex.cluster.raft.messages import Message

VERSION: Final = 1
CLIENT: Final = 0  # The sender's id in a `Hello` that does not come from a node.
STATUS_INTERVAL_S: Final = 0.25
MAX_REQUEST_BYTES: Final = 4 << 20
MAX_READS_PER_CLIENT: Final = 16_384


class _Message(msgspec.Struct, array_like=True):
    pass


class Hello(_Message, tag=100):
    version: int
    cluster: str
    shard: int
    sender: int
    receiver: int
    promise_ms: int = 0  # A leader's lease relies on its peers' promises being as long as its own.


class Goodbye(_Message, tag=101):
    reason: str


class Open(_Message, tag=10):
    owner: str
    for_gateway: bool = False  # May go a little past the cap, so that unary cancels always work.


class Query(_Message, tag=11):
    """A consistent read: it sees every batch that was answered before it was sent."""

    request: bytes


class ReadEvents(_Message, tag=12):
    """Some of the events from `first` up to `end`: none, if a short wait brings none."""

    first: Annotated[int, msgspec.Meta(ge=1)]
    end: int = (1 << 63) - 1


class Transfer(_Message, tag=13):
    heir: int | None = None


Body = Open | CloseSession | Batch | Query | ReadEvents | Transfer


class Request(_Message, tag=102):
    """Ignored unless the node is serving in `term`. Its `Status` says when to resend."""

    id: int
    term: int
    body: Body
    with_events: bool = False


class Response(_Message, tag=103):
    id: int
    answer: Answer


class Status(_Message, tag=104):
    role: str
    term: int
    serving: bool
    commit_index: int
    applied_index: int
    state_hash: int
    pid: int = 0
    data_dir: str = ""


decode_hello = msgspec.msgpack.Decoder(Hello).decode
decode_request = msgspec.msgpack.Decoder(Request).decode
decode_from_peer = msgspec.msgpack.Decoder(Message).decode
decode_from_node = msgspec.msgpack.Decoder(Goodbye | Response | Status).decode
