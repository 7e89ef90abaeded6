"""Reads of the ledger: positions, executions and the leaderboard."""

from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import msgspec

from quorumex.client import open_orders
from quorumex.client.enums import WORDS, Liquidity, Side
from quorumex.client.gateways import Gateways
from quorumex.client.results import Order, decimal_or_none, order_from
from quorumex.v1 import posttrade_pb2 as api

_PAGE = 1000

Period = tuple[datetime | None, datetime | None]  # A start, and an end that is left out.


class Position(msgspec.Struct, frozen=True):
    """What an account holds of one symbol, and its profit there.

    - `qty`: negative for a short position.
    - `average_cost`: None if `qty` is 0.
    - `mark`: by default the price of the last trade between two different accounts, if any.
    - `profit`: `realised` plus `unrealised` (at the mark), less `fees`.
    """

    symbol: str
    qty: int
    average_cost: Decimal | None
    mark: Decimal | None
    realised: Decimal
    unrealised: Decimal
    fees: Decimal
    profit: Decimal


class Execution(msgspec.Struct, frozen=True):
    """An account's side of a trade. A trade with oneself gives two.

    `id` is its order's client order id, and `order_id` the one that the exchange assigned.
    `fee` is negative for a rebate. `liquidity` is None only if the ledger cannot know it.
    """

    trade_id: str
    time: datetime
    symbol: str
    side: Side
    qty: int
    price: Decimal
    fee: Decimal
    id: str
    order_id: int
    liquidity: Liquidity | None = None


class Standing(msgspec.Struct, frozen=True):
    """An account's place on the leaderboard.

    `rank` starts at 1. `profit` is that of its trades in this round, at the marks, less fees.
    """

    rank: int
    account: str
    profit: Decimal


class Portfolio(msgspec.Struct, frozen=True):
    """An account's positions and open orders, and a `cursor` from which `Client.follow` goes on.

    The positions have exactly the fills before the cursor. So have the first 1,000 orders; any
    others may reflect later events too.
    """

    positions: list[Position]
    orders: list[Order]
    cursor: str


def positions(gateways: Gateways, account: str, current: bool) -> list[Position]:
    request = api.ListPositionsRequest(account=account, current=current)
    found = gateways.call(lambda to, left_s: to.ledger.ListPositions(request, timeout=left_s))
    return list(map(_position, found.positions))


def portfolio(gateways: Gateways, account: str) -> Portfolio:
    orders, first = open_orders.of_portfolio(gateways, account)
    held = list(map(_position, first.positions))
    return Portfolio(held, list(map(order_from, orders)), first.cursor)


def executions(
    gateways: Gateways, account: str, symbol: str | None, period: Period, current: bool
) -> Iterator[list[Execution]]:
    """Yield an account's executions a page at a time, newest first."""
    request = api.ListExecutionsRequest(
        account=account, symbol=symbol or "", current=current, **time_fields(period)
    )
    found = pages(gateways, "ListExecutions", request)
    return (list(map(_execution, page.executions)) for page in found)


def leaderboard(gateways: Gateways, current: bool) -> list[Standing]:
    request = api.GetLeaderboardRequest(current=current)
    found = gateways.call(lambda to, left_s: to.ledger.GetLeaderboard(request, timeout=left_s))
    return list(map(_standing, found.standings))


def rank(gateways: Gateways, account: str, current: bool) -> Standing | None:
    request = api.GetRankRequest(account=account, current=current)
    found = gateways.call(lambda to, left_s: to.ledger.GetRank(request, timeout=left_s))
    return _standing(found.standing) if found.HasField("standing") else None


def reset_leaderboard(gateways: Gateways) -> None:
    request = api.ResetLeaderboardRequest()
    gateways.call(lambda to, left_s: to.ledger.ResetLeaderboard(request, timeout=left_s))


def pages(gateways: Gateways, method: str, request: Any) -> Iterator[Any]:
    """Yield the responses to a paged request. Only the first waits for the ledger."""
    request.page_size = _PAGE
    while True:
        page = gateways.call(lambda to, s: getattr(to.ledger, method)(request, timeout=s))
        yield page
        if not page.next_page_token:
            return
        request.page_token, request.current = page.next_page_token, False


def time_fields(period: Period) -> dict[str, Any]:
    """Return a request's `start_time` and `end_time`."""
    for name, time in zip(("start", "end"), period, strict=True):
        if time is not None and not isinstance(time, datetime):
            raise TypeError(f"{name} must be a datetime")
        if time is not None and time.utcoffset() is None:
            raise ValueError(f"{name} needs a time zone")
    return {"start_time": period[0], "end_time": period[1]}


def _position(each: api.Position) -> Position:
    prices = decimal_or_none(each.average_cost), decimal_or_none(each.mark)
    profits = Decimal(each.realised), Decimal(each.unrealised)
    return Position(
        each.symbol, int(each.qty), *prices, *profits, Decimal(each.fees), Decimal(each.profit)
    )


def _execution(each: api.Execution) -> Execution:
    when, side = each.time.ToDatetime(UTC), Side(WORDS["Side"][each.side])
    amounts = each.qty, Decimal(each.price), Decimal(each.fee)
    liquidity = Liquidity(WORDS["Liquidity"][each.liquidity]) if each.liquidity else None
    order = each.client_order_id, each.order_id
    return Execution(each.trade_id, when, each.symbol, side, *amounts, *order, liquidity)


def _standing(each: api.Standing) -> Standing:
    return Standing(each.rank, each.account, Decimal(each.profit))
