"""The API through stock gRPC stubs, as a client with no SDK sees it."""

from contextlib import contextmanager
from dataclasses import replace
from queue import Queue

import grpc
import pytest
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_status import rpc_status

from quorumex.client.access import AuthenticatedChannel
from quorumex.v1 import commands_pb2, exchange_pb2, types_pb2
from quorumex.v1.admin_pb2_grpc import AdminServiceStub
from quorumex.v1.exchange_pb2_grpc import ExchangeServiceStub
from quorumex.v1.market_data_pb2_grpc import MarketDataServiceStub


class Raw:
    """The generated stubs of three services, on a channel that adds a token to each call."""

    def __init__(self, channel, access):
        self.channel = channel
        channel = self.signing = AuthenticatedChannel(channel, access)
        self.market_data = MarketDataServiceStub(channel)
        self.exchange = ExchangeServiceStub(channel)
        self.admin = AdminServiceStub(channel)

    def list(self, symbol):
        self.admin.AddInstrument(commands_pb2.AddInstrumentRequest(symbol=symbol))

    def open_session(self, shard=0):
        return self.exchange.OpenSession(exchange_pb2.OpenSessionRequest(shard=shard)).session

    @contextmanager
    def idle_requests(self):
        """Yield a request iterator that stays open, and gives what is put on `self.requests`."""
        self.requests = Queue()
        try:
            yield iter(self.requests.get, None)
        finally:
            self.requests.put(None)

    def trade(self, *requests, **options):
        """Send the requests on a new Trade stream, and return all its responses."""
        return list(self.exchange.Trade(iter(requests), **options))


@contextmanager
def connect(cluster, token=None, *, address=None, tenant="", options=()):
    """Yield stubs that are connected to the cluster, by default with an operator's token."""
    access = replace(cluster.access, tenant=tenant)
    access = access if token is None else replace(access, token=token)
    with access.connect(address or cluster.address, options) as channel:
        yield Raw(channel, access)


def buy(symbol, order_id, **fields):
    defaults = {"account": "ann", "side": types_pb2.SIDE_BUY, "qty": 10, "price": "10"}
    return commands_pb2.SubmitOrderRequest(
        symbol=symbol, client_order_id=order_id, **defaults | fields
    )


def batch(session, number, *commands, **fields):
    """Return the TradeRequest for a session's batch, wrapping each request in a `Command`."""
    kinds = {
        field.message_type.name: field.name for field in commands_pb2.Command.DESCRIPTOR.fields
    }
    wrapped = [commands_pb2.Command(**{kinds[type(body).__name__]: body}) for body in commands]
    fields.setdefault("first_attempt", True)
    return exchange_pb2.TradeRequest(session=session, batch=number, commands=wrapped, **fields)


def failure(call, *arguments, **options):
    """Make a call that must fail, and return its status code, reason and outcome."""
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    info = ErrorInfo()
    assert rpc_status.from_call(caught.value).details[0].Unpack(info)
    trailers = dict(caught.value.trailing_metadata())
    assert trailers.get("quorumex-outcome") == info.metadata.get("outcome")
    return caught.value.code().name, info.reason, info.metadata.get("outcome")
