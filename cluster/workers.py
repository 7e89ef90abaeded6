"""Where a real node's slow jobs run: on threads, or in a forked copy of the process."""

import asyncio
import ctypes
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from quorumex.cluster.storage.compactor import Job, OnDone

_PR_SET_PDEATHSIG = 1
_NICENESS = 8  # Behind orders, but not starved by them.
_libc = ctypes.CDLL(None)


class OsWorkers:
    """The compactor's `Workers`, on real threads and processes."""

    def __init__(self, deliver: Callable[[OnDone, Exception | None], None]) -> None:
        """`deliver` is called on the event loop, to pass a job's outcome to its `on_done`."""
        self._loop = asyncio.get_running_loop()
        self._deliver = deliver
        self._child: int | None = None

    def in_background(self, job: Job, on_done: OnDone) -> None:
        def run() -> None:
            outcome = None
            try:
                job()
            except Exception as error:
                outcome = error
            with suppress(RuntimeError):  # The loop has closed, and nobody is waiting.
                self._loop.call_soon_threadsafe(self._deliver, on_done, outcome)

        # A daemon: every job is safe to abandon at any point.
        threading.Thread(target=run, name="housekeeping", daemon=True).start()

    def in_forked_child(self, job: Job, on_done: OnDone) -> None:
        """Run a job in a forked child.

        A fork copies only page tables, so the node stops for milliseconds, whatever it holds.
        """
        reading, writing = os.pipe()
        parent = os.getpid()
        try:
            child = os.fork()
        except OSError as error:
            os.close(reading)
            os.close(writing)
            self._loop.call_soon(self._deliver, on_done, error)
            return
        if child == 0:
            _run_as_child(job, parent, writing)
        os.close(writing)
        self._child = child

        def wait() -> None:
            with open(reading, "rb") as pipe:
                error_text = pipe.read().decode(errors="replace")
            self._child = None
            if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
                raise OSError(error_text or f"its process ended with status {status}")

        self.in_background(wait, on_done)

    def close(self) -> None:
        """Kill the forked child, if one is running."""
        if (child := self._child) is not None:
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)


def _run_as_child(job: Job, parent: int, pipe: int) -> NoReturn:
    status = 1
    try:
        # It must hold neither the node's sockets nor its lock, and must not outlive it.
        if sys.platform == "linux":
            _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.set_wakeup_fd(-1)
        os.closerange(3, pipe)
        os.closerange(pipe + 1, os.sysconf("SC_OPEN_MAX"))
        if os.getppid() == parent:
            gc.disable()
            os.nice(_NICENESS)
            job()
            status = 0
    except BaseException as error:
        os.write(pipe, (str(error) or type(error).__name__).encode(errors="replace"))
    finally:
        os._exit(status)
