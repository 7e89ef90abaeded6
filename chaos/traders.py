"""Seeded simulated traders, for the demo and for benchmarks.

Half their commands are new orders, four in ten are cancels, and one in ten is an amend. About one
in twenty crosses the spread. They never see a result, so a few cancels name an order that has
filled, and are rejected.
"""

from random import Random
from typing import Final, final

from quorumex.v1 import types_pb2
from quorumex.v1.commands_pb2 import AddInstrumentRequest, Command, MassCancelRequest
from quorumex.v1.exchange_pb2 import TradeRequest

_MID_CENTS: Final = 10_000
_DEPTH_TICKS: Final = 20
_MAX_TRACKED_ORDERS: Final = 10_000  # Past this they cancel instead of adding: the book is steady.


@final
class Traders:
    def __init__(self, seed: int, prefix: str, symbols: int, accounts: int, run: str = "") -> None:
        """Symbols and accounts start with `prefix`. Order ids start with `run`."""
        self.symbols = [f"{prefix.upper()}{number}" for number in range(1, symbols + 1)]
        self._accounts = [f"{prefix.lower()}-{number}" for number in range(1, accounts + 1)]
        self._run = run
        self._random = Random(seed).random
        self._prices = [
            f"{cents // 100}.{cents % 100:02}"
            for cents in range(_MID_CENTS - _DEPTH_TICKS, _MID_CENTS + _DEPTH_TICKS + 1)
        ]
        self._orders: list[tuple[str, str, str]] = []  # Account, symbol, id.
        self._last_id = 0

    def opening_commands(self) -> list[Command]:
        return [Command(add_instrument=AddInstrumentRequest(symbol=name)) for name in self.symbols]

    def closing_commands(self) -> list[Command]:
        return [Command(mass_cancel=MassCancelRequest(account=name)) for name in self._accounts]

    def next_commands(self, count: int) -> TradeRequest:
        request = TradeRequest()
        add, orders = request.commands.add, self._orders
        for _ in range(count):
            choice = self._random()
            if choice < 0.05:
                self._new_order(add(), crosses=True)
            elif not orders or (choice < 0.5 and len(orders) < _MAX_TRACKED_ORDERS):
                self._new_order(add(), crosses=False)
            elif choice < 0.9:
                slot = self._pick(len(orders))
                orders[slot], orders[-1] = orders[-1], orders[slot]
                cancel = add().cancel_order
                cancel.account, cancel.symbol, cancel.client_order_id = orders.pop()
            else:
                amend = add().amend_order
                amend.account, amend.symbol, amend.client_order_id = orders[self._pick(len(orders))]
                amend.qty = 100 * (1 + self._pick(10))
        return request

    def _new_order(self, command: Command, *, crosses: bool) -> None:
        self._last_id += 1
        account = self._accounts[self._pick(len(self._accounts))]
        symbol = self.symbols[self._pick(len(self.symbols))]
        names = account, symbol, f"{self._run}{self._last_id}"
        buys = self._random() < 0.5
        ticks_away = -_DEPTH_TICKS if crosses else 1 + self._pick(_DEPTH_TICKS)

        order = command.submit_order
        order.account, order.symbol, order.client_order_id = names
        order.side = types_pb2.SIDE_BUY if buys else types_pb2.SIDE_SELL
        order.price = self._prices[_DEPTH_TICKS + (-ticks_away if buys else ticks_away)]
        order.qty = 100 * (1 + self._pick(2 if crosses else 10))
        if crosses:
            order.tif = types_pb2.TIME_IN_FORCE_IOC
        else:
            self._orders.append(names)

    def _pick(self, count: int) -> int:
        return int(self._random() * count)
