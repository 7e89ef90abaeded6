"""Seeded simulated traders, for the demo and for benchmarks.

Half their commands are new orders, four in ten are cancels, and one in ten is an amend. About one
in twenty crosses the spread. They never see a result, so a few cancels name an order that has
filled, and are rejected.
"""

from random import Random
from typing import Final, final

from quorumex.engine.order import BUY, IOC, SELL
from quorumex.gateway.codec.protobuf_wire import Writer
from quorumex.v1.commands_pb2 import AddInstrumentRequest, Command, MassCancelRequest

_MID_CENTS: Final = 10_000
_DEPTH_TICKS: Final = 20

# Fields of a TradeRequest, of a Command, and of the three requests, which number theirs alike.
_COMMANDS: Final = 3
SUBMIT: Final = 1
CANCEL: Final = 2
AMEND: Final = 3
_ACCOUNT: Final = 1
_SYMBOL: Final = 2
_ID: Final = 3
_SIDE: Final = 4
_QTY: Final = 5
_PRICE: Final = 6
_TIF: Final = 8

Names = tuple[str, str, str]
"""An order's account, symbol and id."""

Action = tuple[int, Names, int, int, str, bool]
"""A command's kind, order, side, quantity and price, and whether it crosses the spread."""


@final
class Traders:
    """A generator of new orders, cancels and amends, one by one or as encoded batches."""

    def __init__(
        self,
        seed: int,
        prefix: str,
        symbols: int,
        accounts: int,
        run: str = "",
        resting: int = 10_000,
    ) -> None:
        """Symbols and accounts start with `prefix`. Order ids start with `run`.

        With `resting` orders out they cancel instead of adding, so the book is steady.
        """
        self.symbols = [f"{prefix.upper()}{number}" for number in range(1, symbols + 1)]
        self._accounts = [f"{prefix.lower()}-{number}" for number in range(1, accounts + 1)]
        self._run = run
        self._resting = resting
        self._random = Random(seed).random
        self._prices = [
            f"{cents // 100}.{cents % 100:02}"
            for cents in range(_MID_CENTS - _DEPTH_TICKS, _MID_CENTS + _DEPTH_TICKS + 1)
        ]
        self._orders: list[Names] = []
        self._last_id = 0

    def opening_commands(self) -> list[Command]:
        return [Command(add_instrument=AddInstrumentRequest(symbol=name)) for name in self.symbols]

    def closing_commands(self) -> list[Command]:
        return [Command(mass_cancel=MassCancelRequest(account=name)) for name in self._accounts]

    def next_commands(self, count: int, *, only_adds: bool = False) -> bytes:
        """Return an encoded TradeRequest that holds `count` commands and no other field."""
        request, command, body = Writer(), Writer(), Writer()
        for _ in range(count):
            kind, names, side, qty, price, crosses = self.next_action(only_adds)
            body.text(_ACCOUNT, names[0])
            body.text(_SYMBOL, names[1])
            body.text(_ID, names[2])
            body.number(_SIDE, side)
            body.number(_QTY, qty)
            body.text(_PRICE, price)
            if crosses:
                body.number(_TIF, IOC)
            command.message(kind, body.take())
            request.message(_COMMANDS, command.take())
        return request.take()

    def next_action(self, only_adds: bool = False) -> Action:
        orders, choice = self._orders, 0.25 if only_adds else self._random()
        is_adding = not orders or (choice < 0.5 and len(orders) < self._resting)
        if choice < 0.05 or is_adding:
            return self._new_order(crosses=choice < 0.05)
        slot = self._pick(len(orders))
        if choice >= 0.9:
            return AMEND, orders[slot], 0, 100 * (1 + self._pick(10)), "", False
        orders[slot], orders[-1] = orders[-1], orders[slot]
        return CANCEL, orders.pop(), 0, 0, "", False

    def _new_order(self, *, crosses: bool) -> Action:
        self._last_id += 1
        account = self._accounts[self._pick(len(self._accounts))]
        symbol = self.symbols[self._pick(len(self.symbols))]
        names, buys = (account, symbol, self._run + str(self._last_id)), self._random() < 0.5
        ticks_away = -_DEPTH_TICKS if crosses else 1 + self._pick(_DEPTH_TICKS)
        qty = 100 * (1 + self._pick(2 if crosses else 10))
        price = self._prices[_DEPTH_TICKS + (-ticks_away if buys else ticks_away)]
        if not crosses:
            self._orders.append(names)
        return SUBMIT, names, BUY if buys else SELL, qty, price, crosses

    def _pick(self, count: int) -> int:
        return int(self._random() * count)
