"""Fetches every page of a list of open orders, starting again if some move to another shard."""

from collections.abc import Callable
from typing import Any

from quorumex.client.errors import RefusedError
from quorumex.client.gateways import Gateway, Gateways
from quorumex.v1.admin_pb2 import ListSymbolOrdersRequest
from quorumex.v1.exchange_pb2 import ListOpenOrdersRequest
from quorumex.v1.posttrade_pb2 import GetPortfolioRequest, GetPortfolioResponse
from quorumex.v1.types_pb2 import Order


def of_account(gateways: Gateways, account: str, symbol: str) -> tuple[list[Order], str]:
    """Return an account's open orders, in one symbol or all, and the cursor that follows them."""

    def fetch(to: Gateway, token: str, timeout: float) -> Any:
        request = ListOpenOrdersRequest(account=account, symbol=symbol, page_token=token)
        return to.exchange.ListOpenOrders(request, timeout=timeout)

    orders, pages = _all_pages(gateways, fetch)
    return orders, pages[-1].cursor


def of_symbol(gateways: Gateways, symbol: str) -> list[Order]:
    """Return the open orders in a symbol of all the tenant's accounts."""

    def fetch(to: Gateway, token: str, timeout: float) -> Any:
        request = ListSymbolOrdersRequest(symbol=symbol, page_token=token)
        return to.admin.ListSymbolOrders(request, timeout=timeout)

    return _all_pages(gateways, fetch)[0]


def of_portfolio(gateways: Gateways, account: str) -> tuple[list[Order], GetPortfolioResponse]:
    """Return an account's open orders, and the portfolio that has the first page of them."""

    def fetch(to: Gateway, token: str, timeout: float) -> Any:
        if not token:
            return to.ledger.GetPortfolio(GetPortfolioRequest(account=account), timeout=timeout)
        request = ListOpenOrdersRequest(account=account, page_token=token)
        return to.exchange.ListOpenOrders(request, timeout=timeout)

    orders, pages = _all_pages(gateways, fetch)
    return orders, pages[0]


def _all_pages(
    gateways: Gateways, fetch: Callable[[Gateway, str, float], Any]
) -> tuple[list[Order], list[Any]]:
    """Return the orders and their pages. `fetch` gets a gateway, a page token and a timeout."""
    pages: list[Any] = []
    while not pages or pages[-1].next_page_token:
        token = pages[-1].next_page_token if pages else ""
        try:
            pages.append(gateways.call(lambda to, left_s: fetch(to, token, left_s)))  # noqa: B023
        except RefusedError as error:
            if error.reason != "moved":
                raise
            pages.clear()
    # An order that moves between two pages can be on both.
    orders = {order.order_id: order for page in pages for order in page.orders}
    return list(orders.values()), pages
