"""Keeps a leaderboard up to date with the ledger.

The board's head has a stamp that changes with every write. So a ranker that finds another stamp
than its own knows that the board was lost or is old, and rewrites all of it.
"""

import secrets

from quorumex.posttrade.leaderboard import Leaderboard, LeaderboardHead
from quorumex.posttrade.ledger import Ledger
from quorumex.posttrade.pnl import Holder


class Ranker:
    """Writes the ledger's scores to a leaderboard, and remembers what it last wrote."""

    def __init__(self, ledger: Ledger, board: Leaderboard) -> None:
        self._ledger = ledger
        self._board = board
        self._head: LeaderboardHead | None = None
        self._scores: dict[Holder, int] = {}
        self._version = -1

    def update(self) -> None:
        """Write the changed scores, or all if need be. It can be retried after an error."""
        ledger, old, self._head = self._ledger, self._head, None
        complete, stamp = ledger.checkpoint.complete, secrets.token_hex(8)
        if old is not None and (self._board.head() != old or old.rounds != ledger.rounds):
            old = None
        changed: dict[Holder, int] = {}
        if old is None or self._version != ledger.version:
            scores, known = ledger.scores(), self._scores
            changed = (
                scores if old is None else {h: s for h, s in scores.items() if known.get(h) != s}
            )
            self._scores, self._version = scores, ledger.version
        if old is not None and not changed and old.complete == complete:
            self._head = old
            return
        head = LeaderboardHead(
            stamp, old.generation if old else stamp, dict(complete), dict(ledger.rounds)
        )
        with ledger.fenced():
            # Another ledger may have rewritten the board since its head was read.
            if old is not None and self._board.head() != old:
                return
            self._board.write(head, changed, is_rewrite=old is None)
        self._head = head
