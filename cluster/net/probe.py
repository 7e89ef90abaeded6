"""Asks each node of a shard how it is. It needs neither a leader nor a gateway."""

import asyncio
from contextlib import closing

from quorumex.cluster.net.link import dial
from quorumex.cluster.protocol import CLIENT, Response, Status
from quorumex.cluster.settings import ShardSettings

_TIMEOUT_S = 1.0


async def probe(settings: ShardSettings) -> dict[int, Status | None]:
    """Each node's status by its id. None for one that does not answer, or is another node."""
    statuses = await asyncio.gather(*(_ask(settings, node) for node in settings.addresses))
    return dict(zip(settings.addresses, statuses, strict=True))


async def _ask(settings: ShardSettings, node: int) -> Status | None:
    messages: asyncio.Queue[Response | Status] = asyncio.Queue()
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            with closing(await dial(settings, CLIENT, node, messages.put_nowait)):
                first = await messages.get()
    except OSError:
        return None
    return first if isinstance(first, Status) else None
