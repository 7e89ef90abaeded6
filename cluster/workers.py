"""Where a real node's slow jobs run: on threads, or in a forked copy of the process."""

import asyncio
import ctypes
import gc
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn, TypeVar

from quorumex.cluster.priority import lower_priority
from quorumex.cluster.storage.compactor import USUAL_REST, Job, OnDone

_PR_SET_PDEATHSIG = 1
_WORK_S = 0.001
_LONGEST_WORK_S = 0.005  # Any more was spent waiting for the disk, or for a core.
_POLL_S = 1.0
_MAX_IDLE_S = 30.0  # For a child that uses neither the CPU nor a file,
_MAX_WITHOUT_IO_S = 300.0  # and for one that uses only the CPU.
_SLOWEST_DISK_BYTES_PER_S = 1 << 20
_KILL_TIMEOUT_S = 5.0
_libc = ctypes.CDLL(None)

_Item = TypeVar("_Item")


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
        A child that makes no progress is killed, and the job fails.
        """
        if self._child is not None:  # It is stuck in the kernel, and more would only pile up.
            stuck = OSError(f"process {self._child} was killed, but has not ended")
            self._loop.call_soon(self._deliver, on_done, stuck)
            return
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
            if stall := _watch(child, reading):
                os.kill(child, signal.SIGKILL)
                reaper = threading.Thread(target=self._reap, args=(child, reading), daemon=True)
                reaper.start()
                reaper.join(_KILL_TIMEOUT_S)
                raise OSError(f"its process was killed, since it {stall}")
            if error_text := self._reap(child, reading):
                raise OSError(error_text)

        self.in_background(wait, on_done)

    def paced(
        self, items: Iterable[_Item], rest_ratio: Callable[[], float] = lambda: USUAL_REST
    ) -> Iterator[_Item]:
        """Yield the items, resting for `rest_ratio` times as long as the caller works.

        A lower priority would not do: the thread could be preempted while it holds the interpreter.
        """
        resumed_at = time.monotonic()
        for item in items:
            if (worked_s := time.monotonic() - resumed_at) >= _WORK_S:
                time.sleep(rest_ratio() * min(worked_s, _LONGEST_WORK_S))
                resumed_at = time.monotonic()
            yield item

    def close(self) -> None:
        """Kill the forked child, if one is running."""
        if (child := self._child) is not None:
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)

    def _reap(self, child: int, reading: int) -> str:
        """Wait for the child to end, and return why it failed, or "" if it did not."""
        with open(reading, "rb") as pipe:
            error_text = pipe.read().decode(errors="replace")
        self._child = None
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return (error_text or f"its process ended with status {status}") if status else ""


class _Usage(NamedTuple):
    """What a process has done so far, and whether it is waiting for a disk."""

    cpu_ticks: int
    io_bytes: int | None  # None if the kernel does not count them.
    is_in_disk_wait: bool


def _usage(process: int) -> _Usage | None:
    """Read a process's usage from /proc, or return None on a system that has none."""
    try:
        fields = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    io_bytes = None
    with suppress(OSError):
        words = Path(f"/proc/{process}/io").read_bytes().split()
        io_bytes = int(words[1]) + int(words[3])
    return _Usage(int(fields[11]) + int(fields[12]), io_bytes, fields[0] == b"D")


def _watch(child: int, pipe: int) -> str:
    """Wait until the child is ending and return "", or until it has stalled and say how.

    Polls are counted, not time, so a pause of the whole machine is not held against the child.
    """
    poll, last = select.poll(), _usage(child)
    poll.register(pipe, select.POLLIN)
    idle_s = without_io_s = 0.0
    while not poll.poll(1000 * _POLL_S):
        if (usage := _usage(child)) is None or last is None:
            continue
        has_done_io = usage.io_bytes != last.io_bytes
        idle_s = 0 if has_done_io or usage.cpu_ticks != last.cpu_ticks else idle_s + _POLL_S
        without_io_s = 0 if has_done_io or usage.io_bytes is None else without_io_s + _POLL_S
        last = usage
        # A sync shows no progress until it ends, and takes longer the more has been written.
        sync_s = (usage.io_bytes or 0) / _SLOWEST_DISK_BYTES_PER_S if usage.is_in_disk_wait else 0
        if idle_s >= _MAX_IDLE_S + sync_s:
            return f"made no progress for {idle_s:.0f} s"
        if without_io_s >= _MAX_WITHOUT_IO_S + sync_s:
            return f"read and wrote nothing for {without_io_s:.0f} s"
    return ""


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
            lower_priority()
            job()
            status = 0
    except BaseException as error:
        os.write(pipe, (str(error) or type(error).__name__).encode(errors="replace"))
    finally:
        os._exit(status)
