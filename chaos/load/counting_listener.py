"""A book listener that counts trades, for benchmarks of a bare book.

It is here, and compiled, because only a compiled class can listen to a compiled book.
"""

from typing import final

from quorumex.engine.listener import Listener
from quorumex.engine.order import Level, Order


@final
class CountingListener(Listener):
    def __init__(self) -> None:
        self.trades = 0

    def traded(self, resting: Order, incoming: Order, qty: int) -> None:
        self.trades += 1

    def cancelled(self, order: Order, qty: int, reason: str) -> None:
        """Only trades count."""

    def displayed(self, order: Order, level: Level) -> None:
        """Only trades count."""

    def are_in_one_group(self, one: Order, other: Order) -> bool:
        return False
