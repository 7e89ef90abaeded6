"""An asyncio event loop on simulated time and the simulated network."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeVar, cast

from quorumex.chaos.sim.runtime.network import Endpoint
from quorumex.chaos.sim.runtime.process import Process, current_process
from quorumex.chaos.sim.runtime.sockets import Socket, Transport
from quorumex.chaos.sim.runtime.threads import Event, Executor

_ITERATION_S = 0.0002
_MAX_UNWINDING_ITERATIONS = 100
_T = TypeVar("_T")


_Base: Any = asyncio.AbstractEventLoop  # Only what the product uses of it is implemented.


class EventLoop(_Base):  # type: ignore[misc]
    """One process's loop. An exception that nobody handles ends the simulation."""

    def __init__(self, process: Process, after_iteration: Callable[[], None]) -> None:
        self._process = process
        self._after_iteration = after_iteration
        self._ready: deque[asyncio.Handle] = deque()
        self._is_scheduled = False
        self._tasks: dict[asyncio.Task[Any], None] = {}
        self._unhandled: BaseException | None = None
        process.resources[self] = self._unwind

    def iterate(self) -> None:
        """Run the callbacks that are ready."""
        self._is_scheduled = False
        asyncio._set_running_loop(self)
        try:
            for _ in range(len(self._ready)):
                if not (handle := self._ready.popleft()).cancelled():
                    handle._run()
        finally:
            asyncio._set_running_loop(None)
        if self._process.is_alive:
            if self._unhandled is not None:
                raise self._unhandled
            self._after_iteration()

    def time(self) -> float:
        return self._process.clock.now()

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:
        self._ready.append(handle := asyncio.Handle(callback, args, self, context))
        if not self._is_scheduled:
            self._is_scheduled = True
            self._process.after(_ITERATION_S, self.iterate)
        return handle

    call_soon_threadsafe = call_soon

    def call_later(
        self, delay: float, callback: Any, *args: Any, context: Any = None
    ) -> asyncio.TimerHandle:
        return self.call_at(self.time() + delay, callback, *args, context=context)

    def call_at(
        self, when: float, callback: Any, *args: Any, context: Any = None
    ) -> asyncio.TimerHandle:
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        delay_s = max(0.0, when - self.time()) / self._process.clock.rate
        self._process.after(delay_s, partial(self._fire, handle), is_timer=True)
        return handle

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task = asyncio.Task(coro, loop=self, **options)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    def start(
        self, main: Coroutine[Any, Any, object], on_exit: Callable[[BaseException | None], None]
    ) -> None:
        """Run the program's first steps. `on_exit` is told if it ends, and with what error."""

        def ended(task: asyncio.Task[Any]) -> None:
            error = None if task.cancelled() else task.exception()
            if self._process.is_alive:
                self._process.world.after(0, partial(on_exit, error))

        self.create_task(main).add_done_callback(ended)
        self._process.run(self.iterate)

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:
        return asyncio.wrap_future(Executor().submit(func, *args), loop=self)

    async def create_connection(
        self, factory: Callable[[], asyncio.Protocol], host: str, port: int, **_: object
    ) -> tuple[Transport, asyncio.Protocol]:
        endpoint, protocol = self._process.network.connect(self._process, (host, port)), factory()
        transport = Transport(self.call_soon, endpoint, protocol)
        await asyncio.sleep(0)
        return transport, protocol

    async def create_server(
        self, factory: Callable[[], asyncio.Protocol], *, sock: Socket, **_: object
    ) -> Any:
        def accept(endpoint: Endpoint) -> None:
            Transport(self.call_soon, endpoint, factory())

        network = self._process.network
        network.listen(self._process, sock.address, accept)
        return SimpleNamespace(close=partial(network.stop_listening, sock.address))

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Keep what a callback raised. Reports from the garbage collector come at no set time."""
        if "handle" in context:
            self._unhandled = self._unhandled or context["exception"]

    def get_debug(self) -> bool:
        return False

    def is_closed(self) -> bool:
        return False

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        """It is passed over when its time comes."""

    def _fire(self, handle: asyncio.TimerHandle) -> None:
        if not handle.cancelled():
            self._ready.append(handle)
            if not self._is_scheduled:
                self.iterate()

    def _unwind(self) -> None:
        """End a dead process's tasks now, so that their clean-up cannot run inside another."""
        for _ in range(_MAX_UNWINDING_ITERATIONS):
            if not self._tasks:
                break
            for task in list(self._tasks):
                task.cancel()
            self.iterate()


def run_on_new_loop(main: Coroutine[Any, Any, _T]) -> _T:
    """Do what `asyncio.run` does, for a simulated thread."""
    task, ended = EventLoop(current_process(), lambda: None).create_task(main), Event()
    task.add_done_callback(lambda _: ended.set())
    ended.wait()
    return cast(_T, task.result())
