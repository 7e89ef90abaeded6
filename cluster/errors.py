"""The two kinds of fault: a bad peer is disconnected, and a broken invariant stops the node."""


class PeerError(Exception):
    """The other end of a connection broke the protocol."""


class InvariantError(Exception):
    """This replica's own state is wrong, and going on could lose or repeat a command."""


def ensure(condition: bool, invariant: str) -> None:
    """Raise `InvariantError` unless `condition` holds. Unlike `assert`, `python -O` keeps it."""
    if not condition:
        raise InvariantError(invariant)
