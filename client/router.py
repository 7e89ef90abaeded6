"""Takes a client's commands, and sends each to its symbol's shard when it is its turn.

A *job* is the commands of one `submit`. Most are sent by the thread that submits them. Those that
must wait for something, and all behind them, form a backlog for the router's own thread, which also
fetches the symbol map and follows symbols that move.
"""

import itertools
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import wait
from typing import Final

from quorumex.client import rerouting
from quorumex.client.batches import check_size
from quorumex.client.direct import DirectSender, job_for
from quorumex.client.dispatcher import Dispatcher
from quorumex.client.errors import (
    NotAppliedError,
    OutcomeUnknownError,
    RefusedError,
    UnavailableError,
)
from quorumex.client.first_sends import FirstSend
from quorumex.client.gateways import RETRY_PAUSE_S, Gateways
from quorumex.client.jobs import (
    BY_GATEWAY,
    EVERY_SHARD,
    SPECIAL_ROUTES,
    Answer,
    Job,
    encoded,
    shards_for,
)
from quorumex.client.map_cache import MapCache
from quorumex.client.pipeline import THREAD_NAME, Pipeline
from quorumex.client.submissions import Submission
from quorumex.client.throttle import Throttle
from quorumex.v1.commands_pb2 import Command, Result
from quorumex.v1.exchange_pb2 import GetSymbolMapResponse

_MAX_WAITING_COMMANDS: Final = 20_000
_JOBS_AT_ONCE: Final = 2000  # With few, a busy sender would never let the backlog become empty.
_CLOSED: Final = "the client has been closed"


class Router:
    """Routes commands to the shards.

    With `no_gaps`, the first to fail ends all sending. With `cancels_first`, a cancel may overtake
    commands that a rate limit is holding back.
    """

    def __init__(
        self,
        gateways: Gateways,
        *,
        with_events: bool,
        no_gaps: bool = False,
        cancels_first: bool = False,
    ) -> None:
        self._gateways = gateways
        self._with_events = with_events
        self._no_gaps = no_gaps
        self._cancels_first = cancels_first
        self._lock = lock = threading.RLock()
        self._changed = changed = threading.Condition(lock)  # The router's thread may have work.
        self._maps = MapCache(gateways, changed)
        self._dispatcher = Dispatcher(self._maps, lock, changed, self._new_pipeline, self._failed)
        self._direct: DirectSender | None = None  # There is one for each map.
        self._numbers = itertools.count()
        self._backlog: deque[Job] = deque()
        self._waiting_commands = 0  # In the backlog.
        self._is_at_gateway = False  # A SetAccount call is under way, and later jobs must wait.
        self.conditions = self._maps.conditions
        self.event_ends = self._dispatcher.event_ends
        threading.Thread(target=self._run, name=THREAD_NAME, daemon=True).start()

    @property
    def pace(self) -> int:
        return self._maps.pace

    def connect(self, timeout_s: float | None = None) -> GetSymbolMapResponse:
        """Return the symbol map, fetching it first if there is none yet."""
        fetched = self._maps.known or self._maps.fetch(0, timeout_s or self._time_left_s())
        with self._lock:
            return self._maps.known or self._adopt(fetched)

    def has_room(self, route: str = EVERY_SHARD, is_cancel: bool = False) -> bool:
        """Whether a command with this route can be queued without passing a limit.

        A shard that is down fills up, and holds up only the commands that need it.
        """
        dispatcher, pipeline = self._dispatcher, self._direct and self._direct.pipelines.get(route)
        if pipeline and not self._backlog and route not in dispatcher.held:
            return pipeline.has_room(is_cancel)
        with self._lock:
            if dispatcher.ended is not None:
                return True
            if self._maps.known is None:
                return self._waiting_commands < _MAX_WAITING_COMMANDS
            routes = dispatcher.held if route == EVERY_SHARD else dispatcher.held.keys() & {route}
            waiting = self._waiting_commands + sum(len(dispatcher.held[each]) for each in routes)
            pipelines = map(dispatcher.pipelines.get, shards_for(self._maps.known, route))
            return waiting < (self.pace or _MAX_WAITING_COMMANDS) and all(
                each.has_room(is_cancel) for each in pipelines if each
            )

    def wait_for_room(self, route: str = EVERY_SHARD, is_cancel: bool = False) -> None:
        with self._lock:
            while not self.has_room(route, is_cancel):
                self._dispatcher.finished.wait(RETRY_PAUSE_S)

    def send(self, submission: Submission) -> None:
        """Queue one command, and settle it later. Never blocks, so call `wait_for_room` first."""
        dispatcher, route = self._dispatcher, submission.route
        with self._lock:
            direct = self._direct
            if (
                direct is not None
                and not (self._backlog or self._is_at_gateway or self._maps.may_be_stale)
                and not (route in SPECIAL_ROUTES or route in dispatcher.held or dispatcher.draining)
                and route != direct.moving
                and self.conditions.are_everywhere
                and dispatcher.ended is None
            ):
                submission.number = next(self._numbers)
                direct.send(submission)
                return
        self._submit(job_for(submission, self.conditions))

    def submit(self, commands: Sequence[Command], *, skip_backlog: bool = False) -> Answer:
        """Queue commands as one job, and return a future of their results.

        It never blocks, so call `wait_for_room` first. `SetAccount` must come alone. With
        `skip_backlog`, the job goes ahead of those that are waiting here.
        """
        data = encoded(commands)
        check_size(data, len(commands))
        job = Job(data, len(commands))
        job.commands = commands
        return self._submit(job, skip_backlog=skip_backlog)

    def submit_encoded(
        self, data: bytes, count: int, *, may_have_conditions: bool = False
    ) -> Answer:
        """Like `submit`, for an encoded TradeRequest that has `count` commands and nothing else.

        An empty job is a barrier: it is answered once every shard has logged something after it.
        """
        check_size(data, count)
        return self._submit(Job(data, count), is_plain=not may_have_conditions)

    def set_account(self, command: Command, first_send: FirstSend | None = None) -> Result:
        """Execute a `SetAccount` as a unary call, ahead of anything that is waiting.

        It returns once every shard has the change. Every attempt has the same version, so none
        can undo a change that is made meanwhile.
        """
        request, first = command.set_account, first_send or FirstSend(b"")
        first.version = first.version or self.conditions.read_version(self._gateways, command)
        request.version = str(first.version or "")
        try:
            return self._gateways.call(
                lambda gateway, left_s: gateway.admin.SetAccount(request, timeout=left_s)
            ).result
        except RefusedError as error:
            if error.reason != "forbidden":
                raise
            return Result(reason=error.reason, message=str(error))

    def wait_until_idle(self) -> None:
        with self._lock:
            self._dispatcher.finished.wait_for(lambda: not self._dispatcher.open_jobs)

    def close(self) -> None:
        """Fail whatever is still unanswered, and end the sessions."""
        self._end(_CLOSED)

    def _submit(self, job: Job, *, skip_backlog: bool = False, is_plain: bool = False) -> Answer:
        dispatcher = self._dispatcher
        with self._lock:
            job.number = next(self._numbers)
            job.deadline = time.monotonic() + self._gateways.timeout_s
            if not is_plain:
                self._maps.check_for(job)
            dispatcher.open_jobs += 1
            job.parts = 1  # Until it has all been sent.
            known = self._maps.known
            if dispatcher.ended is not None:
                job.fail(NotAppliedError(f"not applied: {dispatcher.ended}"))
            elif known is None or not (skip_backlog or self._can_send_now(known, job)):
                self._backlog.append(job)
                self._waiting_commands += job.count
                self._changed.notify_all()
                return job.future
            else:
                dispatcher.send(known, job, range(job.count))
        dispatcher.end_part(job)
        return job.future

    def _can_send_now(self, known: GetSymbolMapResponse, job: Job) -> bool:
        return not (self._backlog or self._is_at_gateway or self._must_wait(known, job))

    def _must_wait(self, known: GetSymbolMapResponse, job: Job) -> bool:
        """Whether the job cannot go straight to the shards.

        That is so while the map may be stale, for a `SetAccount` on several shards, and for a mass
        cancel that would overtake held commands. It is also so for an enable on one shard: in a
        session it would have no version, and could undo a disable made after it was given up.
        """
        if self._maps.may_be_stale or (job.is_enable and self.conditions.are_everywhere):
            return True
        if known.shard_count == 1 and not self._dispatcher.held:
            return False
        if job.routes == [BY_GATEWAY]:
            return known.shard_count > 1
        return rerouting.would_overtake_held(self._dispatcher, known, job)

    def _time_left_s(self) -> float | None:
        """Return the time until the earliest deadline of a held or backlogged job, if any."""
        with self._lock:
            jobs = [job for held in self._dispatcher.held.values() for job, _ in held]
            due = min((job.deadline for job in (*jobs, *self._backlog)), default=None)
        return None if due is None else max(RETRY_PAUSE_S, due - time.monotonic())

    def _adopt(self, known: GetSymbolMapResponse) -> GetSymbolMapResponse:
        self._maps.adopt(known)
        self._direct = DirectSender(self._dispatcher, self._maps, known)
        return known

    def _new_pipeline(self, known: GetSymbolMapResponse, shard: int) -> Pipeline:
        pace = self.pace
        return Pipeline(
            self._gateways,
            with_events=self._with_events,
            shard=shard,
            no_gaps=self._no_gaps,
            pace=pace,
            throttle=Throttle(pace, known.shard_count) if pace and self._cancels_first else None,
        )

    def _failed(self, error: BaseException) -> None:
        if self._no_gaps:
            self._end(str(error).partition(": ")[2])

    def _end(self, cause: str) -> None:
        with self._lock:
            if self._dispatcher.ended is not None:
                return
            self._dispatcher.ended = cause
            self._changed.notify_all()
        self._give_up(float("inf"), cause)
        for pipeline in self._dispatcher.pipelines.values():
            pipeline.close()

    def _give_up(self, now: float, cause: str) -> None:
        """Fail the held and backlogged jobs whose deadline is at or before `now`."""
        with self._lock:
            late = [job for job in self._backlog if job.deadline <= now]
            self._backlog = deque(job for job in self._backlog if job.deadline > now)
            self._waiting_commands -= sum(job.count for job in late)
            late += self._dispatcher.take_late(now)
        for job in late:
            self._dispatcher.end_part(job, NotAppliedError(f"not applied: {cause}"))

    # The router's thread

    def _run(self) -> None:
        dispatcher, maps = self._dispatcher, self._maps
        while True:
            with self._lock:
                self._changed.wait_for(
                    lambda: (
                        dispatcher.ended is not None
                        or self._backlog
                        or dispatcher.held
                        or maps.may_be_stale
                        or maps.wants_rules
                    )
                )
            if dispatcher.ended is not None:
                return
            try:
                known = self.connect()
                if dispatcher.held or maps.may_be_stale:
                    known = self._reroute(known)
            except UnavailableError as error:
                self._give_up(time.monotonic() + 3 * RETRY_PAUSE_S, str(error))
                continue
            except Exception as error:  # Such as a token that is refused, or cannot be had.
                self._give_up(float("inf"), str(error))
                time.sleep(RETRY_PAUSE_S)
                continue
            self._drain_backlog(known)
            maps.fetch_rules_if_wanted()
            if dispatcher.held:
                self._give_up(time.monotonic(), "a symbol is still moving to another shard")
                time.sleep(RETRY_PAUSE_S)

    def _reroute(self, old: GetSymbolMapResponse) -> GetSymbolMapResponse:
        """Fetch the newest map, resend the held commands that it can route, and return it."""
        dispatcher = self._dispatcher
        try:
            new = self._maps.fetch(old.version if dispatcher.held else 0, self._time_left_s())
        except Exception:
            self._maps.may_be_stale = False
            raise
        new = new if new.version > old.version else old
        with self._lock:
            if dispatcher.ended is not None:
                return new
            self._adopt(new)
            barriers = rerouting.flush(dispatcher, old, new)
        wait(barriers)
        with self._lock:
            released = rerouting.release(dispatcher, old, new)
        for job in released:
            dispatcher.end_part(job)
        return new

    def _drain_backlog(self, known: GetSymbolMapResponse) -> None:
        """Send the jobs of the backlog in order, until one of them has to wait."""
        dispatcher = self._dispatcher
        while True:
            if self._send_from_backlog(known):
                continue
            with self._lock:
                if not self._backlog or dispatcher.held or self._backlog[0].routes != [BY_GATEWAY]:
                    return
                if not self._must_wait(known, self._backlog[0]):
                    continue
                if dispatcher.open_jobs > len(self._backlog):
                    dispatcher.finished.wait(RETRY_PAUSE_S)  # Earlier ones go first.
                    continue
                job, self._is_at_gateway = self._take_from_backlog(), True
            self._set_account(job)
            self._is_at_gateway = False
            dispatcher.end_part(job)

    def _send_from_backlog(self, known: GetSymbolMapResponse) -> bool:
        """Send the first jobs that can go straight to the shards. Return whether there were any."""
        sent: list[Job] = []
        with self._lock:
            while self._backlog and len(sent) < _JOBS_AT_ONCE:
                if self._must_wait(known, self._backlog[0]):
                    break
                sent.append(job := self._take_from_backlog())
                self._dispatcher.send(known, job, range(job.count))
                if job.error is not None:  # With `no_gaps`, nothing may follow it.
                    break
        for job in sent:
            self._dispatcher.end_part(job)
        return bool(sent)

    def _take_from_backlog(self) -> Job:
        self._waiting_commands -= self._backlog[0].count
        return self._backlog.popleft()

    def _set_account(self, job: Job) -> None:
        try:
            job.whole = [self.set_account(job.commands[0], job.first_send)]
        except NotAppliedError as error:
            job.fail(error)
        except Exception as error:
            job.fail(OutcomeUnknownError(f"outcome unknown: {error}"))
