"""Where a stage's processes run: on this machine, or (in containers.py) each in a container."""

import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final, Protocol

from quorumex.ops.local.child import Child, log_path

MODULE: Final = "quorumex.chaos.harness"
LOOPBACK: Final = "127.0.0.1"


@contextmanager
def reserved_port() -> Iterator[int]:
    """While it is bound here, with no listening, the system hands it to nobody else. That holds
    while the process that listens on it is down, too.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("", 0))
        yield holder.getsockname()[1]


class Process(Protocol):
    @property
    def is_running(self) -> bool: ...

    @property
    def must_be_replaced(self) -> bool: ...

    def start(self) -> None: ...

    def signal(self, number: int) -> None: ...

    def explain_exit(self) -> str: ...


class Backend(Protocol):
    listen_host: str  # For a port that must be reached from outside the stage.

    def process(self, name: str, arguments: list[str], ports: list[int]) -> Process:
        """The first is the proxy. It comes with all the `ports` that must be reachable."""

    def close(self) -> None:
        """End every process. Their logs stay."""


class LocalProcesses:
    """They end with this process, however it ends."""

    listen_host = LOOPBACK

    def __init__(self, root: Path) -> None:
        self._root = root
        self._children: list[Child] = []

    def process(self, name: str, arguments: list[str], ports: list[int]) -> Child:
        child = Child(name, [str(self._root), *arguments], log_path(self._root, name), MODULE)
        self._children.append(child)
        return child

    def close(self) -> None:
        for child in self._children:
            child.signal(signal.SIGKILL)
        for child in self._children:
            child.wait()
