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
_SUBMIT: Final = 1
_CANCEL: Final = 2
_AMEND: Final = 3
_ACCOUNT: Final = 1
_SYMBOL: Final = 2
_ID: Final = 3
_SIDE: Final = 4
_QTY: Final = 5
_PRICE: Final = 6
_TIF: Final = 8


@final
class Traders:
    """A generator of encoded batches of new orders, cancels and amends."""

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
        self._orders: list[bytes] = []  # Each open order's encoded account, symbol and id.
        self._last_id = 0

    def opening_commands(self) -> list[Command]:
        return [Command(add_instrument=AddInstrumentRequest(symbol=name)) for name in self.symbols]

    def closing_commands(self) -> list[Command]:
        return [Command(mass_cancel=MassCancelRequest(account=name)) for name in self._accounts]

    def next_commands(self, count: int, *, only_adds: bool = False) -> bytes:
        """Return an encoded TradeRequest that holds `count` commands and no other field."""
        request, command, body, orders = Writer(), Writer(), Writer(), self._orders
        for _ in range(count):
            choice = 0.25 if only_adds else self._random()
            is_adding = not orders or (choice < 0.5 and len(orders) < self._resting)
            if choice < 0.05 or is_adding:
                kind = _SUBMIT
                self._new_order(body, crosses=choice < 0.05)
            elif choice < 0.9:
                kind, slot = _CANCEL, self._pick(len(orders))
                orders[slot], orders[-1] = orders[-1], orders[slot]
                body.fields(orders.pop())
            else:
                kind = _AMEND
                body.fields(orders[self._pick(len(orders))])
                body.number(_QTY, 100 * (1 + self._pick(10)))
            command.message(kind, body.take())
            request.message(_COMMANDS, command.take())
        return request.take()

    def _new_order(self, body: Writer, *, crosses: bool) -> None:
        self._last_id += 1
        body.text(_ACCOUNT, self._accounts[self._pick(len(self._accounts))])
        body.text(_SYMBOL, self.symbols[self._pick(len(self.symbols))])
        body.text(_ID, self._run + str(self._last_id))
        names, buys = body.take(), self._random() < 0.5
        ticks_away = -_DEPTH_TICKS if crosses else 1 + self._pick(_DEPTH_TICKS)

        body.fields(names)
        body.number(_SIDE, BUY if buys else SELL)
        body.number(_QTY, 100 * (1 + self._pick(2 if crosses else 10)))
        body.text(_PRICE, self._prices[_DEPTH_TICKS + (-ticks_away if buys else ticks_away)])
        if crosses:
            body.number(_TIF, IOC)
        else:
            self._orders.append(names)

    def _pick(self, count: int) -> int:
        return int(self._random() * count)
