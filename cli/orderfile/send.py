"""Runs an order file through a cluster, pipelined and in order, for `quorumex send`.

Results are printed as they arrive. On each shard, what is applied is always a prefix of the file.
If the run fails, the error says which lines are certain.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import groupby
from queue import Queue

from quorumex.cli.errors import FailedError
from quorumex.cli.orderfile.printer import Printer
from quorumex.cli.orderfile.steps import (
    Advance,
    Commands,
    Show,
    ShowBand,
    ShowOrders,
    ShowSchedule,
    Step,
)
from quorumex.client import instruments, open_orders
from quorumex.client.errors import NotAppliedError, OutcomeUnknownError, QuorumexError, RefusedError
from quorumex.client.gateways import Gateways
from quorumex.client.router import Router
from quorumex.v1.commands_pb2 import Command, Result
from quorumex.v1.events_pb2 import Event
from quorumex.v1.exchange_pb2 import GetBookRequest, TradeRequest
from quorumex.venue.schema.reads import MAX_BOOK_DEPTH

_MAX_UNPRINTED_STEPS = 64
_ACCOUNTS_AT_ONCE = 64

_FutureResults = Future[Sequence[Result]]


class Sender:
    """Sends steps to a cluster, and prints their results.

    A separate thread reads and sends, so that a pause in the input never holds up the output.
    """

    def __init__(self, gateways: Gateways, printer: Printer) -> None:
        self._gateways = gateways
        self._printer = printer
        self._router = Router(gateways, with_events=True, no_gaps=True)
        self._to_print: Queue[Callable[[], None] | None] = Queue(_MAX_UNPRINTED_STEPS)
        self._unprinted: dict[int, tuple[Sequence[int], _FutureResults]] = {}  # By first line.
        self._sending = threading.Lock()  # Makes sending and adding to `_unprinted` atomic.
        self._done_through = 0  # The last line known to have been applied.
        self._seen: dict[int, int] = {}  # By shard: the end of the last events read from its log.

    def run(self, steps: Iterable[Step], stopped: Callable[[str], None]) -> None:
        """Send every step, and print the results in order.

        If the run ends early, `stopped` is told how far it got, and the cause is raised.
        """
        try:
            with closing(self._router):
                self._gateways.check_reachable()
                self._router.connect()
                threading.Thread(target=self._send_steps, args=(steps,), daemon=True).start()
                while (print_next := self._to_print.get()) is not None:
                    print_next()
        except BaseException:
            stopped(self._describe_progress())
            raise

    def _send_steps(self, steps: Iterable[Step]) -> None:
        """Send each step, and queue a function that prints its outcome. None ends the queue."""
        try:
            for step in steps:
                if isinstance(step, Commands):
                    self._send(step)
                    continue
                self._router.wait_until_idle()
                if isinstance(step, Advance):
                    time.sleep(step.ms / 1000)
                    ranges = self._new_ranges(self._router.event_ends)
                    self._to_print.put(partial(self._print_timer_events, step, ranges))
                else:
                    self._to_print.put(self._fetch(step))
            self._to_print.put(None)
        except Exception as error:
            self._to_print.put(partial(_raise, error))

    def _send(self, step: Commands) -> None:
        is_sharded, pace = self._router.connect().shard_count > 1, self._router.pace
        if not (is_sharded or pace):
            self._submit(step.lines, step.request)
            return
        pairs = zip(step.lines, TradeRequest.FromString(step.request).commands, strict=True)
        for is_account, run in groupby(
            pairs, lambda p: is_sharded and p[1].HasField("set_account")
        ):
            for part in _split(list(run), 0 if is_account else pace or len(step.lines)):
                lines, commands = [line for line, _ in part], [command for _, command in part]
                if is_account:
                    self._set_accounts(lines, commands)
                else:
                    self._submit(lines, TradeRequest(commands=commands).SerializeToString())

    def _submit(self, lines: Sequence[int], request: bytes) -> None:
        self._router.wait_for_room()
        with self._sending:
            future = self._router.submit_encoded(request, len(lines), may_have_conditions=True)
            self._unprinted[lines[0]] = lines, future
        self._to_print.put(partial(self._print_results, lines, future))

    def _set_accounts(self, lines: list[int], commands: list[Command]) -> None:
        """Apply account changes on a sharded cluster, once all earlier commands are done.

        Gateways carry these to every shard, so what they cause there is read from the event logs.
        """
        self._router.submit([]).result()
        future: _FutureResults = Future()
        with self._sending:
            self._unprinted[lines[0]] = lines, future
        try:
            shards = range(self._router.connect().shard_count if _disables(commands[0]) else 0)
            starts = {shard: self._gateways.next_event(shard) for shard in shards}
            with ThreadPoolExecutor(_ACCOUNTS_AT_ONCE) as threads:
                results = list(threads.map(self._router.set_account, commands))
            if starts and not results[0].reason:
                self._add_caused_events(results[0], commands[0].set_account.account, starts)
            future.set_result(results)
        except QuorumexError as error:
            future.set_exception(OutcomeUnknownError(str(error)))
            raise
        self._to_print.put(partial(self._print_results, lines, future))

    def _add_caused_events(self, result: Result, account: str, starts: dict[int, int]) -> None:
        """Give a kill switch's result the change itself, and then what it caused on any shard."""
        events = list(self._events(self._new_ranges(starts)))
        if result.events_omitted:
            result.events.extend(each for each in events if each.account_changed.account == account)
            result.events_omitted = False
        del result.events[1:]
        result.events.extend(_order_events(events))

    def _fetch(self, step: Show) -> Callable[[], None]:
        """Read what a step asks to be shown, and return a function that prints it."""
        gateways, printer, symbol = self._gateways, self._printer, step.symbol
        try:
            if isinstance(step, ShowBand | ShowSchedule):
                show = printer.band if isinstance(step, ShowBand) else printer.schedule
                return partial(show, step.line, instruments.details(gateways, symbol))
            if isinstance(step, ShowOrders) and step.account:
                orders, _ = open_orders.of_account(gateways, step.account, symbol)
                return partial(printer.orders, step.line, orders)
            if isinstance(step, ShowOrders):
                return partial(printer.orders, step.line, open_orders.of_symbol(gateways, symbol))
            request = GetBookRequest(symbol=symbol, depth=MAX_BOOK_DEPTH)
            book = gateways.call(lambda to, left_s: to.exchange.GetBook(request, timeout=left_s))
            return partial(printer.book, step.line, symbol, book)
        except RefusedError as error:
            return partial(printer.not_shown, step.line, symbol, error.reason, str(error))

    def _print_results(self, lines: Sequence[int], future: _FutureResults) -> None:
        results = future.result()
        self._done_through = lines[-1]
        del self._unprinted[lines[0]]
        if any(result.events_omitted for result in results):
            which = f"lines {lines[0]} to {lines[-1]}"
            raise FailedError(f"{which} were applied, but their events could not be fetched")
        self._printer.results(lines, results)

    def _new_ranges(self, starts: dict[int, int]) -> dict[int, range]:
        """Return, by shard, the sequence numbers from `starts` until now that are still unread."""
        ranges = {
            shard: range(max(start, self._seen.get(shard, 0)), self._gateways.next_event(shard))
            for shard, start in sorted(starts.items())
        }
        self._seen |= {shard: numbers.stop for shard, numbers in ranges.items()}
        return ranges

    def _events(self, ranges: dict[int, range]) -> Iterator[Event]:
        for shard, numbers in ranges.items():
            yield from self._gateways.events(numbers.start, len(numbers), shard)

    def _print_timer_events(self, step: Advance, ranges: dict[int, range]) -> None:
        """Print what happened to the file's accounts during an `advance`."""
        ours = self._printer.accounts
        for event in self._events(ranges) if ours else ():
            if any(getattr(party, "account", None) in ours for party in _parties(event)):
                self._printer.events(step.line, [event])

    def _describe_progress(self) -> str:
        """Say which lines were applied, which may have been, and which were not."""
        done = uncertain = self._done_through
        with self._sending:
            sent = list(self._unprinted.values())
        is_unbroken = True
        for lines, future in sent:
            error = future.exception() if future.done() else OutcomeUnknownError()
            if is_unbroken := is_unbroken and error is None:
                done = lines[-1]
            if not isinstance(error, NotAppliedError):
                uncertain = lines[-1]
        parts = [f"lines up to {done} were applied"] if done else []
        if uncertain > done:
            parts.append(f"lines {done + 1} to {uncertain} may have been applied")
        return "; ".join([*parts, "later lines were not"]) if parts else "no line was applied"


def _split(run: list[tuple[int, Command]], size: int) -> Iterator[list[tuple[int, Command]]]:
    """Split (line, command) pairs into parts of `size`.

    A size of 0 is for account changes: each part then holds those whose order cannot matter.
    """
    part: list[tuple[int, Command]] = []
    accounts: set[str] = set()
    for line, command in run:
        clashes = part and not size and (_disables(command) or _disables(part[0][1]))
        if clashes or (len(part) == size if size else command.set_account.account in accounts):
            yield part
            part, accounts = [], set()
        part.append((line, command))
        accounts.add(command.set_account.account)
    yield part


def _disables(command: Command) -> bool:
    return command.set_account.HasField("enabled") and not command.set_account.enabled


def _parties(event: Event) -> Sequence[object]:
    """Return both sides of a trade, or the body of any other event."""
    kind = event.WhichOneof("kind") or ""
    return (event.trade.buy, event.trade.sell) if kind == "trade" else (getattr(event, kind, None),)


def _order_events(events: Iterable[Event]) -> list[Event]:
    return [event for event in events if hasattr(_parties(event)[0], "client_order_id")]


def _raise(error: Exception) -> None:
    raise error
