"""The SDK's future behaves as the standard library's does once that is running."""

import asyncio
import threading
from concurrent.futures import (
    FIRST_COMPLETED,
    FIRST_EXCEPTION,
    Future,
    InvalidStateError,
    as_completed,
    wait,
)

import pytest

from quorumex.client.futures import RunningFuture


def standard():
    future = Future()
    future.set_running_or_notify_cancel()
    return future


@pytest.fixture(params=[standard, RunningFuture])
def make(request):
    return request.param


def test_its_states(make):
    future = make()
    assert isinstance(future, Future)
    assert (future.cancel(), future.running(), future.done()) == (False, True, False)
    assert "state=running" in repr(future)
    for read in (future.result, future.exception):
        with pytest.raises(TimeoutError):
            read(timeout=0.001)
    future.set_result(7)
    assert (future.result(), future.exception()) == (7, None)
    assert (future.cancelled(), future.running(), future.done()) == (False, False, True)
    assert "returned int" in repr(future)
    with pytest.raises(InvalidStateError):
        future.set_exception(OSError())


def test_callbacks_run_in_order_even_after_one_raises(make, caplog):
    future, seen = make(), []
    for callback in (lambda _: seen.append(1), lambda _: 1 / 0, lambda _: seen.append(2)):
        future.add_done_callback(callback)
    future.set_exception(OSError("broken"))
    future.add_done_callback(seen.append)
    assert seen == [1, 2, future]
    assert "ZeroDivisionError" in caplog.text
    with pytest.raises(OSError, match="broken"):
        future.result()


@pytest.mark.parametrize("until", [FIRST_COMPLETED, FIRST_EXCEPTION])
def test_waiting_for_the_first(make, until):
    failing, pending = make(), make()
    threading.Timer(0.01, failing.set_exception, [OSError()]).start()
    assert wait([failing, pending], return_when=until) == ({failing}, {pending})


def test_many_threads_wait_while_another_resolves(make):
    futures, seen = [make() for _ in range(3000)], []
    readers = (
        lambda: seen.append(len(wait(futures).done)),
        lambda: seen.append(len(list(as_completed(futures)))),
        lambda: seen.append(sum(future.result() for future in futures)),
    )
    threads = [threading.Thread(target=reader) for reader in readers]
    for thread in threads:
        thread.start()
    for future in futures:
        future.set_result(1)
    for thread in threads:
        thread.join()
    assert seen == [3000] * 3


def test_asyncio_can_wrap_it(make):
    async def wrapped():
        future = make()
        threading.Timer(0.01, future.set_result, [7]).start()
        return await asyncio.wrap_future(future)

    assert asyncio.run(wrapped()) == 7
