"""What cancels an account's orders: a mass cancel, the kill switch, and a disconnection."""

from typing import Final

from quorumex.engine.order import OPEN, SELL, drain
from quorumex.venue.managed.managed_order import NS_PER_MS
from quorumex.venue.managed.trigger_loop import react
from quorumex.venue.orders.validation import check_choice, check_given, check_range
from quorumex.venue.risk import credit_shares
from quorumex.venue.schema import cancel_reasons
from quorumex.venue.schema.commands import CancelOnDisconnect, MassCancel, SetAccount
from quorumex.venue.schema.internal_commands import Switch
from quorumex.venue.schema.reject_reasons import MISSING_FIELD, WRONG_SHARD, Rejection
from quorumex.venue.schema.snapshot_rows import Alarm, OwnerRow
from quorumex.venue.state.account import GONE, HEARD, NEVER_HEARD, Account
from quorumex.venue.state.instrument import Instrument
from quorumex.venue.state.order import VenueOrder
from quorumex.venue.state.shard_state import ShardState
from quorumex.venue.state.timers import DISCONNECT

_MIN_DISCONNECT_MS: Final = 2000  # Long enough for a failover between two signs of life.
_MAX_DISCONNECT_MS: Final = 86_400_000


def mass_cancel(state: ShardState, tenant: str, command: MassCancel, map_version: int) -> None:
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


def set_account(state: ShardState, tenant: str, command: SetAccount) -> None:
    account = state.account(tenant, command.account)
    limit = credit_shares.checked_limit(command.credit_limit) if command.credit_limit else None
    state.keep_account(account)
    if limit is not None:
        credit_shares.set_limit(state, account, limit)
    if command.enabled is not None:
        account.enabled = command.enabled
        account.switch_stamp = credit_shares.next_stamp(state, account.switch_stamp)
        if not account.enabled:
            account.kill_stamp = account.switch_stamp
        if not state.is_only_shard():
            state.pending_switches[account] = None
    _report(state, account)
    if not account.enabled:
        cancel_all(state, account, None, 0, cancel_reasons.ACCOUNT_DISABLED)


def copy_switch(state: ShardState, switch: Switch) -> None:
    """A duty that this shard has stays: it ends only when every shard has the newer switch."""
    account = state.kept_account(switch.tenant, switch.account)
    if switch.stamp > account.switch_stamp:
        account.enabled, account.switch_stamp = switch.enabled, switch.stamp
        _report(state, account)
    if switch.kill_stamp > account.kill_stamp or not account.enabled:
        account.kill_stamp = max(account.kill_stamp, switch.kill_stamp)
        cancel_all(state, account, None, 0, cancel_reasons.ACCOUNT_DISABLED)


def owner_row(account: Account) -> OwnerRow:
    due_ns = 0 if account.alarm is None else account.alarm.due_ns
    return OwnerRow(account.tenant, account.name, account.kill_stamp, account.disconnect_ms, due_ns)


def catch_up(state: ShardState, instrument: Instrument, left_as: OwnerRow, move: int) -> None:
    """Do to an account's orders that have just arrived what they missed on their way."""
    account = state.kept_account(left_as.tenant, left_as.account)
    is_gone = account.presence == GONE or account.gone_in_move == move
    if not account.enabled or account.kill_stamp > left_as.kill_stamp:
        cancel_all(state, account, instrument, 0, cancel_reasons.ACCOUNT_DISABLED)
    elif left_as.disconnect_ms and is_gone:
        cancel_all(state, account, instrument, 0, cancel_reasons.DISCONNECTED)
    elif left_as.disconnect_ms and account.presence == NEVER_HEARD:
        account.presence, account.disconnect_ms = HEARD, left_as.disconnect_ms
        set_alarm(state, account, Alarm(left_as.disconnect_ns, state.next_order_id()))


def cancel_on_disconnect(state: ShardState, tenant: str, command: CancelOnDisconnect) -> None:
    account, timeout_ms = state.account(tenant, command.account), command.timeout_ms
    if timeout_ms is None:
        raise Rejection(MISSING_FIELD, "timeout_ms is missing")
    if timeout_ms != 0:
        check_range("timeout_ms", timeout_ms, _MIN_DISCONNECT_MS, _MAX_DISCONNECT_MS)
    state.keep_account(account)
    account.presence = HEARD
    old, alarm = account.alarm, None
    if timeout_ms:
        entry = state.next_order_id() if old is None else old.entry
        alarm = Alarm(state.events.time_ns + timeout_ms * NS_PER_MS, entry)
    set_alarm(state, account, alarm)
    if timeout_ms != account.disconnect_ms:
        account.disconnect_ms = timeout_ms
        _report(state, account)


def disconnected(state: ShardState, account: Account) -> None:
    account.alarm, account.disconnect_ms, account.presence = None, 0, GONE
    account.gone_in_move = 0 if state.map.move is None else state.map.move.number
    _report(state, account)
    cancel_all(state, account, None, 0, cancel_reasons.DISCONNECTED)


def set_alarm(state: ShardState, account: Account, alarm: Alarm | None) -> None:
    if account.alarm is not None:
        state.timers.remove((account.alarm.due_ns, account.alarm.entry, DISCONNECT, account))
    account.alarm = alarm
    if alarm is not None:
        state.timers.add((alarm.due_ns, alarm.entry, DISCONNECT, account))


def _report(state: ShardState, account: Account) -> None:
    state.events.report(credit_shares.changed(account))


def cancel_all(
    state: ShardState, account: Account, instrument: Instrument | None, side: int, reason: str
) -> None:
    """In order of entry, and only then does anything react. No instrument, or side 0, means all."""
    doomed: list[VenueOrder] = []  # Listed first, because one cancel can take others with it.
    order = account.oldest
    while order is not None:
        if (instrument is None or order.instrument is instrument) and side in (0, order.side):
            doomed.append(order)
        state.events.count_work()
        order = order.newer

    touched: dict[Instrument, None] = {}
    for ticket in drain(doomed):
        if ticket.status == OPEN:
            ticket.instrument.book.cancel(ticket, reason)
            touched[ticket.instrument] = None
    for each in touched:
        react(state, each)
