"""What a large book costs: a snapshot, a restart, memory, and one command that cancels it all.

python bench/large_book.py 1000000
"""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing

from harness import resident_mib, throwaway_cluster

from quorumex.client.pipeline import Pipeline
from quorumex.ops.admin.backup import take_snapshot
from quorumex.ops.local.launcher import LocalCluster
from quorumex.v1.commands_pb2 import Command


def fill_book(pipeline: Pipeline, orders: int) -> None:
    pipeline.submit([Command(add_instrument={"symbol": "BIG"})])
    for first in range(0, orders, 1000):
        commands = [Command() for _ in range(min(1000, orders - first))]
        for number, command in enumerate(commands, first):
            order = command.submit_order
            order.account, order.symbol, order.client_order_id = "whale", "BIG", f"order-{number}"
            order.side, order.qty, order.price = 1, 100, str(1 + number % 5000)
        pipeline.wait_for_room()
        last = pipeline.submit(commands)
    assert not last.result()[-1].reason


def watch(cluster: LocalCluster, pipeline: Pipeline, work: Callable[[], object]) -> str:
    """Run `work` while one command at a time is sent, and memory is sampled."""
    before = cluster.statuses().values()
    worker = threading.Thread(target=work)
    start, stall_s, peak_mib = time.perf_counter(), 0.0, 0
    worker.start()
    while worker.is_alive():
        sent = time.perf_counter()
        pipeline.submit([Command(set_account={"account": "probe"})]).result()
        stall_s = max(stall_s, time.perf_counter() - sent)
        peak_mib = max(peak_mib, *(resident_mib(status.pid) for status in before if status))
    elections = max(s.term for s in cluster.statuses().values() if s) - max(
        s.term for s in before if s
    )
    return (
        f"{time.perf_counter() - start:.1f} s; longest acknowledgement {stall_s * 1000:.0f} ms; "
        f"{elections} elections; at most {peak_mib} MiB in a node"
    )


def main(orders: int) -> None:
    with (
        throwaway_cluster() as (cluster, gateways),
        closing(Pipeline(gateways, with_events=False)) as pipeline,
    ):
        fill_book(pipeline, orders)
        take_snapshot(gateways)
        print("at rest    ", watch(cluster, pipeline, lambda: time.sleep(2)))
        for _ in range(3):
            print("snapshot   ", watch(cluster, pipeline, lambda: take_snapshot(gateways)))

        for name, nodes in (
            ("one node", [(cluster.leader() or 0) % 3 + 1]),
            ("all three", [1, 2, 3]),
        ):
            index = max(status.commit_index for status in cluster.statuses().values() if status)
            start = time.perf_counter()
            cluster.kill(*(cluster.nodes[node] for node in nodes))
            for node in nodes:
                cluster.start(cluster.nodes[node])
            while not all(s and s.applied_index >= index for s in cluster.statuses().values()):
                time.sleep(0.05)
            pipeline.submit([]).result()
            print(f"restart of {name}: {time.perf_counter() - start:.1f} s")

        cancel = [Command(mass_cancel={"account": "whale"})]
        print("mass cancel", watch(cluster, pipeline, lambda: pipeline.submit(cancel).result()))


if __name__ == "__main__":
    main(int(sys.argv[1]))
