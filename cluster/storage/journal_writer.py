"""A thread that appends to one journal, so that the event loop never waits for an fsync."""

import asyncio
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

from quorumex.journal.journal import Journal


class JournalWriter:
    """Appends groups of records in order, on its own thread. After an error it writes nothing."""

    def __init__(
        self,
        journal: Journal,
        on_written: Callable[[list[int]], None],
        on_error: Callable[[Exception], None],
        timed: Callable[[float], None],
    ) -> None:
        """`on_written` and `on_error` run on the event loop. `timed` gets each write's seconds."""
        self._timed = timed
        self._busy_since: float | None = None
        self._journal = journal
        self._on_written = on_written
        self._on_error = on_error
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[list[bytes] | None] = SimpleQueue()
        # A daemon, so that a hung disk cannot keep the process alive.
        self._thread = threading.Thread(target=self._run, name="journal-writer", daemon=True)
        self._thread.start()

    @property
    def busy_s(self) -> float:
        """How long the write that is under way has taken."""
        since = self._busy_since
        return 0.0 if since is None else time.monotonic() - since

    def write(self, records: list[bytes]) -> None:
        self._jobs.put(records)

    def close(self, timeout_s: float) -> None:
        """Finish with an empty write, which proves that the last real one was synced."""
        self._jobs.put(None)
        self._thread.join(timeout_s)

    def _run(self) -> None:
        try:
            while (records := self._jobs.get()) is not None:
                self._busy_since = since = time.monotonic()
                positions = self._journal.append(records)
                self._timed(time.monotonic() - since)
                self._busy_since = None
                self._loop.call_soon_threadsafe(self._on_written, positions)
            self._journal.append([])
        except Exception as error:
            self._loop.call_soon_threadsafe(self._on_error, error)
        finally:
            self._journal.close()
