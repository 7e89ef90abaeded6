"""The commands of operators. Each validates everything first, and only then changes anything."""

from typing import Final

from quorumex.engine.order import BUY, DAY, SELL
from quorumex.venue import rejection
from quorumex.venue.checks import check_choice, check_name
from quorumex.venue.commands import (
    MARKET_CLOSED,
    MARKET_HALTED,
    MARKET_OPEN,
    MAX_TEXT_LENGTH,
    AddInstrument,
    SetAccount,
    SetLimits,
    SetMarketState,
)
from quorumex.venue.events import (
    AccountChanged,
    InstrumentAdded,
    Limits,
    LimitsChanged,
    MarketStateChanged,
)
from quorumex.venue.instrument import Instrument, terms_of
from quorumex.venue.rejection import Rejection
from quorumex.venue.state import State
from quorumex.venue.trading import cancel_all

# Why the venue cancels on an operator's word, or on the clock's.
EXPIRED: Final = "expired"
ACCOUNT_DISABLED: Final = "account_disabled"

_MAX_COUNT: Final = 100_000_000
_MAX_INSTRUMENTS: Final = 10_000  # All of them must fit in one reply.


def add_instrument(state: State, command: AddInstrument) -> None:
    """List a symbol, or give a listed one new terms. Either way it is then open."""
    symbol, limits = command.symbol, state.limits
    instrument = state.instruments.get(symbol)
    if instrument is None:
        check_name("symbol", symbol, limits.max_text_length)
    terms = terms_of(command)

    if instrument is None:
        if len(state.instruments) >= limits.max_instruments:
            message = f"the shard has reached its limit of {limits.max_instruments} instruments"
            raise Rejection(rejection.TOO_MANY_INSTRUMENTS, message)
        instrument = state.add_instrument(terms)
    else:
        same_grid = terms.tick == instrument.terms.tick and terms.lot == instrument.terms.lot
        if not same_grid and (instrument.book.bids.levels or instrument.book.asks.levels):
            message = f"the tick and lot of {symbol} cannot change while it has open orders"
            raise Rejection(rejection.INSTRUMENT_IN_USE, message)
        instrument.set_terms(terms)
    state.reporter.report(InstrumentAdded(terms))
    _move_to(state, instrument, MARKET_OPEN)


def set_market_state(state: State, command: SetMarketState) -> None:
    instrument = state.instrument(command.symbol)
    if command.state == 0:
        raise Rejection(rejection.MISSING_FIELD, "state is missing")
    check_choice("state", command.state, MARKET_HALTED)
    _move_to(state, instrument, command.state)


def set_account(state: State, tenant: str, command: SetAccount) -> None:
    account = state.find_account(tenant, command.account)
    if account is None:
        state.check_new_account(command.account)
        account = state.add_account(tenant, command.account)
    if command.enabled is not None:
        account.enabled = command.enabled
    state.reporter.report(AccountChanged(tenant, account.name, account.enabled))
    if not account.enabled:
        cancel_all(state, account, None, 0, ACCOUNT_DISABLED)


def set_limits(state: State, command: SetLimits) -> None:
    old = state.limits
    state.limits = Limits(
        _limit("max_accounts", command.max_accounts, old.max_accounts, _MAX_COUNT),
        _limit("max_instruments", command.max_instruments, old.max_instruments, _MAX_INSTRUMENTS),
        _limit("max_open_orders", command.max_open_orders, old.max_open_orders, _MAX_COUNT),
        _limit("remembered_ids", command.remembered_ids, old.remembered_ids, _MAX_COUNT),
        _limit("max_text_length", command.max_text_length, old.max_text_length, MAX_TEXT_LENGTH),
    )
    state.reporter.report(LimitsChanged(state.limits))
    state.forget_excess()


def expire_orders(state: State) -> None:
    """Cancel the good-till-date orders that are due, by deadline and then by order of entry."""
    while state.expiries and state.expiries[0][0] <= state.reporter.time_ns:
        ticket = state.expiries[0][2]
        ticket.instrument.book.cancel(ticket, EXPIRED)


def _move_to(state: State, instrument: Instrument, market_state: int) -> None:
    if instrument.state == MARKET_CLOSED and market_state != MARKET_CLOSED:
        instrument.day += 1
    instrument.state = market_state
    state.reporter.report(MarketStateChanged(instrument.symbol, market_state))
    if market_state == MARKET_CLOSED:
        for side in (BUY, SELL):
            for order in instrument.book.resting(side):
                if order.tif == DAY:
                    instrument.book.cancel(order, EXPIRED)
                state.reporter.worked()


def _limit(field: str, given: int | None, current: int, highest: int) -> int:
    if given is None:
        return current
    if given < 1 or given > highest:
        raise Rejection(rejection.BAD_FIELD, f"{field} must be from 1 to {highest}")
    return given
