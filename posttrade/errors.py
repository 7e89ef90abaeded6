"""The two ways in which a consumer of the event log fails."""

from quorumex.journal.errors import StorageError


class OutageError(StorageError):
    """A server is down or refuses us. Trying again may work."""

    def __init__(self, dependency: str, message: str) -> None:
        """Name the server that failed in `dependency`: "database", "kafka" or "redis"."""
        super().__init__(" ".join(message.split()))
        self.dependency = dependency


class HaltError(StorageError):
    """The consumer must stop until an operator acts, since going on would give wrong results."""
