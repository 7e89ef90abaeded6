"""Operators' commands: list or delist a symbol, and set its state, its quote or the limits.

Each validates everything first, and only then changes anything.
"""

from typing import Final

from msgspec.structs import replace

from quorumex.engine.order import NO_PRICE
from quorumex.venue.managed.trigger_loop import run_triggers
from quorumex.venue.market.phases import move_to
from quorumex.venue.market.schedules import set_schedule
from quorumex.venue.orders.mass_cancel import cancel_in_symbol
from quorumex.venue.orders.validation import check_choice, check_name, check_range
from quorumex.venue.risk.credit_shares import checked_limit, give_default_if_over_share
from quorumex.venue.schema import cancel_reasons, reject_reasons
from quorumex.venue.schema.commands import (
    MARKET_AUCTION,
    MARKET_CLOSED,
    MARKET_OPEN,
    MAX_QUOTA,
    MAX_TEXT_LENGTH,
    AddInstrument,
    CancelAllOrders,
    Delist,
    SetLimits,
    SetMarketState,
    SetQuotas,
    SetQuote,
    SetSchedule,
)
from quorumex.venue.schema.events import (
    Delisted,
    InstrumentAdded,
    Limits,
    LimitsChanged,
    Quotas,
    QuotasChanged,
    QuoteChanged,
)
from quorumex.venue.schema.reject_reasons import Rejection
from quorumex.venue.state.instrument import terms_of
from quorumex.venue.state.shard_state import ShardState

_MAX_COUNT: Final = 100_000_000
_MAX_INSTRUMENTS: Final = 10_000  # All of them must fit in one reply.
_MAX_KNOWN_SYMBOLS: Final = 50_000
_MAX_PEGS: Final = 100_000
_MAX_SLICES: Final = 1_000_000


def add_instrument(state: ShardState, command: AddInstrument) -> None:
    """List a symbol, or give a listed one new terms. Either way it is then open."""
    symbol, limits = command.symbol, state.limits
    instrument = state.instruments.get(symbol)
    if instrument is None:
        state.check_routed_here(symbol)
        check_name("symbol", symbol, limits.max_text_length)
    terms = terms_of(command)

    is_unlisted = instrument is None or instrument.is_delisted
    if is_unlisted and state.listed_count() >= limits.max_instruments:
        message = f"the shard has reached its limit of {limits.max_instruments} instruments"
        raise Rejection(reject_reasons.TOO_MANY_INSTRUMENTS, message)
    if instrument is None:
        if len(state.instruments) >= _MAX_KNOWN_SYMBOLS:
            message = f"the shard has {_MAX_KNOWN_SYMBOLS} listed and delisted symbols already"
            raise Rejection(reject_reasons.TOO_MANY_INSTRUMENTS, message)
        instrument = state.add_instrument(terms)
    else:
        same_grid = terms.tick == instrument.terms.tick and terms.lot == instrument.terms.lot
        if not same_grid and instrument.has_orders():
            message = f"the tick and lot of {symbol} cannot change while it has open orders"
            raise Rejection(reject_reasons.INSTRUMENT_IN_USE, message)
        instrument.set_terms(terms)
        instrument.band_follows_close = False
        state.set_delisted(instrument, is_delisted=False)
    state.events.report(InstrumentAdded(terms))
    move_to(state, instrument, MARKET_OPEN)


def delist(state: ShardState, command: Delist) -> None:
    """Cancel a symbol's orders, remove its schedule, close it and unlist it."""
    instrument = state.listed(command.symbol)
    cancel_in_symbol(state, instrument, cancel_reasons.DELISTED)
    if instrument.schedule is not None:
        set_schedule(state, SetSchedule(instrument.symbol))
    instrument.band_follows_close = False
    if instrument.state != MARKET_CLOSED:
        move_to(state, instrument, MARKET_CLOSED)
    state.set_delisted(instrument, is_delisted=True)
    state.events.report(Delisted(instrument.symbol))


def cancel_all_orders(state: ShardState, command: CancelAllOrders) -> None:
    cancel_in_symbol(state, state.listed(command.symbol), cancel_reasons.OPERATOR)


def set_market_state(state: ShardState, command: SetMarketState) -> None:
    instrument = state.listed(command.symbol)
    if command.state == 0:
        raise Rejection(reject_reasons.MISSING_FIELD, "state is missing")
    check_choice("state", command.state, MARKET_AUCTION)
    move_to(state, instrument, command.state)


def set_quote(state: ShardState, command: SetQuote) -> None:
    """Set a symbol's external quote. A side that is absent, or 0, is empty."""
    instrument = state.listed(command.symbol)
    bid, ask = command.bid or NO_PRICE, command.ask or NO_PRICE
    for field, price in (("bid", bid), ("ask", ask)):
        if price != NO_PRICE:
            instrument.check_amount(field, price)
    instrument.outside_bid, instrument.outside_ask, instrument.has_stale_quote = bid, ask, False
    state.events.report(QuoteChanged(instrument.symbol, bid, ask))
    run_triggers(state, instrument)


def set_limits(state: ShardState, command: SetLimits) -> None:
    """Change those of the shard's caps and quotas that the command gives."""
    old = state.limits
    limits = Limits(
        _limit("max_accounts", command.max_accounts, old.max_accounts, _MAX_COUNT),
        _limit("max_instruments", command.max_instruments, old.max_instruments, _MAX_INSTRUMENTS),
        _limit("max_open_orders", command.max_open_orders, old.max_open_orders, _MAX_COUNT),
        _limit("remembered_ids", command.remembered_ids, old.remembered_ids, _MAX_COUNT),
        _limit("max_text_length", command.max_text_length, old.max_text_length, MAX_TEXT_LENGTH),
        _limit("max_pegs", command.max_pegs, old.max_pegs, _MAX_PEGS),
        _limit("max_slices", command.max_slices, old.max_slices, _MAX_SLICES),
    )
    event = LimitsChanged(limits)
    if isinstance(command, SetQuotas):
        event = QuotasChanged(limits, _changed_quotas(state.quotas, command))
        state.set_quotas(event.quotas)
    state.set_limits(limits)
    state.events.report(event)
    state.forget_excess()
    if isinstance(command, SetQuotas) and command.default_credit_limit:
        for account in state.accounts():
            give_default_if_over_share(state, account)


def _changed_quotas(old: Quotas, command: SetQuotas) -> Quotas:
    changed: dict[str, int | str] = {}
    for name in old.__struct_fields__:
        given = getattr(command, name)
        if not isinstance(given, str):
            changed[name] = _limit(name, given, getattr(old, name), MAX_QUOTA)
        elif given:
            changed[name] = checked_limit(given, name)
    return replace(old, **changed)


def _limit(field: str, given: int | None, current: int, highest: int) -> int:
    if given is None:
        return current
    check_range(field, given, 1, highest)
    return given
