"""Serves the unary RPCs that carry a command, routing each as api/commands.py says."""

import asyncio
from functools import partial
from typing import Any, Final

from google.protobuf.message_factory import GetMessageClass
from msgspec.structs import replace

from quorumex.api.commands import COMMANDS, CommandSpec, Routing
from quorumex.api.results import merge_results
from quorumex.gateway.auth import command_access
from quorumex.gateway.auth.rate_limits import RateLimiter
from quorumex.gateway.call import Call
from quorumex.gateway.codec import to_api, to_venue
from quorumex.gateway.errors import CallError, Outcome
from quorumex.gateway.shards.batcher import OnBehalfOf
from quorumex.gateway.shards.pool import ShardPool, from_each
from quorumex.gateway.shards.reconciler import Reconciler
from quorumex.gateway.transport.grpc_handlers import Method
from quorumex.v1 import admin_pb2, commands_pb2, exchange_pb2
from quorumex.venue.schema import commands, reads
from quorumex.venue.schema.commands import ActAs, Command, Note
from quorumex.venue.schema.internal_commands import Forbidden
from quorumex.venue.schema.reject_reasons import WRONG_SHARD
from quorumex.venue.schema.symbol_map import OWNER

SERVICES: Final = (
    exchange_pb2.DESCRIPTOR.services_by_name["ExchangeService"],
    admin_pb2.DESCRIPTOR.services_by_name["AdminService"],
)

_SPECS: Final = {spec.rpc: spec for spec in COMMANDS}
_MAY_GO_TO_ALL: Final = (Routing.EVERY_SHARD, Routing.SYMBOL_OR_ALL)
_SYNC_TIMEOUT_S: Final = 5.0
_SYNC_POLL_S: Final = 0.005


class UnaryCommands:
    """The handlers for the command RPCs of both ExchangeService and AdminService."""

    def __init__(
        self, shards: ShardPool, reconciler: Reconciler, rate_limiter: RateLimiter
    ) -> None:
        self._shards = shards
        self._reconciler = reconciler
        self._rate_limiter = rate_limiter

    def methods(self) -> dict[str, Method]:
        """Return a handler for each command in the table, by RPC name."""
        return {
            method.name: partial(
                self._serve, _SPECS[method.name], GetMessageClass(method.output_type)
            )
            for service in SERVICES
            for method in service.methods
            if method.name in _SPECS
        }

    async def _serve(self, spec: CommandSpec, response: Any, request: Any, call: Call) -> Any:
        """Authorize, rate limit and route one command, and return its result in a `response`."""
        given = [commands_pb2.Command(**{spec.kind: request})]
        batch, principal, deadline = to_venue.translate(given), call.principal, call.deadline()
        try:
            demand = command_access.screen(principal, batch)
            if principal.tier is not None:
                self._rate_limiter.take(principal.tier, demand)
            if isinstance(command := batch[0], Forbidden):
                raise CallError.forbidden(command.message)
        except CallError as error:
            error.outcome = Outcome.NOT_APPLIED
            raise
        await self._shards.wait_for_map(deadline, Outcome.NOT_APPLIED)
        notes, routing = command_access.notes(principal, given, batch), spec.routing
        if routing is Routing.ACCOUNT_SYNC:
            return response(result=await self._set_account(command, call, notes))
        symbol = _symbol_of(command, routing)
        if not symbol and routing in _MAY_GO_TO_ALL:
            return response(result=await self._execute_on_all(command, call, notes))
        while True:
            result = await self._execute_on(self._shards.map.shard_of(symbol), command, call, notes)
            if result.reason != WRONG_SHARD:
                return response(result=result)
            await self._shards.await_new_route(deadline, result.message, Outcome.NOT_APPLIED)

    async def _execute_on(
        self, shard: int, command: Command, call: Call, notes: list[Note]
    ) -> commands_pb2.Result:
        principal = call.principal
        act_as = ActAs(self._shards.map.version, principal.tenant, principal.operator)
        sender = OnBehalfOf(act_as, to_api.visibility_of(principal), notes[:])
        notes.clear()  # Only the first attempt on the first shard carries the audit note.
        return (await self._shards.execute(shard, [command], call.deadline(), sender))[0]

    async def _execute_on_all(
        self, command: Command, call: Call, notes: list[Note]
    ) -> commands_pb2.Result:
        """Execute a command on every shard, and merge the results.

        If any shard says that the symbol map was stale, it is sent to all of them again.
        """
        done: list[commands_pb2.Result] = []
        retries: dict[int, Command] = {}  # By shard: the command, less a request id already used.
        deadline = call.deadline()
        while True:
            ids = [s.id for s in sorted(self._shards, key=lambda shard: shard.leader is None)]
            answers = await from_each(
                *(self._execute_on(n, retries.get(n, command), call, notes) for n in ids)
            )
            results = [answer for answer in answers if isinstance(answer, commands_pb2.Result)]
            done += (result for result in results if result.reason != WRONG_SHARD)
            if errors := [answer for answer in answers if isinstance(answer, CallError)]:
                if done or any(error.outcome is Outcome.UNKNOWN for error in errors):
                    raise CallError.unavailable(errors[0].reason, str(errors[0]), Outcome.UNKNOWN)
                raise errors[0]
            if not (cause := next((r.message for r in results if r.reason == WRONG_SHARD), "")):
                return merge_results(done)
            outcome = Outcome.UNKNOWN if done else Outcome.NOT_APPLIED
            await self._shards.await_new_route(deadline, cause, outcome)
            for shard, result in zip(ids, results, strict=True):
                if isinstance(command, commands.MassCancel) and not result.reason:
                    retries[shard] = replace(command, request_id="")

    async def _set_account(
        self, command: Any, call: Call, notes: list[Note]
    ) -> commands_pb2.Result:
        """Log an account change on one shard, and wait until it has reached every other."""
        shards, loop = self._shards, asyncio.get_running_loop()
        origin = next((shard for shard in shards if shard.leader is not None), shards[OWNER])
        result = await self._execute_on(origin.id, command, call, notes)
        if result.reason or len(shards) == 1:
            return result
        self._reconciler.wake()
        query = reads.GetAccounts([(call.principal.tenant, command.account)])
        deadline, pause_s = call.deadline(_SYNC_TIMEOUT_S), _SYNC_POLL_S
        while loop.time() + pause_s < deadline:
            await asyncio.sleep(pause_s)
            [view] = await from_each(origin.read(query, reads.Accounts, deadline))
            if not isinstance(view, CallError) and not view[0].accounts[0].is_sync_pending:
                return result
            pause_s = min(1.5 * pause_s, 0.1)
        down = [shard.explain_no_leader() for shard in shards if shard.leader is None]
        cause = down[0] if down else "some shard has yet to confirm it"
        error = CallError.gave_up(f"it is logged, and will reach every shard, but {cause}")
        error.outcome = Outcome.UNKNOWN
        raise error


def _symbol_of(command: Any, routing: Routing) -> str:
    """Return the symbol by which the command is routed, or "" if it has none."""
    if routing is Routing.FIRST_LEG:
        return command.legs[0].symbol if command.legs else ""
    return "" if routing is Routing.EVERY_SHARD else command.symbol
