"""The leaderboard in the ledger's own database, for a cluster that has no Redis."""

from quorumex.posttrade.leaderboard import LeaderboardHead, Standing, profit_of, sort_key
from quorumex.posttrade.partition import LedgerPartition
from quorumex.posttrade.pnl import Holder
from quorumex.posttrade.schema import RANKS


class SqlLeaderboard:
    """A `Leaderboard` in the ledger's first database. Finding a rank counts the accounts above."""

    def __init__(self, partition: LedgerPartition) -> None:
        self._partition = partition
        self._db = partition.db

    def head(self) -> LeaderboardHead | None:
        return self._partition.document("board", LeaderboardHead)

    def write(self, head: LeaderboardHead, scores: dict[Holder, int], *, is_rewrite: bool) -> None:
        with self._db.transaction():
            if is_rewrite:
                self._db.run("DELETE FROM ranks")
            self._db.upsert(RANKS, [(*holder, sort_key(score)) for holder, score in scores.items()])
            self._partition.put_document("board", head)

    def top(self, head: LeaderboardHead, tenant: str, count: int) -> tuple[list[Standing], int]:
        query = "SELECT account, sort_key FROM ranks WHERE tenant = ? ORDER BY sort_key, account"
        rows = enumerate(self._db.run(f"{query} LIMIT ?", tenant, count), 1)
        [(total,)] = self._db.run("SELECT count(*) FROM ranks WHERE tenant = ?", tenant)
        return [Standing(rank, name, profit_of(key)) for rank, (name, key) in rows], total

    def standing(self, head: LeaderboardHead, tenant: str, account: str) -> Standing | None:
        rows = self._db.run(
            "SELECT sort_key, (SELECT count(*) FROM ranks WHERE tenant = own.tenant "
            "AND (sort_key, account) <= (own.sort_key, own.account)) "
            "FROM ranks AS own WHERE tenant = ? AND account = ?",
            *(tenant, account),
        )
        return Standing(rows[0][1], account, profit_of(rows[0][0])) if rows else None

    def close(self) -> None:
        """Do nothing: the connection belongs to the ledger partition."""
