"""Whose fault it is decides what happens: a bad peer is dropped, a broken invariant stops us."""


class PeerError(Exception):
    """The other end of a connection broke the protocol."""


class InvariantError(Exception):
    """This replica's own state is wrong, and going on could lose or repeat a command."""


def ensure(condition: bool, invariant: str) -> None:
    """An assertion that `python -O` keeps."""
    if not condition:
        raise InvariantError(invariant)
