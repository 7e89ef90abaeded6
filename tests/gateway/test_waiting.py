"""Many futures share one timer, and each still fails at its own deadline."""

import asyncio

from quorumex.gateway.shards.waiting import Deadlines


def test_futures_time_out_in_the_order_of_their_deadlines_unless_forgotten_or_done():
    async def run():
        loop, deadlines, failed = asyncio.get_running_loop(), Deadlines(), []
        after_s = {"far": 3600, "second": 0.02, "first": 0, "forgotten": 0, "answered": 0}
        futures = {name: loop.create_future() for name in after_s}
        for name, future in futures.items():
            deadlines.watch(future, loop.time() + after_s[name])
        deadlines.forget(futures["forgotten"])
        futures["answered"].set_result(None)
        futures["second"].add_done_callback(lambda _: failed.append(futures["first"].done()))
        await asyncio.wait([futures["first"], futures["second"]])
        assert failed == [True]
        return {name: type(future.exception()) for name, future in futures.items() if future.done()}

    assert asyncio.run(run()) == {
        "second": TimeoutError,
        "first": TimeoutError,
        "answered": type(None),
    }
