"""The Python SDK. What this module exports is public; its submodules are internal.

    from decimal import Decimal
    from quorumex.client import Client, NewOrder, Side

    with Client("127.0.0.1:7400") as client:
        result = client.execute(NewOrder("alice", "ACME", Side.BUY, 100, Decimal("10.25")))

A command is applied exactly once and in the order sent, through any failover. docs/sdk.md has more.
"""

from quorumex.client.async_client import AsyncClient
from quorumex.client.client import Client
from quorumex.client.commands import (
    AddInstrument,
    Amend,
    Cancel,
    Command,
    MassCancel,
    NewOrder,
    Reduce,
    Replace,
    SetAccount,
    SetLimits,
    SetMarketState,
)
from quorumex.client.enums import MarketState, OrderStatus, OrderType, SelfTrade, Side, TimeInForce
from quorumex.client.errors import (
    NotAppliedError,
    OutcomeUnknownError,
    QuorumexError,
    RefusedError,
    UnavailableError,
)
from quorumex.client.results import Book, Cancellation, Instrument, Level, Order, Result, Trade

__all__ = [
    "AddInstrument",
    "Amend",
    "AsyncClient",
    "Book",
    "Cancel",
    "Cancellation",
    "Client",
    "Command",
    "Instrument",
    "Level",
    "MarketState",
    "MassCancel",
    "NewOrder",
    "NotAppliedError",
    "Order",
    "OrderStatus",
    "OrderType",
    "OutcomeUnknownError",
    "QuorumexError",
    "Reduce",
    "RefusedError",
    "Replace",
    "Result",
    "SelfTrade",
    "SetAccount",
    "SetLimits",
    "SetMarketState",
    "Side",
    "TimeInForce",
    "Trade",
    "UnavailableError",
]
