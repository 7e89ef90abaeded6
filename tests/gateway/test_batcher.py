"""Unary calls that share a batch, on a venue in this process."""

import asyncio
from types import SimpleNamespace

from quorumex.cluster.protocol.replies import Applied, Opened
from quorumex.engine.price import ONE
from quorumex.gateway.codec import to_api
from quorumex.gateway.scheduler import Scheduler
from quorumex.gateway.shards.batcher import Batcher, OnBehalfOf
from quorumex.gateway.shards.waiting import Deadlines
from quorumex.v1.exchange_pb2 import TradeResponse
from quorumex.venue.schema import commands as c
from support.shards import OneShard


class TradingShard(OneShard):
    has_room = True
    rules = 2

    def __init__(self):
        super().__init__()
        self.deadlines = Deadlines()

    async def ask(self, body):
        return Opened((1, 1), 1000)

    def start(self, batch, with_events):
        first, known = self.next_event, len(self.log)
        self.apply(*c.decode_batch(batch.request).commands)
        chunks = tuple(self.log[known:])
        self.applied = Applied(self.venue.reply, 1, first, self.next_event - first, chunks)
        (answer := asyncio.Future()).set_result(self.applied)
        return SimpleNamespace(answer=answer)

    def respond(self, number, pending, applied, visibilities):
        return to_api.trade_response(self.id, number, applied, visibilities)[0]


def test_a_call_with_many_events_gets_those_that_it_may_see_and_holds_up_no_other():
    async def call(batcher, account, command):
        sender = OnBehalfOf(visibility=to_api.Visibility("", frozenset([account])))
        [result] = await batcher.execute([command], sender, asyncio.get_running_loop().time() + 90)
        answered.append(account)
        return result, sender.visibility

    async def run():
        async with TradingShard() as shard:
            bids = (c.NewOrder("ab"[n % 2], "X", str(n), 1, 1, ONE) for n in range(2500))
            shard.apply(c.AddInstrument("X"), c.AddInstrument("Y"), *bids)
            shard.spawn((batcher := Batcher(shard, Scheduler())).run())
            answers = await asyncio.gather(
                call(batcher, "early", c.NewOrder("early", "Y", "1", 1, 1, ONE)),
                call(batcher, "a", c.SetMarketState("X", c.MARKET_CLOSED)),
                call(batcher, "late", c.NewOrder("late", "Y", "1", 2, 1, ONE)),
            )
        results, visibilities = map(list, zip(*answers, strict=True))
        whole, _ = to_api.trade_response(0, 0, shard.applied, visibilities)
        assert results == list(TradeResponse.FromString(whole).results)
        assert [len(result.events) for result in results] == [1, 1251, 2]

    answered = []
    asyncio.run(run())
    assert answered == ["early", "late", "a"]
