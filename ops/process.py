"""What the node and gateway processes share: logging, signals and the event loop."""

import asyncio
import logging
import os
import signal
import sys
import time
from collections.abc import Awaitable, Callable

import uvloop

from quorumex.engine import book

_log = logging.getLogger(__name__)


def is_compiled() -> bool:
    return not book.__file__.endswith(".py")


def serve(
    name: str, main: Callable[[asyncio.Event], Awaitable[bool | None]], *, supervised: bool
) -> None:
    """Run `main` until it returns. Its argument is set when the process is asked to stop. If it
    returns True, the program starts again in the same process, which frees all that it held.

    A supervised process also stops when its parent's end of standard input closes. So it cannot
    outlive that parent, however the parent dies.
    """
    formatter = logging.Formatter(f"%(asctime)s.%(msecs)03dZ %(levelname)s {name}: %(message)s")
    formatter.datefmt, formatter.converter = "%Y-%m-%dT%H:%M:%S", time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    if not is_compiled():
        _log.warning("this build is not compiled, and is several times slower than one that is")

    async def run() -> bool | None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        loop.add_signal_handler(signal.SIGTERM, stop.set)
        loop.add_signal_handler(signal.SIGINT, stop.set)
        if supervised:
            loop.add_reader(sys.stdin.fileno(), _stop_at_end_of_input, stop)
        return await main(stop)

    if uvloop.run(run()):
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def _stop_at_end_of_input(stop: asyncio.Event) -> None:
    if not os.read(sys.stdin.fileno(), 1024):
        asyncio.get_running_loop().remove_reader(sys.stdin.fileno())
        stop.set()
