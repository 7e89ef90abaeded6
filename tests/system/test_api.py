"""The gRPC API of a healthy cluster."""

from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from quorumex.client import Cancel
from quorumex.v1 import admin_pb2 as admin
from quorumex.v1 import commands_pb2 as c
from quorumex.v1 import exchange_pb2 as api
from quorumex.v1 import types_pb2
from quorumex.v1.events_pb2 import Cursor
from support.clusters import client_of
from support.raw import batch, buy, connect, failure


@pytest.fixture
def raw(shared_cluster, symbol):
    with connect(shared_cluster) as raw:
        raw.list(symbol)
        yield raw


def test_health_and_reflection(raw):
    answer = health_pb2_grpc.HealthStub(raw.channel).Check(health_pb2.HealthCheckRequest())
    assert answer.status == health_pb2.HealthCheckResponse.SERVING
    services = set(ProtoReflectionDescriptorDatabase(raw.signing).get_services())
    assert {"quorumex.v1.ExchangeService", "quorumex.v1.AdminService"} < services


def test_every_command_as_a_unary_call(raw, symbol):
    names = {"account": symbol, "symbol": symbol, "client_order_id": "1"}
    exchange = raw.exchange
    results = [
        exchange.SubmitOrder(buy(symbol, "1", account=symbol)).result,
        exchange.AmendOrder(c.AmendOrderRequest(**names, qty=9)).result,
        exchange.ReduceOrder(c.ReduceOrderRequest(**names, qty=2, request_id="r")).result,
        exchange.ReduceOrder(c.ReduceOrderRequest(**names, qty=2, request_id="r")).result,
        exchange.ReplaceOrder(c.ReplaceOrderRequest(**names, price="11")).result,
        exchange.CancelOrder(c.CancelOrderRequest(**names)).result,
        exchange.SubmitOrder(buy(symbol, "2", account=symbol)).result,
        exchange.MassCancel(c.MassCancelRequest(account=symbol)).result,
        raw.admin.SetAccount(c.SetAccountRequest(account=symbol, enabled=False)).result,
        raw.admin.SetMarketState(c.SetMarketStateRequest(symbol=symbol, state=3)).result,
        raw.admin.SetLimits(c.SetLimitsRequest(max_accounts=5000)).result,
    ]
    assert [(r.events[0].WhichOneof("kind"), r.open_qty) for r in results] == [
        *[("accepted", 10), ("amended", 9), ("amended", 7), ("rejected", 0), ("amended", 7)],
        *[("cancelled", 0), ("accepted", 10), ("cancelled", 0), ("account_changed", 0)],
        *[("market_state_changed", 0), ("limits_changed", 0)],
    ]
    assert raw.admin.GetLimits(admin.GetLimitsRequest()).limits.max_accounts == 5000
    order = exchange.GetOrder(api.GetOrderRequest(**names)).order
    assert (order.status, order.price) == (types_pb2.ORDER_STATUS_CANCELLED, "11")


def test_concurrent_unary_calls_each_get_their_own_result(raw, symbol):
    def place(qty):
        return raw.exchange.SubmitOrder(buy(symbol, str(qty), qty=qty)).result.open_qty

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(place, range(1, 200))) == list(range(1, 200))


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"price": "ten"}, "bad_price"),
        ({"price": "1" * 1_000_000}, "bad_price"),
        ({"qty": -(2**63)}, "bad_qty"),
        ({"side": 0}, "missing_field"),
        ({"side": 77}, "bad_field"),
        ({"tif": -1}, "bad_field"),
        ({"account": "a" * 1_000_000}, "bad_field"),
        ({"account": "a\nb"}, "bad_field"),
        ({"tif": 3, "expire_at": {"seconds": 2**62}}, "bad_field"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_order_is_rejected_with_a_code_and_a_sentence(raw, symbol, fields, reason):
    result = raw.exchange.SubmitOrder(buy(symbol, "1", **fields)).result
    assert (result.reason, bool(result.message)) == (reason, True)
    assert not raw.exchange.GetBook(api.GetBookRequest(symbol=symbol)).bids


def test_a_batch_resent_on_another_stream_gets_its_first_results(raw, symbol):
    session = raw.open_session()
    reduce = c.ReduceOrderRequest(account="ann", symbol=symbol, client_order_id="1", qty=1)
    requests = [
        batch(session, 1, buy(symbol, "1"), with_events=True),
        batch(session, 2, reduce, reduce, with_events=True),
    ]
    requests[1].commands.insert(1, c.Command())  # A bad command holds up nothing.
    first = raw.trade(*requests)
    assert [result.reason for result in first[1].results] == ["", "bad_command", ""]
    assert raw.trade(*requests) == first
    assert raw.trade(batch(session, 3, reduce))[0].results[0].open_qty == 7


def test_a_stream_fails_with_its_cause_and_the_outcome(raw, symbol):
    session, order = raw.open_session(), buy(symbol, "1")
    invalid = "INVALID_ARGUMENT", "BAD_REQUEST", "not_applied"
    assert failure(raw.trade, batch("nonsense", 1, order)) == invalid
    assert failure(raw.trade, batch(session, 0, order)) == invalid
    assert failure(raw.trade, batch(session, 1, *[order] * 1001)) == invalid
    assert failure(raw.trade, batch(session, 2, order))[1:] == ("OUT_OF_ORDER", "not_applied")
    raw.trade(batch(session, 1), batch(session, 2, confirmed=1))
    assert failure(raw.trade, batch(session, 1, order))[1:] == ("REPLY_FORGOTTEN", "unknown")
    raw.exchange.CloseSession(api.CloseSessionRequest(session=session))
    assert failure(raw.trade, batch(session, 3, order))[1:] == ("UNKNOWN_SESSION", "not_applied")
    resent = batch(session, 2, first_attempt=False)
    assert failure(raw.trade, resent)[1:] == ("UNKNOWN_SESSION", "unknown")
    assert not raw.exchange.GetBook(api.GetBookRequest(symbol=symbol)).bids


def test_bytes_that_are_no_request_end_a_stream_after_the_answers_before_them(raw, symbol):
    trade = raw.signing.stream_stream("/quorumex.v1.ExchangeService/Trade")
    good = batch(raw.open_session(), 1, buy(symbol, "1")).SerializeToString()
    answers = trade(iter([good, good[:-1]]))
    assert api.TradeResponse.FromString(next(answers)).results[0].order_id
    assert failure(next, answers) == ("INVALID_ARGUMENT", "BAD_REQUEST", "unknown")


def test_an_oversized_message_is_refused_and_the_gateway_goes_on(raw, symbol):
    with pytest.raises(grpc.RpcError) as caught:
        raw.exchange.SubmitOrder(buy(symbol, "x" * 5_000_000))
    assert caught.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
    assert not raw.exchange.SubmitOrder(buy(symbol, "1")).result.reason


def test_reads_refuse_what_they_cannot_answer(raw, symbol):
    exchange = raw.exchange
    assert failure(exchange.GetBook, api.GetBookRequest(symbol="?"))[1] == "UNKNOWN_SYMBOL"
    missing = api.GetOrderRequest(account="ann", symbol=symbol, client_order_id="?")
    assert failure(exchange.GetOrder, missing) == ("NOT_FOUND", "UNKNOWN_ORDER", None)
    for call, request in [
        (exchange.GetBook, api.GetBookRequest(symbol=symbol, depth=100_001)),
        (exchange.ListOpenOrders, api.ListOpenOrdersRequest(page_token="?")),
        (exchange.ListOpenOrders, api.ListOpenOrdersRequest(page_size=1001)),
        (exchange.OpenSession, api.OpenSessionRequest(shard=1)),
        (raw.admin.TransferLeadership, admin.TransferLeadershipRequest(to_node=9)),
    ]:
        assert failure(call, request)[0] == "INVALID_ARGUMENT"


def test_events_can_be_followed_from_any_number_and_into_the_future(raw, symbol):
    orders = [buy(symbol, str(n)) for n in range(5)]
    [response] = raw.trade(batch(raw.open_session(), 1, *orders))
    start = Cursor(sequence=response.results[3].first_event)
    stream = raw.admin.FollowEvents(admin.FollowEventsRequest(start=start, limit=3))
    first = next(stream)
    assert first.next == raw.exchange.GetBook(api.GetBookRequest(symbol=symbol)).cursor
    raw.exchange.SubmitOrder(buy(symbol, "later"))
    events = [event for part in (first, *stream) for event in part.events]
    assert [event.accepted.client_order_id for event in events] == ["3", "4", "later"]

    other_epoch = admin.FollowEventsRequest(start=Cursor(epoch=2))
    assert failure(lambda: list(raw.admin.FollowEvents(other_epoch)))[1] == "WRONG_EPOCH"


@pytest.mark.slow
def test_a_subscriber_that_stops_reading_holds_up_nobody(shared_cluster, symbol):
    ids = [f"{number:064}" for number in range(60_000)]  # Far more than the buffers between hold.
    with connect(shared_cluster) as idle, client_of(shared_cluster) as client:
        first = idle.admin.AddInstrument(c.AddInstrumentRequest(symbol=symbol)).result.first_event
        stream = idle.admin.FollowEvents(admin.FollowEventsRequest(start={"sequence": first + 1}))
        answers = [client.send(Cancel("ann", symbol, order_id)) for order_id in ids]
        assert answers[-1].result().reason == "unknown_order"
        events = (event for response in stream for event in response.events)
        ours = (
            event.rejected.client_order_id for event in events if event.rejected.symbol == symbol
        )
        assert list(islice(ours, len(ids))) == ids
