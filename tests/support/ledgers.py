"""Settings for a ledger, embedded or on real servers. The same tests run on both."""

from contextlib import ExitStack
from itertools import count

import pytest
from msgspec.structs import replace

from quorumex.chaos.harness import servers
from quorumex.posttrade.settings import Kafka, PostTrade

NEEDS_SERVERS = [
    pytest.mark.outside,
    pytest.mark.skipif(bool(servers.missing()), reason=f"it needs {servers.missing()}"),
]
BACK_ENDS = ["embedded", pytest.param("servers", marks=NEEDS_SERVERS)]


class BackEnd(ExitStack):
    """Where a test's ledger is kept: in SQLite, or in Postgres and Redis servers that it starts."""

    def __init__(self, kind):
        super().__init__()
        self._numbers = count()
        self.postgres = self.redis = None
        if kind == "servers":
            self.postgres = self.enter_context(servers.PostgresServer())
            self.redis = self.enter_context(servers.RedisServer())

    def new_settings(self, folder, *, kafka=False, **fields):
        """Return the settings of a new, empty ledger. On servers it has two databases."""
        settings = PostTrade(dir=str(folder), **fields)
        if self.postgres is None:
            return settings
        number = next(self._numbers)
        urls = tuple(self.postgres.new_database(f"ledger_{number}_{n}") for n in (0, 1))
        brokers = self.enter_context(servers.mock_kafka()) if kafka else ""
        return replace(settings, postgres=urls, redis=self.redis.url, kafka=Kafka(brokers))
