"""The short way for a lone command with one symbol, while nothing that it must follow is waiting.

It joins the last group on its shard's pipeline, and needs no job. So the futures, callbacks and
wake-ups between the router and the pipeline are paid for once for each group.
"""

import math
from functools import partial
from typing import Final

from quorumex.client.batches import Group
from quorumex.client.conditions import Conditions
from quorumex.client.dispatcher import Dispatcher
from quorumex.client.fast_encode import request_of
from quorumex.client.futures import RunningFuture
from quorumex.client.jobs import WRONG_SHARD, Answer, Job, shard_of
from quorumex.client.map_cache import MapCache
from quorumex.client.pipeline import Pipeline
from quorumex.client.submissions import Submission, settle, settle_one
from quorumex.v1.exchange_pb2 import GetSymbolMapResponse

_MAX_CACHED_SYMBOLS: Final = 100_000


class DirectSender:
    """Sends commands by one symbol map, to shards that all take conditions."""

    def __init__(self, dispatcher: Dispatcher, maps: MapCache, known: GetSymbolMapResponse) -> None:
        self.pipelines: dict[str, Pipeline] = {}  # By symbol, for those that have been used.
        self.moving = known.moving
        self._dispatcher = dispatcher
        self._maps = maps
        self._known = known
        self._last_groups: dict[Pipeline, Group] = {}

    def send(self, submission: Submission) -> None:
        """Queue a command on its pipeline. Call it with the router's lock held."""
        first, route = submission.first_send, submission.route
        time_ns = None if first is None else self._maps.conditions.time_for(first, are_on=True)
        data = request_of(submission.kind, submission.body, time_ns)
        pipeline = self.pipelines.get(route) or self._look_up(route)
        last = self._last_groups.get(pipeline)
        if last is not None and pipeline.extend(last, data, submission):
            return
        group = Group(bytearray(data), 1, math.inf, RunningFuture(), self._known.version)
        group.senders.append(submission)
        group.future.add_done_callback(partial(self._on_answer, pipeline, group))
        self._last_groups[pipeline] = group
        self._dispatcher.open_jobs += 1
        pipeline.add(group)
        self._maps.refresh_if_due()

    def _look_up(self, symbol: str) -> Pipeline:
        if len(self.pipelines) >= _MAX_CACHED_SYMBOLS:
            self.pipelines.clear()
        shard = shard_of(self._known, symbol)
        pipeline = self.pipelines[symbol] = self._dispatcher.pipeline(self._known, shard)
        return pipeline

    def _on_answer(self, pipeline: Pipeline, group: Group, answer: Answer) -> None:
        """Settle a group's commands, and make a job of any that is misrouted."""
        dispatcher, outcomes = self._dispatcher, answer.exception() or answer.result()
        submissions: list[Submission] = group.senders
        misrouted: list[Job] = []
        if isinstance(outcomes, BaseException):
            with dispatcher.lock:
                self._maps.mark_stale()  # A shard that is down cannot say that a symbol has left.
        elif pipeline.has_seen_wrong_shard:
            pairs = list(zip(submissions, outcomes, strict=True))
            submissions = [each for each, result in pairs if result.reason != WRONG_SHARD]
            outcomes = [result for _, result in pairs if result.reason != WRONG_SHARD]
            with dispatcher.lock:
                for each, result in pairs:
                    if result.reason == WRONG_SHARD:
                        misrouted.append(job := job_for(each, self._maps.conditions))
                        job.number, job.deadline, job.parts = each.number, group.deadline, 1
                        dispatcher.open_jobs += 1
                        dispatcher.record(pipeline.shard, job, [0], [result])
        settle(submissions, outcomes, self._maps.conditions)
        for job in misrouted:
            dispatcher.end_part(job)
        dispatcher.close_job()


def job_for(submission: Submission, conditions: Conditions) -> Job:
    """Return a job that settles this command, for when it cannot go the short way."""
    job = Job(request_of(submission.kind, submission.body), 1)
    job.first_send = submission.first_send
    job.future.add_done_callback(partial(settle_one, submission, conditions))
    return job
