"""Refuses a command that is, or may be, a resend of one that has been carried out.

An id alone does that while it is remembered and, for an order, until the trading day ends. With a
first-send time it holds for ever: see state/forgotten_ids.py. These checks come before all others,
so that a resend is told that it is one whatever else has changed.
"""

from typing import Final

from quorumex.venue.schema.reject_reasons import CLOCK_AHEAD, DUPLICATE, TOO_OLD, Rejection
from quorumex.venue.state.account import Account
from quorumex.venue.state.instrument import Instrument
from quorumex.venue.state.order import VenueOrder
from quorumex.venue.state.order_index import key_of
from quorumex.venue.state.shard_state import RequestKey, ShardState

_MAX_LEAD_S: Final = 10  # How far a first-send time may be ahead of log time.
_MAX_LEAD_NS: Final = _MAX_LEAD_S * 1_000_000_000


def check_order(
    state: ShardState, account: Account, instrument: Instrument, client_id: str, sent_ns: int | None
) -> None:
    """Reject an order whose id is live or was used today, or that may be a resend."""
    earlier = state.find_order(account, instrument, client_id)
    if earlier is not None and earlier.last_day in (0, instrument.day):
        raise _duplicate(earlier)
    if sent_ns is None:
        return
    if earlier is not None and 0 < sent_ns <= state.events.time_ns + _MAX_LEAD_NS:
        key = key_of(account, instrument, client_id)
        same = state.finished.find(key, account, instrument, client_id, sent_ns)
        if same is not None:
            raise _duplicate(same)
    if state.forgotten.may_include(
        account, instrument.symbol, client_id, sent_ns, is_request=False
    ):
        raise _too_old(f"id {client_id}")
    _check_clock(state, sent_ns)


def check_request(state: ShardState, key: RequestKey, sent_ns: int | None) -> None:
    """Reject a command whose request id has been used, or that may be a resend."""
    state.check_request(key)
    if sent_ns is None:
        return
    tenant, name, symbol, request_id = key
    account = state.find_account(tenant, name) or Account(0, tenant, name)
    if state.forgotten.may_include(account, symbol, request_id, sent_ns, is_request=True):
        raise _too_old(f"request {request_id}")
    _check_clock(state, sent_ns)


def _check_clock(state: ShardState, sent_ns: int) -> None:
    if sent_ns > state.events.time_ns + _MAX_LEAD_NS:
        message = f"first_sent_at is more than {_MAX_LEAD_S} s ahead of the exchange's clock"
        raise Rejection(CLOCK_AHEAD, message)


def _duplicate(earlier: VenueOrder) -> Rejection:
    message = f"id {earlier.client_id} has already been used, for order {earlier.order_id}"
    return Rejection(DUPLICATE, message, earlier.order_id)


def _too_old(what: str) -> Rejection:
    return Rejection(TOO_OLD, f"{what} was first sent too long ago to tell if it was carried out")
