"""Two single commands that take seconds: a trade that fires 100,000 stops, and the close of a
market with 1,000,000 orders. Neither may cause an election.

python bench/long_steps.py
"""

from collections.abc import Iterable
from contextlib import closing
from itertools import islice

from harness import throwaway_cluster
from large_book import watch

from quorumex.client.pipeline import Pipeline
from quorumex.v1.commands_pb2 import Command

STOPS = 100_000
ORDERS = 1_000_000


def order(name: str, side: int, qty: int, **fields: object) -> Command:
    names = {"account": f"side-{side}", "symbol": "X", "client_order_id": name}
    return Command(submit_order=names | {"side": side, "qty": qty} | fields)


def session(state: str) -> Command:
    return Command(set_market_state={"symbol": "X", "state": f"MARKET_STATE_{state}"})


def send(pipeline: Pipeline, commands: Iterable[Command]) -> int:
    """Send the commands in batches, and return how many events the last one caused."""
    commands = iter(commands)
    while batch := list(islice(commands, 1000)):
        pipeline.wait_for_room()
        last = pipeline.submit(batch)
    return last.result()[-1].event_count


def main() -> None:
    with (
        throwaway_cluster() as (cluster, gateways),
        closing(Pipeline(gateways, with_events=False)) as pipeline,
    ):

        def measure(name: str, command: Command) -> None:
            counts: list[int] = []
            cost = watch(cluster, pipeline, lambda: counts.append(send(pipeline, [command])))
            print(f"{name}: {counts[0]} events; {cost}")

        stop = {"type": "ORDER_TYPE_STOP", "instructions": {"stop_price": "10"}}
        send(pipeline, [Command(add_instrument={"symbol": "X"})])
        send(pipeline, [order("bid", 1, STOPS + 1, price="10")])
        send(pipeline, (order(f"stop-{n}", 2, 1, **stop) for n in range(STOPS)))
        measure("stops", order("print", 2, 1, price="10"))

        # Half of these trade in the closing auction, and the rest expire.
        send(pipeline, [session("AUCTION")])
        send(
            pipeline, (order(str(n), 1 + n % 2, 1, price=str(1 + n % 4999)) for n in range(ORDERS))
        )
        measure("close", session("CLOSED"))


if __name__ == "__main__":
    main()
