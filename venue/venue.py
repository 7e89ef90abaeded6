"""The exchange, as a service that a cluster can host.

A command is one atomic step: it is rejected and changes nothing, or it is carried out with all
that it causes. Either way it gets a `Result`. No request makes `apply` raise.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Final, final

import msgspec

from quorumex.cluster.service import Step
from quorumex.venue import admin, queries, snapshot, trading
from quorumex.venue.commands import (
    FIRST_MAP_VERSION,
    AddInstrument,
    Amend,
    Cancel,
    Command,
    CommandBatch,
    MassCancel,
    NewOrder,
    Reduce,
    Replace,
    Result,
    SetAccount,
    SetLimits,
    SetMarketState,
    Unknown,
    decode_batch,
    encode,
)
from quorumex.venue.events import Rejected
from quorumex.venue.packer import Packer
from quorumex.venue.rejection import BAD_COMMAND, WRONG_SHARD, Rejection
from quorumex.venue.state import State
from quorumex.venue.ticket import Ticket
from quorumex.venue.views import NotFound, decode_question

RULES_VERSION: Final = 1

_NO_REASON_OR_MESSAGE: Final = encode("") * 2
_UNDECODABLE: Final = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


@final
class Venue:
    def __init__(self, shard: int = 0) -> None:
        self._shard = shard
        self._state = State(shard)

    @property
    def rules(self) -> int:
        return RULES_VERSION

    def apply(self, step: Step, request: bytes) -> bytes:
        try:
            batch = decode_batch(request)
        except _UNDECODABLE:
            batch = CommandBatch(self._shard, FIRST_MAP_VERSION, "", [Unknown()])
        routed_here = batch.shard == self._shard and batch.map_version == FIRST_MAP_VERSION

        reporter, tenant = self._state.reporter, batch.tenant
        reporter.begin(step)
        results = Packer()
        for command in batch.commands:
            before = reporter.count
            try:
                if not routed_here:
                    raise Rejection(WRONG_SHARD, "the batch was routed by another symbol map")
                order = self._execute(tenant, command)
            except Rejection as rejection:
                results.encoded(encode(self._reject(tenant, command, rejection)))
            else:
                _write_result(results, reporter.count - before, order)
        reporter.end()
        return results.take()

    def next_timer_ns(self) -> int | None:
        expiries = self._state.expiries
        return expiries[0][0] if expiries else None

    def fire_timers(self, step: Step) -> None:
        self._state.reporter.begin(step)
        admin.expire_orders(self._state)
        self._state.reporter.end()

    def query(self, request: bytes, breathe: Callable[[], None]) -> bytes:
        self._state.reporter.breathe = breathe
        try:
            return encode(queries.answer(self._state, decode_question(request)))
        except Rejection as rejection:
            return encode(NotFound(rejection.reason, rejection.message))
        except _UNDECODABLE:
            return encode(NotFound(BAD_COMMAND, "the question cannot be read"))
        finally:
            self._state.reporter.end()

    def snapshot(self) -> Iterator[bytes]:
        return snapshot.write(self._state)

    def restore(self, pieces: Iterable[bytes]) -> None:
        snapshot.read(self._state, pieces)

    def _execute(self, tenant: str, command: Command) -> Ticket | None:
        """Returns the order that the command was about, if it was about one."""
        state = self._state
        if type(command) is NewOrder:
            return trading.submit(state, tenant, command)
        if type(command) is Cancel or isinstance(command, (Replace, Amend, Reduce, MassCancel)):
            return self._execute_once(tenant, command)
        if isinstance(command, AddInstrument):
            admin.add_instrument(state, command)
        elif isinstance(command, SetMarketState):
            admin.set_market_state(state, command)
        elif isinstance(command, SetAccount):
            admin.set_account(state, tenant, command)
        elif isinstance(command, SetLimits):
            admin.set_limits(state, command)
        else:
            raise Rejection(BAD_COMMAND, "the command is empty, or of a kind unknown here")
        return None

    def _execute_once(
        self, tenant: str, command: Cancel | Amend | Reduce | Replace | MassCancel
    ) -> Ticket | None:
        """A command that has a request id is carried out at most once per id."""
        state, account, request_id = self._state, command.account, command.request_id
        if request_id:
            state.check_request(tenant, account, request_id)
        order: Ticket | None = None
        if type(command) is Cancel:
            order = trading.cancel(state, tenant, command)
        elif type(command) is Replace:
            order = trading.replace(state, tenant, command)
        elif type(command) is Amend:
            order = trading.amend(state, tenant, command)
        elif type(command) is Reduce:
            order = trading.reduce(state, tenant, command)
        elif type(command) is MassCancel:
            trading.mass_cancel(state, tenant, command)
        if request_id:
            order_id = 0 if order is None else order.order_id
            state.remember_request(tenant, account, request_id, order_id)
        return order

    def _reject(self, tenant: str, command: Command, rejection: Rejection) -> Result:
        account, symbol = getattr(command, "account", ""), getattr(command, "symbol", "")
        client_id = getattr(command, "client_id", "")
        order_id, reason, message = rejection.order_id, rejection.reason, rejection.message
        self._state.reporter.report(
            Rejected(tenant, account, symbol, client_id, order_id, reason, message)
        )
        return Result(1, order_id, reason=reason, message=message)


def _write_result(out: Packer, event_count: int, order: Ticket | None) -> None:
    """The `Result` of a command that was carried out."""
    if order is None:
        out.encoded(encode(Result(event_count)))
        return
    out.begin(7)
    out.number(event_count)
    out.number(order.order_id)
    out.number(order.status)
    out.number(order.filled)
    out.number(order.open)
    out.fields(_NO_REASON_OR_MESSAGE)
