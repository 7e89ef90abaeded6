"""Simulated traders for a competition: a maker that quotes, and a taker that now and then trades.

Each symbol's value takes a random walk, and is pulled towards its last price, so that what the
participants do moves it.
"""

from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from random import Random
from typing import Final

from quorumex.client import (
    AddInstrument,
    CancelOnDisconnect,
    Client,
    Command,
    Instrument,
    MarketState,
    MassCancel,
    NewOrder,
    QuorumexError,
    Side,
    TimeInForce,
)

_MAKER: Final = "maker"
_TAKER: Final = "taker"
_LEVELS: Final = 8
_VOLATILITY: Final = 0.0004  # Of the value, in one turn.
_SPACING: Final = 0.0003  # Between levels.
_PULL: Final = 0.3
_GONE_AFTER_MS: Final = 5000


class MarketMakerError(Exception):
    """The exchange does not let them trade."""


class MarketMakers:
    def __init__(
        self, client: Client, symbols: list[str], price: Decimal, seed: int | None
    ) -> None:
        self._client = client
        self._random = Random(seed)
        self._trouble = ""
        listed = {each.symbol for each in client.instruments()}
        openings: list[Command] = [
            AddInstrument(symbol) for symbol in dict.fromkeys(symbols) if symbol not in listed
        ]
        openings.append(CancelOnDisconnect(_MAKER, _GONE_AFTER_MS))
        for command in openings:
            if (result := client.execute(command)).rejected:
                raise MarketMakerError(result.message)
        self._terms = [each for each in client.instruments() if each.symbol in symbols]
        self._values = {s: float(client.book(s, 1).last_price or price) for s in symbols}
        self._last_prices: dict[str, Decimal | None] = {}

    def take_turn(self) -> Iterator[str]:
        """Yields what has newly gone wrong. They carry on through an outage."""
        trouble = ""
        for terms in self._terms:
            try:
                trouble = self._trade(terms) or trouble
            except QuorumexError as error:
                trouble = str(error)
        if trouble and trouble != self._trouble:
            yield trouble
        self._trouble = trouble

    def leave(self) -> None:
        with suppress(QuorumexError):  # Their quotes then go by themselves.
            self._client.execute(MassCancel(_MAKER))

    def _trade(self, terms: Instrument) -> str:
        client, random, symbol = self._client, self._random, terms.symbol
        if (book := client.book(symbol, 1)).state is not MarketState.OPEN:
            return ""
        value = self._values[symbol] * random.lognormvariate(0, _VOLATILITY)
        if book.last_price and book.last_price != self._last_prices.get(symbol):
            value += _PULL * (float(book.last_price) - value)
        self._values[symbol], self._last_prices[symbol] = value, book.last_price
        middle = round(value / float(terms.tick))
        step = max(1, round(middle * _SPACING))

        def order(account: str, side: Side, ticks: int, lots: int, tif: TimeInForce) -> NewOrder:
            price = max(1, middle + (ticks if side is Side.SELL else -ticks)) * terms.tick
            return NewOrder(
                account, symbol, side, min(lots * terms.lot, terms.max_qty), price, tif=tif
            )

        orders = [
            order(_MAKER, side, level * step, level * random.randint(20, 60), TimeInForce.DAY)
            for level in range(1, _LEVELS + 1)
            for side in Side
        ]
        if random.random() < 0.6:
            side, lots = random.choice(list(Side)), random.randint(1, 60)
            orders.append(order(_TAKER, side, -2 * step, lots, TimeInForce.IOC))
        client.send(MassCancel(_MAKER, symbol))
        answers = [client.send(each) for each in orders]
        reasons = [answer.result().reason for answer in answers]
        return f"{symbol}: every order is rejected, as {reasons[0]}" if all(reasons) else ""
