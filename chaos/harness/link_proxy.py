"""A TCP proxy in front of every node, which cuts or delays the links between nodes.

A node sends to a peer only on a connection that it has dialled itself, and names itself in the
first frame. So each direction can fail alone. A cut holds bytes back, as TCP would, and closes
nothing: the nodes must find out from the silence.
"""

import asyncio
from contextlib import closing, suppress
from functools import partial

from quorumex.chaos.harness.fault_flags import CUT, DELAY, FaultFlags
from quorumex.cluster.errors import PeerError
from quorumex.cluster.net.connection import take_frame
from quorumex.cluster.protocol.messages import CLIENT, Hello, decode_hello
from quorumex.cluster.settings import Address

_READ_BYTES = 1 << 16
_HELD_READS = 256
_POLL_S = 0.005


async def run_proxy(
    fault_flags: FaultFlags, routes: dict[Address, Address], stop: asyncio.Event
) -> None:
    """Forward connections until `stop` is set.

    `routes` maps each address to listen on to that of the node behind it.
    """
    servers = [
        await asyncio.start_server(
            partial(_serve_connection, fault_flags, behind), front.host, front.port
        )
        for front, behind in routes.items()
    ]
    await stop.wait()
    for server in servers:
        server.close()


async def _serve_connection(
    fault_flags: FaultFlags,
    behind: Address,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    """Read who is calling from the first frame, and then forward both directions."""
    with closing(writer), suppress(OSError, PeerError, asyncio.CancelledError):
        start, hello = b"", None
        while not isinstance(hello, Hello):
            if not (more := await reader.read(_READ_BYTES)):
                return
            start += more
            hello = take_frame(bytearray(start), decode_hello, _READ_BYTES)
        node_reader, node_writer = await asyncio.open_connection(behind.host, behind.port)
        link = None if hello.sender == CLIENT else (hello.sender, hello.receiver)
        directions = [
            asyncio.create_task(_forward(fault_flags, link, start, reader, node_writer)),
            asyncio.create_task(_forward(fault_flags, None, b"", node_reader, writer)),
        ]
        with closing(node_writer):
            await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
            for direction in directions:
                direction.cancel()


async def _forward(
    fault_flags: FaultFlags,
    link: tuple[int, int] | None,
    start: bytes,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    """Copy bytes one way until either end closes, holding them while `link` is cut or delayed."""
    clock = asyncio.get_running_loop().time
    held: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(_HELD_READS)

    async def receive() -> None:
        with suppress(OSError):
            data = start or await reader.read(_READ_BYTES)
            while data:
                await held.put((clock(), data))
                data = await reader.read(_READ_BYTES)
        await held.put((clock(), b""))

    def must_wait(since: float) -> bool:
        if link is None:
            return False
        return (
            bool(fault_flags.get(CUT, *link))
            or clock() < since + fault_flags.get(DELAY, *link) / 1000
        )

    receiving = asyncio.create_task(receive())
    try:
        with suppress(OSError, RuntimeError):  # The latter is uvloop's, for a closed socket.
            while (next_up := await held.get())[1]:
                while must_wait(next_up[0]):
                    await asyncio.sleep(_POLL_S)
                writer.write(next_up[1])
                await writer.drain()
    finally:
        receiving.cancel()
