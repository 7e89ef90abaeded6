"""The SDK's order of commands and its results, when gateways, tokens and reads fail."""

import json
from contextlib import closing, suppress
from dataclasses import replace
from decimal import Decimal

import grpc
import pytest

from quorumex.cli.orderfile.send import Sender
from quorumex.cli.orderfile.steps import Commands
from quorumex.cli.single_command import show_result
from quorumex.client import (
    AddInstrument,
    Cancel,
    MassCancel,
    NewOrder,
    NotAppliedError,
    OutcomeUnknownError,
    QuorumexError,
    SetAccount,
    SetQuote,
    Side,
)
from quorumex.client.encoding import to_api
from quorumex.client.gateways import Gateways
from quorumex.client.pipeline import Pipeline
from quorumex.client.results import result_from
from quorumex.v1.commands_pb2 import Command, Result
from quorumex.v1.exchange_pb2 import TradeRequest
from support.clusters import client_of, token_for
from support.processes import wait_for
from support.raw import buy, connect

TEN = Decimal(10)


class Broken(grpc.RpcError):
    """A call that has failed with this status and these trailers."""

    def __init__(self, code=grpc.StatusCode.UNAVAILABLE, trailers=()):
        self.code, self.trailing_metadata = lambda: code, lambda: trailers
        self.details = lambda: "it broke"


def events_gone(*_, **__):
    raise Broken(grpc.StatusCode.OUT_OF_RANGE, [("quorumex-reason", "EVENTS_GONE")])


class DelayedOrder:
    """A pipeline whose order is held by a gateway that fails, and reaches the shard later."""

    def __init__(self, cluster, symbol):
        self.cluster, self.symbol = cluster, symbol
        self.token = self.first_token = token_for(cluster, "ann")
        self.gateways = Gateways(replace(cluster.access, token=self._get_token), 30)
        self.pipeline = Pipeline(self.gateways, with_events=False)

    def send(self, next_token, error):
        """Send the order, end its stream with `error`, and have the token become `next_token`."""
        gateway = self.gateways.current
        trade = gateway.trade

        def intercept(requests):
            self.request, self.token = TradeRequest.FromString(next(requests)), next_token
            yield from ()

        def failing(requests, **options):
            gateway.trade = trade
            return _FailingCall(trade(intercept(requests), **options), error)

        gateway.trade = failing
        with pytest.raises(OutcomeUnknownError):
            self.pipeline.submit([Command(submit_order=buy(self.symbol, "1"))]).result()

    def cancel(self):
        return self.pipeline.submit([to_api(Cancel("ann", self.symbol, "1"))]).result()[0]

    def arrives(self):
        """Deliver the held order, and return whether it is then open."""
        with connect(self.cluster, self.first_token) as raw, suppress(grpc.RpcError):
            raw.trade(self.request)
        with client_of(self.cluster) as operator:
            return bool(operator.open_orders("ann", self.symbol))

    def _get_token(self):
        if isinstance(self.token, Exception):
            raise self.token
        return self.token


class _FailingCall:
    def __init__(self, call, error):
        self.initial_metadata, self.cancel = call.initial_metadata, call.cancel
        self._call, self._error = call, error

    def __iter__(self):
        yield from self._call
        raise self._error


@pytest.fixture
def operator(shared_cluster, symbol):
    with client_of(shared_cluster) as client:
        client.execute(AddInstrument(symbol))
        yield client


@pytest.fixture
def delayed(shared_cluster, operator, symbol):
    delayed = DelayedOrder(shared_cluster, symbol)
    with closing(delayed.gateways), closing(delayed.pipeline):
        yield delayed


@pytest.mark.parametrize("cause", ["raises", "unsendable", "refused", "role", "request", "order"])
def test_an_order_never_follows_its_cancel(shared_cluster, delayed, cause):
    def refusal(reason):
        return Broken(grpc.StatusCode.FAILED_PRECONDITION, [("quorumex-reason", reason)])

    token, error = {
        "raises": (OSError("the issuer is down"), Broken()),
        "unsendable": ("é", Broken()),
        "refused": ("a.b.c", Broken()),
        "role": (token_for(shared_cluster, "ann", "viewer"), Broken()),
        "request": (delayed.token, refusal("BAD_REQUEST")),
        "order": (delayed.token, refusal("OUT_OF_ORDER")),
    }[cause]
    delayed.send(token, error)
    delayed.token = delayed.first_token
    assert delayed.cancel().reason == "unknown_order"
    assert not delayed.arrives()


def test_a_new_subject_closes_the_old_session(shared_cluster, delayed):
    delayed.send(token_for(shared_cluster, "deputy", accounts=["ann"]), Broken())
    assert delayed.cancel().reason == "unknown_order"
    assert not delayed.arrives()


def test_a_session_that_cannot_be_closed_stops_sending(shared_cluster, delayed):
    def refuse(*_, **__):
        raise Broken(grpc.StatusCode.UNAUTHENTICATED, [("quorumex-reason", "TOKEN_EXPIRED")])

    exchange = delayed.gateways.current.exchange
    close, exchange.CloseSession = exchange.CloseSession, refuse
    delayed.send(token_for(shared_cluster, "deputy", accounts=["ann"]), Broken())
    with pytest.raises(NotAppliedError, match="another subject"):
        delayed.cancel()
    exchange.CloseSession, delayed.token = close, delayed.first_token
    assert delayed.cancel().reason == "unknown_order"
    assert not delayed.arrives()


def test_closing_needs_no_new_token(delayed):
    delayed.send(OSError("the issuer is down"), Broken())
    delayed.pipeline.close()
    assert not delayed.arrives()


def test_a_delayed_enable_does_not_undo_a_later_disable_on_one_shard(
    shared_cluster, operator, symbol
):
    def hold(request, **_):
        held.append(request)
        raise Broken(grpc.StatusCode.INTERNAL, [("quorumex-reason", "INTERNAL")])

    wait_for(lambda: list(operator._gateways.symbol_map().rules) == [2], "the newest rules")
    held = []
    with client_of(shared_cluster) as client:
        changes = [SetAccount(symbol, enabled=each) for each in (False, True, False, True, False)]
        assert not any(result.rejected for result in client.execute_many(changes))
        admin = client._gateways.current.admin
        deliver, admin.SetAccount = admin.SetAccount, hold
        client._gateways.timeout_s = 3  # It retries the held call for this long.
        with pytest.raises(OutcomeUnknownError):
            client.execute(SetAccount(symbol, enabled=True))
        assert not operator.execute(SetAccount(symbol, enabled=False)).rejected
        assert deliver(held[0]).result.reason == "superseded"
    assert not operator.account(symbol).enabled


def test_events_that_cannot_be_fetched_are_not_empty(operator, symbol):
    for number in range(9000):
        operator.send(NewOrder("whale", symbol, Side.BUY, 1, TEN, id=f"{number:064}"))
    operator._gateways.current.admin.FollowEvents = events_gone
    result = operator.execute(MassCancel("whale"))
    assert (result.rejected, operator.open_orders("whale")) == (False, [])
    for use in (len, list, bool, lambda events: events == (), lambda events: events[0]):
        for events in (result.trades, result.cancelled):
            with pytest.raises(QuorumexError, match="was applied"):
                use(events)
    assert result.events_omitted
    assert "omitted" in repr(result)


def test_send_says_that_lines_without_their_events_were_applied(shared_cluster, operator, symbol):
    for number in range(9000):
        last = operator.send(NewOrder("seal", symbol, Side.BUY, 1, TEN, id=f"{number:064}"))
    last.result()
    operator._gateways.current.admin.FollowEvents = events_gone
    request = TradeRequest(commands=[to_api(MassCancel("seal"))]).SerializeToString()
    sender, progress = Sender(operator._gateways, printer=None), []
    with pytest.raises(Exception, match="lines 1 to 1 were applied"):
        sender.run([Commands([1], request)], progress.append)
    assert "may" not in progress[0]


@pytest.mark.parametrize("as_json", [False, True])
def test_a_verb_prints_a_result_whose_events_are_omitted(capsys, as_json):
    result = result_from(Result(order_id=7, filled_qty=9000, events_omitted=True))
    show_result(result, "filled", as_json=as_json)
    out, err = capsys.readouterr()
    assert "could not be fetched" in err
    assert json.loads(out)["events_omitted"] if as_json else out == "filled\n"


def test_a_unary_result_says_that_its_events_are_omitted(shared_cluster, operator, symbol):
    for number in range(9000):
        last = operator.send(NewOrder("orca", symbol, Side.SELL, 1, TEN, id=f"{number:064}"))
    last.result()
    with connect(shared_cluster) as raw:
        small, large = (
            raw.exchange.SubmitOrder(buy(symbol, str(qty), qty=qty)).result for qty in (1, 8999)
        )
    assert (bool(small.events), small.events_omitted) == (True, False)
    assert (bool(large.events), large.events_omitted) == (False, True)


def test_hidden_events_are_not_taken_for_omitted_ones(shared_cluster, operator, symbol):
    rejected = SetQuote("unlisted", TEN, TEN + 1)  # Only an operator may see its event.
    with client_of(shared_cluster, token_for(shared_cluster, "wire", "feed")) as feed:
        assert feed.execute(rejected).trades == ()

    with client_of(shared_cluster, token_for(shared_cluster, "ann", "trader", "feed")) as client:
        commands = [to_api(rejected), Command(submit_order=buy(symbol, "1"))]
        hidden, shown = client._router.submit(commands).result()
    assert (hidden.event_count, len(hidden.events), len(shown.events)) == (1, 0, 1)
