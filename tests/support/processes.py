"""Running the `quorumex` command, and waiting on conditions. It works with any release."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager

QUORUMEX = [sys.executable, "-P", "-m", "quorumex"]
TIMEOUT_S = 90


def wait_for(condition, what="the condition"):
    """Poll the condition, and return its first true value."""
    deadline = time.monotonic() + TIMEOUT_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def run(*arguments, status=0, stdin="", **options):
    """Run `quorumex`, and check its exit status. No failure may show a traceback."""
    done = subprocess.run(
        [*QUORUMEX, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        text=True,
        check=False,
        **options,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done


@contextmanager
def background(*arguments, command=QUORUMEX, env=None):
    """Yield a running process, by default `quorumex`, with pipes. Kill it afterwards."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*command, *map(str, arguments)], text=True, env=env, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]
