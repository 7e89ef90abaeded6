"""Resends the commands that a symbol's move has held up, in their order.

A command that is unanswered stays with the shard that it was sent to. Only one that this shard has
rejected as `wrong_shard` goes elsewhere. It is *held*, and so is every later one for its symbol,
until the old shard has answered all that it was sent. That keeps a symbol's commands in order.
A map does not show that a symbol has been away and come back, but its shard then rejects what was
routed before. So if a new map is that much newer, each shard first answers all that it was sent.

A mass cancel with no symbol that is rejected goes to every shard again, once all have answered, and
spares the orders that each has accepted since its first answer. The account's earlier commands that
were held are such orders too, so a mass cancel for their symbols follows them.

Call these functions with the router's lock held.
"""

from collections import defaultdict
from typing import Final

from quorumex.client.dispatcher import Dispatcher, Held
from quorumex.client.jobs import EVERY_SHARD, EVERY_SYMBOL, Answer, Job, encoded, shard_of
from quorumex.v1.exchange_pb2 import GetSymbolMapResponse

_VERSIONS_THERE_AND_BACK: Final = 4  # A move's beginning and its end each make a new map.


def would_overtake_held(dispatcher: Dispatcher, known: GetSymbolMapResponse, job: Job) -> bool:
    """Whether the job has a mass cancel that must wait for commands that are held."""
    if EVERY_SYMBOL not in job.routes:
        return False
    # A move can take long, so only an account's own commands keep its mass cancel waiting.
    is_rerouting = dispatcher.held.keys() - {known.moving, EVERY_SYMBOL}
    stuck = {held.account_at(position) for held, position in dispatcher.held.get(known.moving, [])}
    return bool(is_rerouting) or not stuck.isdisjoint(map(job.account_at, range(job.count)))


def flush(
    dispatcher: Dispatcher, old: GetSymbolMapResponse, new: GetSymbolMapResponse
) -> list[Answer]:
    """Start to hold the symbols that have moved, and send a barrier to each shard that had one.

    Returns the barriers' futures. Once those are done, call `release`.
    """
    pipelines = dispatcher.pipelines
    sources, dispatcher.rejected_by = dispatcher.rejected_by, set()
    for symbol in (*old.placed, *new.placed, new.moving):
        has_moved = shard_of(old, symbol) != shard_of(new, symbol)
        if has_moved or (symbol and symbol == new.moving != old.moving):
            dispatcher.held.setdefault(symbol, [])
            sources |= {shard_of(old, symbol)} & pipelines.keys()
    if new.shard_count > old.shard_count:  # A mass cancel must reach the new one in order.
        sources = set(pipelines)
    if new.version >= old.version + _VERSIONS_THERE_AND_BACK:
        for shard in [shard for shard, pipeline in pipelines.items() if not pipeline.is_idle]:
            dispatcher.drain(shard, old.version)
    busy = [each for shard in sources if not (each := pipelines[shard]).is_idle]
    return [pipeline.submit_encoded(b"", 0, old.version) for pipeline in busy]


def release(
    dispatcher: Dispatcher, old: GetSymbolMapResponse, new: GetSymbolMapResponse
) -> list[Job]:
    """Resend the held commands that the new map can route, and return a job for each.

    The caller must end a part of each of those jobs.
    """
    stuck = (new.moving, EVERY_SYMBOL if new is old else None) if new.moving else ()
    routes = [route for route, held in dispatcher.held.items() if route not in stuck or not held]
    released = [pair for route in routes for pair in dispatcher.held.pop(route)]
    _resend(dispatcher, new, released)
    return [job for job, _ in released]


def _resend(dispatcher: Dispatcher, known: GetSymbolMapResponse, released: list[Held]) -> None:
    waiting = dispatcher.held.get(EVERY_SYMBOL, [])
    resent: defaultdict[str, dict[str, None]] = defaultdict(dict)  # Symbols, by account.
    in_order = sorted([*released, *waiting], key=_place)
    still_held = set(waiting)
    for job, position in in_order:
        route, account = job.routes[position], job.account_at(position)
        if route != EVERY_SYMBOL:
            dispatcher.send(known, job, [position])
            if route and route != EVERY_SHARD and route not in dispatcher.held:
                resent[account][route] = None
            continue
        lacks_cutoff = job.awaits_answer(position)  # The cancels of single symbols give none.
        for symbol in resent[account]:
            data = encoded([job.mass_cancel_in(symbol, position)])
            dispatcher.send_part(known, shard_of(known, symbol), job, [position], data)
        if (job, position) in still_held:
            continue
        moving = dispatcher.held.get(known.moving, [])
        if job.error is not None:  # A shard's cutoff may be missing.
            continue
        follows_held = any(
            _place(h) < (job.number, position) and h[0].account_at(h[1]) == account for h in moving
        )
        if lacks_cutoff or follows_held or dispatcher.draining:
            dispatcher.hold(job, position)
        else:
            dispatcher.send(known, job, [position])


def _place(held: Held) -> tuple[int, int]:
    """Return a key that sorts commands in the order in which they were submitted."""
    return held[0].number, held[1]
