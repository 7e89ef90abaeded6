"""Points the product's calls to the operating system at the simulated one.

The simulator runs the production programs unchanged, from `run_node` to the SDK. For its duration,
the names by which their modules reach clocks, threads, sockets and gRPC are replaced with overlays.
An overlay acts only for a simulated process; all other code gets the real thing.
"""

import concurrent.futures
import gc
import os
import queue
import resource
import socket
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

import grpc

from quorumex.chaos.sim.runtime import rpc, sockets, threads
from quorumex.chaos.sim.runtime.process import Process, current_process

_PROGRAMS = tuple(
    f"quorumex.{package}."
    for package in ("journal", "cluster", "marketdata", "posttrade", "gateway", "client", "ops")
)
_FUTURES = "concurrent.futures._base"  # `Future.result` blocks on a condition of its `threading`.


@contextmanager
def interposed(
    replacements: Mapping[Any, Callable[..., Any]], singletons: Iterable[object]
) -> Iterator[None]:
    """Install the overlays, and also replace these classes of the product wherever it uses them.

    Each simulated process gets a new instance of its own in place of each of the `singletons`.
    """
    simulating = threading.get_ident()

    def is_simulated() -> bool:
        return Process.current is not None and threading.get_ident() == simulating

    overlays: dict[int, object] = {
        id(module): _Overlay(module, names, is_simulated)
        for module, names in _overrides(is_simulated).items()
    }
    classes = {
        queue.SimpleQueue: threads.SimpleQueue,
        concurrent.futures.ThreadPoolExecutor: threads.Executor,
        **replacements,
    }
    overlays |= {id(real): _ClassOverlay(real, new, is_simulated) for real, new in classes.items()}
    overlays |= {id(real): _PerProcess(real, is_simulated) for real in singletons}
    with ExitStack() as undo:
        for module_name, module in list(sys.modules.items()):
            if module_name.startswith(_PROGRAMS) or module_name == _FUTURES:
                for name, value in list(vars(module).items()):
                    if id(value) in overlays and getattr(value, "__module__", "") != module_name:
                        undo.callback(setattr, module, name, value)
                        setattr(module, name, overlays[id(value)])
        yield


def _overrides(is_simulated: Callable[[], bool]) -> dict[ModuleType, dict[str, Any]]:
    def ignore(*_: object) -> None:
        """Stand in for a call that would tune or sync the real machine."""

    def now(*_: object) -> float:
        return current_process().clock.now()

    def wall_ns() -> int:
        return current_process().clock.wall_ns()

    return {
        time: {
            "monotonic": now,
            "clock_gettime": now,
            "time": lambda: wall_ns() / 1e9,
            "time_ns": wall_ns,
            "sleep": threads.sleep,
        },
        threading: {
            "Thread": threads.Thread,
            "Lock": threads.Lock,
            "RLock": threads.Lock,
            "Condition": threads.Condition,
            "Event": threads.Event,
            "current_thread": lambda: threads.Thread.current or threading.current_thread(),
        },
        socket: {"create_server": sockets.Socket, "create_connection": sockets.BlockingSocket},
        grpc: {
            "insecure_channel": rpc.Channel,
            "aio": _Overlay(grpc.aio, {"server": rpc.Server}, is_simulated),
        },
        os: {"fsync": ignore, "fdatasync": ignore},
        gc: {"set_threshold": ignore},
        sys: {"setswitchinterval": ignore},
        resource: {"setrlimit": ignore},
    }


class _Overlay:
    """A module with some of its names overridden."""

    def __init__(self, real: Any, names: dict[str, Any], is_simulated: Callable[[], bool]) -> None:
        self._real = real
        self._names = names
        self._is_simulated = is_simulated

    def __getattr__(self, name: str) -> Any:
        if name in self._names and self._is_simulated():
            return self._names[name]
        return getattr(self._real, name)


class _ClassOverlay(_Overlay):
    """A class whose instances are made by something else."""

    def __init__(self, real: Any, new: Any, is_simulated: Callable[[], bool]) -> None:
        super().__init__(real, {}, is_simulated)
        self._new = new

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return (self._new if self._is_simulated() else self._real)(*arguments, **options)


class _PerProcess:
    """An object of which a process has one."""

    def __init__(self, real: object, is_simulated: Callable[[], bool]) -> None:
        self._real = real
        self._own: defaultdict[Process, object] = defaultdict(type(real))
        self._is_simulated = is_simulated

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own[current_process()] if self._is_simulated() else self._real, name)
