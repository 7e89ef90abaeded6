"""Cancels many of an account's orders at once: for a mass cancel, or for a control in risk/."""

from quorumex.engine.order import OPEN, SELL, drain
from quorumex.venue.managed.trigger_loop import run_triggers
from quorumex.venue.orders.validation import check_choice, check_given
from quorumex.venue.schema import cancel_reasons
from quorumex.venue.schema.commands import MassCancel
from quorumex.venue.schema.reject_reasons import WRONG_SHARD, Rejection
from quorumex.venue.state.account import Account
from quorumex.venue.state.instrument import Instrument
from quorumex.venue.state.order import VenueOrder
from quorumex.venue.state.shard_state import ShardState


def mass_cancel(state: ShardState, tenant: str, command: MassCancel, map_version: int) -> None:
    """Cancel an account's orders on this shard, or only those of one symbol or side."""
    check_given("account", command.account)
    check_choice("side", command.side, SELL)
    instrument = state.instrument(command.symbol) if command.symbol else None
    account = state.find_account(tenant, command.account)
    if account is None:
        return
    if instrument is None and account.last_move and map_version <= account.last_move:
        # The other shard may have had its copy of this command before the orders got there.
        raise Rejection(WRONG_SHARD, "some of the account's orders are moving, or have just moved")
    cancel_all(state, account, instrument, command.side, cancel_reasons.MASS_CANCEL)


def cancel_all(
    state: ShardState, account: Account, instrument: Instrument | None, side: int, reason: str
) -> None:
    """Cancel an account's orders in order of entry, and only then run the trigger loops.

    No instrument means every symbol, and side 0 means both sides.
    """
    selected: list[VenueOrder] = []  # Listed first, because one cancel can take others with it.
    order = account.oldest
    while order is not None:
        if (instrument is None or order.instrument is instrument) and side in (0, order.side):
            selected.append(order)
        state.events.count_work()
        order = order.newer

    touched: dict[Instrument, None] = {}
    for order in drain(selected):
        if order.status == OPEN:
            order.instrument.book.cancel(order, reason)
            touched[order.instrument] = None
    for each in touched:
        run_triggers(state, each)
