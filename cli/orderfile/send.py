"""Runs steps through a cluster, pipelined and in order, printing results as they arrive.

What is applied is always a prefix of the file. If the run fails, the error says where that ends.
"""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from queue import Queue

from quorumex.cli.errors import FailedError
from quorumex.cli.orderfile.printer import Printer
from quorumex.cli.orderfile.steps import Advance, Commands, ShowBook, Step
from quorumex.client.errors import OutcomeUnknownError, RefusedError
from quorumex.client.gateways import Gateways
from quorumex.client.pipeline import Pipeline
from quorumex.v1.commands_pb2 import Result
from quorumex.v1.exchange_pb2 import GetBookRequest, ListInstrumentsRequest
from quorumex.venue.views import MAX_BOOK_DEPTH

_MAX_UNPRINTED_STEPS = 64

_Sent = tuple[Commands, Future[Sequence[Result]]]


class Sender:
    """One thread reads and sends, so that a pause in the input never holds up the output."""

    def __init__(self, gateways: Gateways, printer: Printer) -> None:
        self._gateways = gateways
        self._printer = printer
        self._pipeline = Pipeline(gateways, with_events=True, no_gaps=True)
        self._to_print: Queue[Callable[[], None] | None] = Queue(_MAX_UNPRINTED_STEPS)
        self._unprinted: dict[int, _Sent] = {}  # By first line.
        self._sending = threading.Lock()  # So that nothing is sent but not yet listed there.
        self._done_through = 0  # The last line known to have been applied.
        self._next_event = 0  # The one after those of that line, or of a later `advance`.

    def run(self, steps: Iterable[Step], stopped: Callable[[str], None]) -> None:
        """If the run ends early, `stopped` is told how far it got, and the cause is raised."""
        try:
            with closing(self._pipeline):
                self._gateways.check_reachable()
                threading.Thread(target=self._feed, args=(steps,), daemon=True).start()
                while (print_next := self._to_print.get()) is not None:
                    print_next()
        except BaseException:
            stopped(self._how_far())
            raise

    def _feed(self, steps: Iterable[Step]) -> None:
        try:
            for step in steps:
                if isinstance(step, Commands):
                    self._pipeline.wait_for_room()
                    with self._sending:
                        future = self._pipeline.submit_encoded(step.request, len(step.lines))
                        self._unprinted[step.lines[0]] = step, future
                    self._to_print.put(partial(self._print_results, step, future))
                    continue
                self._pipeline.wait_until_idle()
                if isinstance(step, Advance):
                    time.sleep(step.ms / 1000)
                    self._to_print.put(partial(self._print_timed, step, self._end_of_events()))
                else:
                    self._to_print.put(self._fetch_book(step))
            self._to_print.put(None)
        except Exception as error:
            self._to_print.put(partial(_raise, error))

    def _fetch_book(self, step: ShowBook) -> Callable[[], None]:
        request = GetBookRequest(symbol=step.symbol, depth=MAX_BOOK_DEPTH)
        try:
            book = self._gateways.call(
                lambda gateway, left_s: gateway.exchange.GetBook(request, timeout=left_s)
            )
        except RefusedError as error:
            return partial(self._printer.no_book, step.line, step.symbol, error.reason, str(error))
        return partial(self._printer.book, step.line, step.symbol, book)

    def _print_results(self, step: Commands, future: Future[Sequence[Result]]) -> None:
        results = future.result()
        if any(len(result.events) < result.event_count for result in results):
            raise FailedError(f"the events of lines {step.lines[0]} on could not be fetched")
        self._done_through = step.lines[-1]
        self._next_event = results[-1].first_event + results[-1].event_count
        del self._unprinted[step.lines[0]]
        self._printer.results(step.lines, results)

    def _end_of_events(self) -> int:
        response = self._gateways.call(
            lambda gateway, left_s: gateway.exchange.ListInstruments(
                ListInstrumentsRequest(), timeout=left_s
            )
        )
        return response.cursor.sequence

    def _print_timed(self, step: Advance, end: int) -> None:
        """What has happened to the file's accounts since its last line."""
        first, self._next_event, ours = self._next_event, end, self._printer.accounts
        for event in self._gateways.events(first, end - first) if ours else ():
            kind = event.WhichOneof("kind")
            parties = (event.trade.buy, event.trade.sell) if kind == "trade" else ()
            for party in parties or (getattr(event, kind or "", None),):
                if getattr(party, "account", None) in ours:
                    self._printer.events(step.line, [event])
                    break

    def _how_far(self) -> str:
        done = doubtful = self._done_through
        with self._sending:
            sent = list(self._unprinted.values())
        for step, future in sent:
            if (error := future.exception()) is None:
                done = doubtful = step.lines[-1]
            elif isinstance(error, OutcomeUnknownError):
                doubtful = step.lines[-1]
        parts = [f"lines up to {done} were applied"] if done else []
        if doubtful > done:
            parts.append(f"lines {done + 1} to {doubtful} may have been applied")
        return "; ".join([*parts, "later lines were not"]) if parts else "no line was applied"


def _raise(error: Exception) -> None:
    raise error
