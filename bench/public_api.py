"""The orders a second that the SDK and unary calls get: python bench/public_api.py

Both use a trader's token with no rate limit, and get each result with its events. Every second
order trades with the one before it.
"""

import asyncio
import itertools
import time
from collections import deque
from decimal import Decimal

import grpc
import uvloop
from harness import throwaway_cluster

from quorumex.client import AddInstrument, Client, NewOrder, Side
from quorumex.ops.security import keys
from quorumex.v1.commands_pb2 import SubmitOrderRequest
from quorumex.v1.exchange_pb2_grpc import ExchangeServiceStub
from quorumex.v1.types_pb2 import SIDE_BUY, SIDE_SELL

SECONDS = 10
SDK_IN_FLIGHT, UNARY_IN_FLIGHT = 2000, 256


def sdk_rate(address, token):
    """Return the orders a second that `Client.send` has acknowledged."""
    sides = itertools.cycle((("ann", Side.BUY), ("bob", Side.SELL)))
    count, start, futures = 0, time.monotonic(), deque()
    with Client(address, token=token) as client:
        while time.monotonic() < start + SECONDS:
            account, side = next(sides)
            futures.append(client.send(NewOrder(account, "ACME", side, 1, Decimal(100))))
            if len(futures) >= SDK_IN_FLIGHT:
                count += not futures.popleft().result().rejected
        count += sum(not future.result().rejected for future in futures)
        return count / (time.monotonic() - start)


async def unary_rate(address, token):
    """Return the orders a second that `SubmitOrder` has acknowledged, through grpcio."""
    sides, ids = itertools.cycle((("ann", SIDE_BUY), ("bob", SIDE_SELL))), itertools.count()
    start, metadata = time.monotonic(), [("authorization", f"Bearer {token}")]

    async def keep_calling(stub):
        count = 0
        while time.monotonic() < start + SECONDS:
            account, side = next(sides)
            names = {"account": account, "symbol": "ACME", "client_order_id": str(next(ids))}
            order = SubmitOrderRequest(**names, side=side, qty=1, price="100")
            count += not (await stub.SubmitOrder(order, metadata=metadata)).result.reason
        return count

    async with grpc.aio.insecure_channel(address) as channel:
        stub = ExchangeServiceStub(channel)
        counts = await asyncio.gather(*(keep_calling(stub) for _ in range(UNARY_IN_FLIGHT)))
    return sum(counts) / (time.monotonic() - start)


def main():
    with throwaway_cluster() as (cluster, _):
        with Client(cluster.address, token=cluster.access.token) as operator:
            operator.execute(AddInstrument("ACME"))
        claims = {"lifetime_s": 600, "accounts": ["*"], "tier": "unlimited"}
        token = keys.issue(cluster.file.keys_dir, "bot", ["trader"], **claims)
        print(f"Client.send: {sdk_rate(cluster.address, token):,.0f} a second")
        print(f"SubmitOrder: {uvloop.run(unary_rate(cluster.address, token)):,.0f} a second")


if __name__ == "__main__":
    main()
