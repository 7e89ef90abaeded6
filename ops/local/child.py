"""One supervised process of a local cluster."""

import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from quorumex.cluster.priority import lower_priority

EXIT_MUST_BE_REPLACED = 3

_STOP_TIMEOUT_S = 15.0
_LOG_TAIL_BYTES = 4096


def log_path(root: Path, name: str) -> Path:
    return root / "logs" / f"{name.replace(' ', '-')}.log"


class Child:
    """A subprocess that can be started again and again, with its output appended to a log."""

    def __init__(
        self,
        name: str,
        arguments: list[str],
        log: Path,
        module: str = "quorumex",
        is_background: bool = False,
    ) -> None:
        self.name = name
        self.log = log
        self.started_at = 0.0
        self._is_background = is_background
        # -P keeps the current directory, and whatever it holds, off the module path.
        self._command = [sys.executable, "-P", "-m", module, *arguments, "--supervised"]
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        return 0 if self._process is None else self._process.pid

    @property
    def has_failed(self) -> bool:
        """Whether it has exited by itself with an error, rather than by a signal."""
        return self._process is not None and (self._process.poll() or 0) > 0

    @property
    def must_be_replaced(self) -> bool:
        return self._process is not None and self._process.poll() == EXIT_MUST_BE_REPLACED

    def start(self) -> None:
        self.wait()
        # It inherits this mask, so Ctrl-C at the terminal is left to us from its first moment.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with self.log.open("ab") as log:
                self._process = subprocess.Popen(
                    self._command, stdin=subprocess.PIPE, stdout=log, stderr=log
                )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self.started_at = time.monotonic()
        if self._is_background:
            lower_priority(self.pid)

    def signal(self, number: int) -> None:
        if self._process is not None:
            self._process.send_signal(number)

    def ask_to_stop(self) -> None:
        self.signal(signal.SIGTERM)
        self.signal(signal.SIGCONT)  # In case it has been frozen.

    def wait(self) -> None:
        """Wait for the process to end, and kill it if it takes too long."""
        if self._process is not None:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_TIMEOUT_S)
            self._process.kill()
            self._process.communicate()
            self._process = None

    def explain_exit(self) -> str:
        """Describe how it ended: the signal, or its exit status and the last line of its log."""
        status = None if self._process is None else self._process.returncode
        if status is not None and status < 0:
            return f"{self.name} was killed by {signal.Signals(-status).name}"
        last_line = ""
        with suppress(OSError), self.log.open("rb") as log:
            log.seek(max(0, self.log.stat().st_size - _LOG_TAIL_BYTES))
            last_line = log.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"{self.name} exited with status {status}: {last_line.removeprefix('error: ')}"
