"""One feed process, many subscribers: python bench/feed.py [COUNT [websocket|grpc [RATE]]]

Each takes 5 of 200 symbols. Commands come at about RATE a second. At 5,000, nearly every symbol
changes in every frame.
"""

import asyncio
import itertools
import multiprocessing
import resource
import sys
import time
from bisect import bisect_left
from contextlib import closing
from random import Random

import uvloop
from harness import cpu_s, resident_mib, throwaway_cluster
from subscribers import Grpc, WebSocket, ages_ms

from quorumex.chaos.load.runner import Load
from quorumex.chaos.load.traders import Traders
from quorumex.client.gateways import Gateway
from quorumex.ops.local.child import Child
from quorumex.ops.local.launcher import is_serving
from quorumex.ops.local.layout import free_base_port
from quorumex.ops.security import keys

PHASE_S = 15
STALLED = 200
TRADERS = Traders(1, "feed", symbols=200, accounts=1000)


def subscribe(kind, port, tokens, pipe):
    """Run the subscribers, in a process of their own, as the requests on the pipe direct.

    ("read", n) and ("stall", n) replace them with n that read, or that never do. ("ages",) returns
    the ages of the updates since it was last asked, and the number of subscribers that were
    dropped.
    """

    async def connect(count, *, reads=True):
        group = [
            kind(next(tokens), random.sample(TRADERS.symbols, 5), reads=reads) for _ in range(count)
        ]
        await asyncio.gather(*(each.connect(port) for each in group))
        return group

    async def run():
        group = []
        while request := await asyncio.to_thread(pipe.recv):
            if request[0] == "ages":
                pipe.send((dict(ages_ms), sum(each.is_lost for each in group)))
                ages_ms.clear()
                continue
            for each in group:
                each.close()
            group = await connect(request[1], reads=request[0] == "read")
            pipe.send(None)

    random, tokens = Random(1), itertools.cycle(tokens)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    uvloop.run(run())


def main(count=2000, transport="websocket", rate=5000):
    with throwaway_cluster() as (cluster, gateways):
        port, folder = free_base_port(), cluster.file.keys_dir
        listen = "--listen", f"127.0.0.1:{port}", "--web-listen", f"127.0.0.1:{port + 1}"
        arguments = ["gateway", "--feed-only", "--config", str(cluster.file.path), *listen]
        feed = Child("feed", arguments, cluster.root / "logs/feed.log")
        feed.start()
        tokens = [
            keys.issue(folder, f"user-{n}", ["viewer"], lifetime_s=3600) for n in range(count)
        ]
        context, (ours, theirs) = multiprocessing.get_context("spawn"), multiprocessing.Pipe()
        where = (Grpc, port) if transport == "grpc" else (WebSocket, port + 1)
        subscriber_process = context.Process(
            target=subscribe, args=(*where, tokens, theirs), daemon=True
        )
        subscriber_process.start()
        with closing((probe := Gateway(listen[1], cluster.access)).channel):
            while not is_serving(probe):
                time.sleep(0.1)

        def ask(*request):
            ours.send(request)
            return ours.recv()

        def measure(name):
            time.sleep(2)
            ask("ages")
            load.latency_us.reset()
            commands, busy_s = load.acknowledged, cpu_s(feed.pid)
            time.sleep(PHASE_S)
            (ages, lost), busy_s = ask("ages"), cpu_s(feed.pid) - busy_s
            p50, p99 = (load.latency_us.get_value_at_percentile(p) / 1000 for p in (50, 99))
            rate = (load.acknowledged - commands) // PHASE_S
            print(f"{name}: {rate} commands/s, p50 {p50:.1f} ms, p99 {p99:.1f} ms; ", end="")
            print(
                f"feed {resident_mib(feed.pid)} MiB, {busy_s / PHASE_S:.0%} of a core, {lost} lost"
            )
            if ages:
                totals = list(itertools.accumulate(ages[age] for age in sorted(ages)))
                at = [sorted(ages)[bisect_left(totals, totals[-1] * p)] for p in (0.5, 0.99, 1)]
                print(f"  {totals[-1] // PHASE_S} updates/s; staleness p50, p99, worst: {at} ms")

        try:
            with Load(gateways, TRADERS, batch=50, in_flight=4, rate=rate) as load:
                term = max(status.term for status in cluster.statuses().values())
                measure("no subscribers")
                ask("stall", STALLED)
                for _ in range(3):
                    measure(f"{STALLED} that never read")
                for name in ("connected", "reconnected"):
                    start = time.monotonic()
                    ask("read", count)
                    print(f"{count} {name} at once in {time.monotonic() - start:.1f} s")
                    measure(f"{count} subscribers")
                print("elections:", max(s.term for s in cluster.statuses().values()) - term)
        finally:
            subscriber_process.kill()
            feed.ask_to_stop()
            feed.wait()


if __name__ == "__main__":
    main(*(int(word) if word.isdigit() else word for word in sys.argv[1:]))
