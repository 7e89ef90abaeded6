"""Puts a process behind those that serve orders, without letting them starve it."""

import os
import sys
from contextlib import suppress

_NICENESS = 8


def lower_priority(process: int = 0) -> None:
    """Lower the priority of a process that has one thread so far: by default, this one."""
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, process, os.getpriority(os.PRIO_PROCESS, 0) + _NICENESS)
        if sys.platform == "linux":  # Otherwise it takes a core from them each time that it wakes.
            os.sched_setscheduler(process, os.SCHED_BATCH, os.sched_param(0))
