"""Reads of the ledger: positions, executions and the leaderboard."""

from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal

import msgspec

from quorumex.client.enums import WORDS, Side
from quorumex.client.gateways import Gateways
from quorumex.v1 import posttrade_pb2 as api

_PAGE = 1000


class Position(msgspec.Struct, frozen=True):
    """What an account holds of one symbol, and its profit there.

    - `qty`: negative for a short position.
    - `average_cost`: None if `qty` is 0.
    - `mark`: the price of the last trade between two different accounts, if there has been one.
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


class Standing(msgspec.Struct, frozen=True):
    """An account's place on the leaderboard.

    `rank` starts at 1. `profit` is that of its trades in this round, at the marks, less fees.
    """

    rank: int
    account: str
    profit: Decimal


def positions(gateways: Gateways, account: str, current: bool) -> list[Position]:
    request = api.ListPositionsRequest(account=account, current=current)
    found = gateways.call(lambda to, left_s: to.ledger.ListPositions(request, timeout=left_s))
    return [
        Position(
            each.symbol,
            int(each.qty),
            Decimal(each.average_cost) if each.average_cost else None,
            Decimal(each.mark) if each.mark else None,
            Decimal(each.realised),
            Decimal(each.unrealised),
            Decimal(each.fees),
            Decimal(each.profit),
        )
        for each in found.positions
    ]


def executions(gateways: Gateways, account: str, current: bool) -> Iterator[list[Execution]]:
    """Yield an account's executions a page at a time, newest first."""
    request = api.ListExecutionsRequest(account=account, current=current, page_size=_PAGE)
    while True:
        page = gateways.call(lambda to, left_s: to.ledger.ListExecutions(request, timeout=left_s))
        if page.executions:
            yield list(map(_execution, page.executions))
        if not page.next_page_token:
            return
        request.page_token, request.current = page.next_page_token, False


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


def _execution(each: api.Execution) -> Execution:
    when, side = each.time.ToDatetime(UTC), Side(WORDS["Side"][each.side])
    amounts = each.qty, Decimal(each.price), Decimal(each.fee)
    return Execution(
        each.trade_id, when, each.symbol, side, *amounts, each.client_order_id, each.order_id
    )


def _standing(each: api.Standing) -> Standing:
    return Standing(each.rank, each.account, Decimal(each.profit))
