"""Cancel-on-disconnect: cancels an account's orders when its heartbeats stop.

It is a timer in the replicated state, not a property of a connection. Each `CancelOnDisconnect`
command is a heartbeat, which restarts the timer.
"""

from typing import Final

from quorumex.venue.managed.managed_order import NS_PER_MS
from quorumex.venue.orders.mass_cancel import cancel_all
from quorumex.venue.orders.validation import check_range
from quorumex.venue.schema import cancel_reasons
from quorumex.venue.schema.commands import CancelOnDisconnect
from quorumex.venue.schema.reject_reasons import MISSING_FIELD, Rejection
from quorumex.venue.schema.snapshot_rows import Alarm
from quorumex.venue.state.account import GONE, HEARD, Account
from quorumex.venue.state.shard_state import ShardState
from quorumex.venue.state.timers import DISCONNECT

_MIN_DISCONNECT_MS: Final = 2000  # Long enough for a failover between two signs of life.
_MAX_DISCONNECT_MS: Final = 86_400_000


def heartbeat(state: ShardState, tenant: str, command: CancelOnDisconnect) -> None:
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
        state.events.report(account.as_event())


def time_out(state: ShardState, account: Account) -> None:
    account.alarm, account.disconnect_ms, account.presence = None, 0, GONE
    account.gone_in_move = 0 if state.map.move is None else state.map.move.number
    state.events.report(account.as_event())
    cancel_all(state, account, None, 0, cancel_reasons.DISCONNECTED)


def set_alarm(state: ShardState, account: Account, alarm: Alarm | None) -> None:
    if account.alarm is not None:
        state.timers.remove((account.alarm.due_ns, account.alarm.entry, DISCONNECT, account))
    account.alarm = alarm
    if alarm is not None:
        state.timers.add((alarm.due_ns, alarm.entry, DISCONNECT, account))
