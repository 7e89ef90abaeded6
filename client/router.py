"""Sends each command to its symbol's shard, on a pipeline for each, and follows symbols that move.

A command that is unanswered stays with the shard that it was sent to. Only one that this shard has
rejected as `wrong_shard` goes elsewhere. It is *held*, and so is every later one for its symbol,
until the old shard has answered all that it was sent. That keeps a symbol's commands in order.

A mass cancel with no symbol that is rejected goes to every shard again, once all have answered, and
spares the orders that each has accepted since its first answer. The account's earlier commands that
were held are such orders too, so a mass cancel for their symbols follows them.

A *job* is the commands of one `submit`. Most are sent by the thread that submits them. Those that
must wait for something, and all behind them, form a backlog for the router's own thread. While
nothing waits, a lone command for one symbol needs no job: it joins the last group on its pipeline.
"""

import itertools
import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Final

from quorumex.client.batches import MAX_BATCH_COMMANDS, Group, check_size
from quorumex.client.conditions import OLD_RULES, Conditions, has_conditions
from quorumex.client.errors import (
    NotAppliedError,
    OutcomeUnknownError,
    RefusedError,
    UnavailableError,
)
from quorumex.client.fast_encode import request_of
from quorumex.client.first_sends import FirstSend
from quorumex.client.futures import RunningFuture
from quorumex.client.gateways import RETRY_PAUSE_S, Gateways
from quorumex.client.jobs import (
    BY_GATEWAY,
    EVERY_SHARD,
    EVERY_SYMBOL,
    SPECIAL_ROUTES,
    WRONG_SHARD,
    Job,
    shard_of,
)
from quorumex.client.pipeline import THREAD_NAME, Pipeline
from quorumex.client.submissions import Submission, settle
from quorumex.client.throttle import Throttle
from quorumex.v1.commands_pb2 import Command, Result
from quorumex.v1.exchange_pb2 import GetSymbolMapResponse, TradeRequest

_MAX_WAITING_COMMANDS: Final = 20_000
_MAX_CACHED_SYMBOLS: Final = 100_000
_MAP_FRESH_S: Final = 1.0
_REFRESH_TIMEOUT_S: Final = 1.0
_CLOSED: Final = "the client has been closed"

_Answer = Future[Sequence[Result]]
_Held = tuple[Job, int]  # With the command's position in it.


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
        self.event_ends: dict[int, int] = {}  # By shard: the event after the last result's.
        self.conditions = Conditions()
        self._gateways = gateways
        self._with_events = with_events
        self._no_gaps = no_gaps
        self._cancels_first = cancels_first
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)  # The router's thread may have work.
        self._finished = threading.Condition(self._lock)  # Some commands have ended.
        self._map: GetSymbolMapResponse | None = None
        self._map_at = 0.0
        self._map_may_be_stale = False
        self._wants_rules = False  # It is time to fetch them again, though nothing waits for that.
        self._pipelines: dict[int, Pipeline] = {}
        self._pipelines_by_symbol: dict[str, Pipeline] = {}  # A cache, under the current map.
        self._last_groups: dict[Pipeline, tuple[Group, list[Submission]]] = {}
        self._numbers = itertools.count()
        self._backlog: deque[Job] = deque()
        self._held: dict[str, list[_Held]] = {}  # By route.
        self._rejected_by: set[int] = set()  # Shards that have answered `wrong_shard`.
        self._waiting_commands = 0  # In the backlog.
        self._open_jobs = 0
        self._is_at_gateway = False  # A SetAccount call is under way, and later jobs must wait.
        self._ended: str | None = None  # Why nothing more is sent.
        threading.Thread(target=self._run, name=THREAD_NAME, daemon=True).start()

    @property
    def pace(self) -> int:
        """The most commands that one batch should have under a rate limit, or 0 with no limit."""
        known = self._map
        return max(1, known.burst // known.shard_count) if known and known.burst else 0

    def connect(self, timeout_s: float | None = None) -> GetSymbolMapResponse:
        """Return the symbol map, fetching it first if there is none yet."""
        known = self._map or self._fetch_map(0, timeout_s or self._time_left_s())
        with self._changed:
            if self._map is None:
                self._map, self._map_at = known, time.monotonic()
            return self._map

    def has_room(self, route: str = EVERY_SHARD, is_cancel: bool = False) -> bool:
        """Whether a command with this route can be queued without passing a limit.

        A shard that is down fills up, and holds up only the commands that need it.
        """
        pipeline = self._pipelines_by_symbol.get(route)
        if pipeline is not None and not (self._backlog or self._held):
            return pipeline.has_room_for_cancel if is_cancel else pipeline.has_room
        with self._changed:
            if self._ended is not None or self._map is None:
                return self._ended is not None or self._waiting_commands < _MAX_WAITING_COMMANDS
            shards = self._shards_for(self._map, route)
            pipelines = (self._pipelines[shard] for shard in shards if shard in self._pipelines)
            most = self.pace or _MAX_WAITING_COMMANDS
            held = self._held.values() if route == EVERY_SHARD else [self._held.get(route, [])]
            waiting = self._waiting_commands + sum(map(len, held))
            return waiting < most and all(
                each.has_room_for_cancel if is_cancel else each.has_room for each in pipelines
            )

    def wait_for_room(self, route: str = EVERY_SHARD, is_cancel: bool = False) -> None:
        with self._changed:
            while not self.has_room(route, is_cancel):
                self._finished.wait(RETRY_PAUSE_S)

    def send(self, submission: Submission) -> None:
        """Queue one command, and settle it later. Never blocks, so call `wait_for_room` first."""
        with self._lock:
            known = self._map
            if known and submission.route not in SPECIAL_ROUTES and self._is_steady(known):
                self._send_directly(known, submission)
                return
        self._submit(self._job_for(submission))

    def _is_steady(self, known: GetSymbolMapResponse) -> bool:
        """Whether nothing is waiting or moving, and every shard takes conditions."""
        if self._backlog or self._held or self._is_at_gateway or self._map_may_be_stale:
            return False
        return self._ended is None and self.conditions.are_everywhere and not known.moving

    def _send_directly(self, known: GetSymbolMapResponse, submission: Submission) -> None:
        submission.number = next(self._numbers)
        self._open_jobs += 1
        first, route = submission.first_send, submission.route
        first_sent_ns = None if first is None else self.conditions.time_for(first, are_on=True)
        data = request_of(submission.kind, submission.body, first_sent_ns)
        pipeline = self._pipelines_by_symbol.get(route)
        if pipeline is None:
            if len(self._pipelines_by_symbol) >= _MAX_CACHED_SYMBOLS:
                self._pipelines_by_symbol.clear()
            pipeline = self._pipelines_by_symbol[route] = self._pipeline(shard_of(known, route))
        last = self._last_groups.get(pipeline)
        if last is not None and pipeline.extend(last[0], data):
            last[1].append(submission)
            return
        group = Group(bytearray(data), 1, math.inf, RunningFuture(), known.version)
        submissions = [submission]
        self._last_groups[pipeline] = group, submissions
        shard = shard_of(known, route)
        group.future.add_done_callback(partial(self._on_group_answer, shard, group, submissions))
        pipeline.add(group)
        self._refresh_if_due()

    def _on_group_answer(
        self, shard: int, group: Group, submissions: list[Submission], answer: _Answer
    ) -> None:
        """Settle the commands that were sent directly, and make a job of any that is misrouted."""
        outcomes = answer.exception() or answer.result()
        misrouted: list[Job] = []
        with self._lock:
            if isinstance(outcomes, BaseException):
                self._map_may_be_stale = True
                self._changed.notify_all()
            elif self._pipelines[shard].has_seen_wrong_shard:
                pairs = list(zip(submissions, outcomes, strict=True))
                submissions = [each for each, result in pairs if result.reason != WRONG_SHARD]
                outcomes = [result for _, result in pairs if result.reason != WRONG_SHARD]
                for each, result in pairs:
                    if result.reason == WRONG_SHARD:
                        misrouted.append(job := self._job_for(each))
                        job.number, job.deadline, job.parts = each.number, group.deadline, 1
                        self._record(shard, job, [0], [result])
        settle(submissions, outcomes, self.conditions)
        for job in misrouted:
            self._end_part(job)
        self._count_as_done(len(submissions))

    def _job_for(self, submission: Submission) -> Job:
        job = Job(request_of(submission.kind, submission.body), 1)
        job.first_send = submission.first_send
        job.future.add_done_callback(partial(self.settle, submission))
        return job

    def settle(self, submission: Submission, answer: _Answer) -> None:
        """Settle a command with the answer to a job that held only that."""
        settle([submission], answer.exception() or answer.result(), self.conditions)

    def submit(self, commands: Sequence[Command], *, skip_backlog: bool = False) -> _Answer:
        """Queue commands as one job, and return a future of their results.

        It never blocks, so call `wait_for_room` first. `SetAccount` must come alone. With
        `skip_backlog`, the job goes ahead of those that are waiting here.
        """
        data = _encoded(commands)
        check_size(data, len(commands))
        job = Job(data, len(commands))
        job.commands = commands
        return self._submit(job, skip_backlog=skip_backlog)

    def submit_encoded(
        self, data: bytes, count: int, *, may_have_conditions: bool = False
    ) -> _Answer:
        """Like `submit`, for an encoded TradeRequest that has `count` commands and nothing else.

        An empty job is a barrier: it is answered once every shard has logged something after it.
        """
        check_size(data, count)
        return self._submit(Job(data, count), is_plain=not may_have_conditions)

    def _submit(self, job: Job, *, skip_backlog: bool = False, is_plain: bool = False) -> _Answer:
        count = job.count
        with self._changed:
            job.number = next(self._numbers)
            job.deadline = time.monotonic() + self._gateways.timeout_s
            if not is_plain:
                self._check_freshness(job)
            self._open_jobs += 1
            job.parts = 1  # Until it has all been sent.
            if self._ended is not None:
                job.fail(NotAppliedError(f"not applied: {self._ended}"))
            elif self._map is None or not (skip_backlog or self._can_send_now(self._map, job)):
                self._backlog.append(job)
                self._waiting_commands += count
                self._changed.notify_all()
                return job.future
            else:
                self._send(self._map, job, range(count))
        self._end_part(job)
        return job.future

    def _check_freshness(self, job: Job) -> None:
        """Have the map fetched again if it is time to, or first if the job depends on it."""
        conditions = self.conditions
        if not conditions.are_everywhere:
            job.has_conditions = has_conditions(job.commands)
        if self._map is None:
            return
        if not conditions.are_everywhere and self._needs_fresh_map(self._map, job):
            self._map_may_be_stale = True
        else:
            self._refresh_if_due()

    def _refresh_if_due(self) -> None:
        if self.conditions.start_refresh():
            self._wants_rules = True
            self._changed.notify_all()

    def _needs_fresh_map(self, known: GetSymbolMapResponse, job: Job) -> bool:
        """Whether a job must wait for a new map, while some shard is thought to be on old rules."""
        if job.has_conditions or (job.first_send is not None and job.first_send.is_resent):
            return True
        if job.routes == [BY_GATEWAY]:
            return known.shard_count > 1
        # Under an old map a mass cancel would be resent, and those rules spare no later order.
        return EVERY_SYMBOL in job.routes and time.monotonic() > self._map_at + _MAP_FRESH_S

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
        with self._changed:
            self._finished.wait_for(lambda: not self._open_jobs)

    def close(self) -> None:
        """Fail whatever is still unanswered, and end the sessions."""
        self._end(_CLOSED)

    def _fetch_map(self, stale_version: int, timeout_s: float | None) -> GetSymbolMapResponse:
        known = self._gateways.symbol_map(stale_version, timeout_s)
        self.conditions.learn(known)
        return known

    def _can_send_now(self, known: GetSymbolMapResponse, job: Job) -> bool:
        return not (self._backlog or self._is_at_gateway or self._must_wait(known, job))

    def _time_left_s(self) -> float | None:
        """Return the time until the earliest deadline of a held or backlogged job, if any."""
        with self._changed:
            jobs = [job for held in self._held.values() for job, _ in held]
            due = min((job.deadline for job in (*jobs, *self._backlog)), default=None)
        return None if due is None else max(RETRY_PAUSE_S, due - time.monotonic())

    def _must_wait(self, known: GetSymbolMapResponse, job: Job) -> bool:
        """Whether the job cannot go straight to the shards.

        That is so while the map may be stale, for a `SetAccount` on several shards, and for a mass
        cancel that would overtake held commands.
        """
        if self._map_may_be_stale:
            return True
        if known.shard_count == 1 and not self._held:
            return False
        if job.routes == [BY_GATEWAY]:
            return known.shard_count > 1
        if EVERY_SYMBOL not in job.routes:
            return False
        # A move can take long, so only an account's own commands keep its mass cancel waiting.
        is_rerouting = self._held.keys() - {known.moving, EVERY_SYMBOL}
        stuck = {held.account_at(position) for held, position in self._held.get(known.moving, [])}
        return bool(is_rerouting) or not stuck.isdisjoint(map(job.account_at, range(job.count)))

    def _shards_for(self, known: GetSymbolMapResponse, route: str) -> Iterable[int]:
        is_for_all = route in (EVERY_SHARD, EVERY_SYMBOL)
        return range(known.shard_count) if is_for_all else (shard_of(known, route),)

    def _send(self, known: GetSymbolMapResponse, job: Job, positions: Sequence[int]) -> None:
        """Send the job's commands at these positions to their shards, or hold them.

        Call it with the lock held, and while the job has another part open.
        """
        if not self._prepare(known, job, positions):
            job.fail(NotAppliedError(OLD_RULES))
            return
        size = min(self.pace or MAX_BATCH_COMMANDS, MAX_BATCH_COMMANDS)
        is_plain = known.shard_count == 1 and not self._held and len(positions) == job.count <= size
        if is_plain or job.count == 0:
            for shard in range(known.shard_count):
                self._send_part(known, shard, job, positions, job.data)
            return
        by_shard: defaultdict[int, list[int]] = defaultdict(list)
        for position in positions:
            route = job.routes[position]
            is_moving = bool(route) and route == known.moving
            if route != EVERY_SYMBOL and (route in self._held or is_moving):
                self._hold(job, position)
                continue
            for shard in self._shards_for(known, route):
                by_shard[shard].append(position)
        for shard, routed in by_shard.items():
            for start in range(0, len(routed), size):
                part = routed[start : start + size]
                has_cutoffs = self.conditions.are_everywhere or self.conditions.are_on([shard])
                commands = [job.command_for(shard, each, with_cutoffs=has_cutoffs) for each in part]
                self._send_part(known, shard, job, part, _encoded(commands))

    def _prepare(self, known: GetSymbolMapResponse, job: Job, positions: Sequence[int]) -> bool:
        """Add the job's first-send time, and return whether its shards take all its conditions."""
        if job.first_send is None and not job.has_conditions:
            return True
        are_on = self.conditions.are_everywhere or self.conditions.are_on(
            shard for each in positions for shard in self._shards_for(known, job.routes[each])
        )
        if job.has_conditions and not are_on:
            return False
        if job.first_send is not None:
            if not self.conditions.add_to(job.commands[0], job.first_send, are_on=are_on):
                return False
            job.data = _encoded(job.commands)
        return True

    def _send_part(
        self,
        known: GetSymbolMapResponse,
        shard: int,
        job: Job,
        positions: Sequence[int],
        data: bytes,
    ) -> None:
        if self._ended is not None:
            job.fail(NotAppliedError(f"not applied: {self._ended}"))
            return
        job.parts += 1
        if known.shard_count > 1:
            job.expect_answers(positions)
        answer = self._pipeline(shard).submit_encoded(data, len(positions), known.version)
        answer.add_done_callback(partial(self._on_answer, shard, job, positions))

    def _pipeline(self, shard: int) -> Pipeline:
        if shard not in self._pipelines:
            known, pace = self.connect(), self.pace
            self._pipelines[shard] = Pipeline(
                self._gateways,
                with_events=self._with_events,
                shard=shard,
                no_gaps=self._no_gaps,
                pace=pace,
                throttle=Throttle(pace, known.shard_count)
                if pace and self._cancels_first
                else None,
            )
        return self._pipelines[shard]

    def _hold(self, job: Job, position: int) -> None:
        """Keep a command back until its route is known again."""
        held = self._held.setdefault(job.routes[position], [])
        if job.routes[position] not in (EVERY_SHARD, EVERY_SYMBOL) or (job, position) not in held:
            held.append((job, position))
            job.parts += 1
            self._changed.notify_all()

    def _on_answer(self, shard: int, job: Job, positions: Sequence[int], answer: _Answer) -> None:
        with self._changed:
            if error := answer.exception():
                job.fail(error)
                self._map_may_be_stale = (
                    True  # A shard that is down cannot say that a symbol has left.
                )
                self._changed.notify_all()
            elif results := answer.result():
                self.event_ends[shard] = results[-1].first_event + results[-1].event_count
                self._record(shard, job, positions, results)
        self._end_part(job)

    def _record(
        self, shard: int, job: Job, positions: Sequence[int], results: Sequence[Result]
    ) -> None:
        """Store a shard's results in the job, and hold any command rejected as `wrong_shard`."""
        is_whole = len(positions) == job.count and len(self._pipelines) == 1 and not job.answers
        suspects = results if self._pipelines[shard].has_seen_wrong_shard else ()
        if is_whole and WRONG_SHARD not in [result.reason for result in suspects]:
            job.whole = results
            return
        for position, result in zip(positions, results, strict=True):
            job.record(shard, position, result)
            if result.reason != WRONG_SHARD:
                continue
            if self._ended is None:
                self._rejected_by.add(shard)
                self._hold(job, position)
            else:
                job.fail(NotAppliedError(f"not applied: {self._ended}"))

    def _end_part(self, job: Job, error: BaseException | None = None) -> None:
        """Count one part of a job as finished, and resolve the job if that was its last."""
        with self._changed:
            if error is not None:
                job.fail(error)
            job.parts -= 1
            is_done = not job.parts
        if is_done:
            job.resolve()
            self._count_as_done(1)
        if job.error is not None and self._no_gaps:
            self._end(str(job.error).partition(": ")[2])

    def _count_as_done(self, count: int) -> None:
        with self._lock:
            self._open_jobs -= count
            self._finished.notify_all()

    def _end(self, cause: str) -> None:
        with self._changed:
            if self._ended is not None:
                return
            self._ended = cause
            self._changed.notify_all()
        self._give_up(float("inf"), cause)
        for pipeline in self._pipelines.values():
            pipeline.close()

    def _give_up(self, now: float, cause: str) -> None:
        """Fail the held and backlogged jobs whose deadline is at or before `now`."""
        with self._changed:
            late = [job for job in self._backlog if job.deadline <= now]
            self._backlog = deque(job for job in self._backlog if job.deadline > now)
            self._waiting_commands -= sum(job.count for job in late)
            for held in self._held.values():
                late += [job for job, _ in held if job.deadline <= now]
                held[:] = [(job, position) for job, position in held if job.deadline > now]
        for job in late:
            self._end_part(job, NotAppliedError(f"not applied: {cause}"))

    # The router's thread

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: (
                        self._ended is not None
                        or self._backlog
                        or self._held
                        or self._map_may_be_stale
                        or self._wants_rules
                    )
                )
            if self._ended is not None:
                return
            try:
                known = self.connect()
                if self._held or self._map_may_be_stale:
                    known = self._reroute(known)
            except UnavailableError as error:
                self._give_up(time.monotonic() + 3 * RETRY_PAUSE_S, str(error))
                continue
            except Exception as error:  # Such as a token that is refused, or cannot be had.
                self._give_up(float("inf"), str(error))
                time.sleep(RETRY_PAUSE_S)
                continue
            self._drain_backlog(known)
            if self._wants_rules:
                self._wants_rules = False
                with suppress(Exception):  # A later command will ask for another try.
                    self._fetch_map(0, _REFRESH_TIMEOUT_S)
            if self._held:
                self._give_up(time.monotonic(), "a symbol is still moving to another shard")
                time.sleep(RETRY_PAUSE_S)

    def _reroute(self, old: GetSymbolMapResponse) -> GetSymbolMapResponse:
        """Fetch the newest map, resend the held commands that it can route, and return it.

        The shards that those commands were meant for first answer all that they were sent.
        """
        try:
            new = self._fetch_map(old.version if self._held else 0, self._time_left_s())
        except Exception:
            self._map_may_be_stale = False
            raise
        new = new if new.version > old.version else old
        with self._changed:
            if self._ended is not None:
                return new
            sources, self._rejected_by, self._map = self._rejected_by, set(), new
            self._map_may_be_stale, self._map_at = False, time.monotonic()
            self._pipelines_by_symbol, self._last_groups = {}, {}
            for symbol in (*old.placed, *new.placed, new.moving):
                has_moved = shard_of(old, symbol) != shard_of(new, symbol)
                if has_moved or (symbol and symbol == new.moving != old.moving):
                    self._held.setdefault(symbol, [])
                    sources |= {shard_of(old, symbol)} & self._pipelines.keys()
            if new.shard_count > old.shard_count:  # A mass cancel must reach the new one in order.
                sources = set(self._pipelines)
            busy = [each for shard in sources if not (each := self._pipelines[shard]).is_idle]
            flushes = [pipeline.submit_encoded(b"", 0, old.version) for pipeline in busy]
        wait(flushes)
        with self._changed:
            stuck = (new.moving, EVERY_SYMBOL if new is old else None) if new.moving else ()
            routes = [route for route, held in self._held.items() if route not in stuck or not held]
            released = [pair for route in routes for pair in self._held.pop(route)]
            self._release(new, released)
        for job, _ in released:
            self._end_part(job)
        return new

    def _release(self, known: GetSymbolMapResponse, released: list[_Held]) -> None:
        """Send commands that were held, in their order. Call it with the lock held."""
        waiting = self._held.get(EVERY_SYMBOL, [])
        resent: defaultdict[str, dict[str, None]] = defaultdict(dict)  # Symbols, by account.
        in_order = sorted([*released, *waiting], key=_place)
        still_held = set(waiting)
        for job, position in in_order:
            route, account = job.routes[position], job.account_at(position)
            if route != EVERY_SYMBOL:
                self._send(known, job, [position])
                if route and route != EVERY_SHARD and route not in self._held:
                    resent[account][route] = None
                continue
            for symbol in resent[account]:
                data = _encoded([job.mass_cancel_in(symbol, position)])
                self._send_part(known, shard_of(known, symbol), job, [position], data)
            if (job, position) in still_held:
                continue
            moving = self._held.get(known.moving, [])
            if job.error is not None:  # A shard's cutoff may be missing.
                continue
            if job.awaits_answer(position) or any(
                _place(h) < (job.number, position) and h[0].account_at(h[1]) == account
                for h in moving
            ):
                self._hold(job, position)
            else:
                self._send(known, job, [position])

    def _drain_backlog(self, known: GetSymbolMapResponse) -> None:
        """Send the jobs of the backlog in order, until one of them has to wait."""
        while True:
            with self._changed:
                if not self._backlog:
                    return
                job = self._backlog[0]
                is_by_gateway = self._must_wait(known, job)
                if is_by_gateway and (self._held or job.routes != [BY_GATEWAY]):
                    return
                if is_by_gateway and self._open_jobs > len(self._backlog):  # Earlier ones go first.
                    self._finished.wait(RETRY_PAUSE_S)
                    continue
                self._backlog.popleft()
                self._waiting_commands -= job.count
                self._is_at_gateway = is_by_gateway
                if not is_by_gateway:
                    self._send(known, job, range(job.count))
            if is_by_gateway:
                self._set_account(job)
                self._is_at_gateway = False
            self._end_part(job)

    def _set_account(self, job: Job) -> None:
        try:
            job.whole = [self.set_account(job.commands[0], job.first_send)]
        except NotAppliedError as error:
            job.fail(error)
        except Exception as error:
            job.fail(OutcomeUnknownError(f"outcome unknown: {error}"))


def _place(held: _Held) -> tuple[int, int]:
    """Return a key that sorts commands in the order in which they were submitted."""
    return held[0].number, held[1]


def _encoded(commands: Sequence[Command]) -> bytes:
    return TradeRequest(commands=commands).SerializeToString()
