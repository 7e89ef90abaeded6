"""Makes a node's disk and wall clock fail, by wrapping its calls to the operating system."""

import errno
import os
import time
from collections.abc import Callable
from typing import Any

from quorumex.chaos.harness.fault_flags import CLOCK_JUMP, FULL_DISK, SLOW_DISK, FaultFlags

_POLL_S = 0.005


def install(fault_flags: FaultFlags, node: int) -> None:
    """Wrap this process's syncs, writes and wall clock, so that they obey the node's flags."""

    def be_slow() -> None:
        start = time.monotonic()
        while time.monotonic() < start + fault_flags.get(SLOW_DISK, node) / 1000:
            time.sleep(_POLL_S)

    def be_full() -> None:
        # As on a file system that copies on write, even space that was allocated is refused.
        if fault_flags.get(FULL_DISK, node):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    for name in ("fsync", "fdatasync"):
        _run_before(name, be_slow)
    for name in ("pwrite", "posix_fallocate"):
        _run_before(name, be_full)
    true_time_ns = time.time_ns
    time.time_ns = lambda: true_time_ns() + fault_flags.get(CLOCK_JUMP, node) * 1_000_000


def _run_before(name: str, fault: Callable[[], None]) -> None:
    """Make `os.<name>` call `fault` first, if this platform has that function."""
    call: Any = getattr(os, name, None)

    def wrapped(*arguments: Any) -> Any:
        fault()
        return call(*arguments)

    if call is not None:
        setattr(os, name, wrapped)
