"""What a command and a connection cost each process: python bench/costs.py

The commands are those of `quorumex bench`, from a trader's token, with their events.
"""

import asyncio
import resource
import time
from contextlib import closing
from dataclasses import replace

import grpc
from harness import cpu_s, resident_mib, throwaway_cluster

from quorumex.chaos.load.traders import Traders
from quorumex.client.gateways import Gateways
from quorumex.client.pipeline import Pipeline
from quorumex.ops.security import keys
from quorumex.v1.exchange_pb2 import FollowOrdersRequest
from quorumex.v1.exchange_pb2_grpc import ExchangeServiceStub

SECONDS = 6
CONNECTIONS = 2000


def commands(cluster, access, traders, batch, clients):
    """Print the CPU time of a command in the gateway, the leader and a follower."""
    pids = [cluster.gateway.pid, cluster.nodes[cluster.leader()].pid]
    pids += {node.pid for node in cluster.nodes.values()} - set(pids)
    with closing(Gateways(access, 60)) as gateways:
        pipelines = [Pipeline(gateways, with_events=True) for _ in range(clients)]
        count, before, end = 0, list(map(cpu_s, pids)), time.monotonic() + SECONDS
        while time.monotonic() < end:
            requests = (traders.next_commands(batch) for _ in pipelines)
            answers = [p.submit_encoded(r, batch) for p, r in zip(pipelines, requests, strict=True)]
            count += sum(len(answer.result()) for answer in answers)
        costs = [
            (cpu_s(pid) - start) / count * 1e6 for pid, start in zip(pids, before, strict=True)
        ]
        for pipeline in pipelines:
            pipeline.close()
    print(f"batches of {batch}, {clients} streams: {count // SECONDS}/s; CPU a command: ", end="")
    print(f"gateway {costs[0]:.1f} us, leader {costs[1]:.1f} us, follower {costs[2]:.1f} us")


async def connections(cluster):
    """Print the gateway's memory and CPU time for each connection with a private stream."""

    async def follow(account):
        token = keys.issue(cluster.file.keys_dir, account, ["trader"], lifetime_s=600)
        channel = grpc.aio.insecure_channel(
            cluster.address, [("grpc.use_local_subchannel_pool", 1)]
        )
        call = ExchangeServiceStub(channel).FollowOrders(
            FollowOrdersRequest(account=account), metadata=[("authorization", f"Bearer {token}")]
        )
        await call.read()
        return channel, call

    pid = cluster.gateway.pid
    memory, start_s = resident_mib(pid), cpu_s(pid)
    held = [await follow(f"user-{number}") for number in range(CONNECTIONS)]
    memory, open_s = resident_mib(pid) - memory, cpu_s(pid)
    await asyncio.sleep(20)
    idle_us = (cpu_s(pid) - open_s) / 20 / CONNECTIONS * 1e6
    print(f"a connection with a private stream: {memory * 1024 // CONNECTIONS} KiB, ", end="")
    print(
        f"{(open_s - start_s) / CONNECTIONS * 1e3:.1f} ms to open, {idle_us:.0f} us a second idle"
    )
    await asyncio.gather(*(channel.close() for channel, _ in held))


def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with throwaway_cluster() as (cluster, operator):
        traders = Traders(1, "cost", symbols=50, accounts=1000)
        with closing(Pipeline(operator, with_events=False)) as pipeline:
            pipeline.submit(traders.opening_commands()).result()
        asyncio.run(connections(cluster))
        claims = {"lifetime_s": 600, "accounts": ["*"], "tier": "unlimited"}
        token = keys.issue(cluster.file.keys_dir, "bot", ["trader"], **claims)
        for batch, clients in ((1, 64), (10, 64), (1000, 4)):
            commands(cluster, replace(cluster.access, token=token), traders, batch, clients)


if __name__ == "__main__":
    main()
