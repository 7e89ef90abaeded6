"""This shard's part in splitting a credit limit.

The shard at which a limit is set has a *duty* until every shard holds its share. Gateways carry it
out: they log a split here, have every shard shrink to it, and only then let any grow. A shard
refuses a split that is older than its own, so whoever has been overtaken never gets to the growing.
"""

from msgspec.structs import replace

from quorumex.engine.price import format_price, parse_amount
from quorumex.venue import credit
from quorumex.venue.commands import MARKET_CLOSED, UNLIMITED
from quorumex.venue.errands import Credit
from quorumex.venue.events import AccountChanged
from quorumex.venue.rejection import BAD_FIELD, SUPERSEDED, Rejection
from quorumex.venue.state import State
from quorumex.venue.symbol_map import unique_after
from quorumex.venue.ticket import Account


def checked_limit(text: str) -> str:
    """In its shortest form, which is empty for no limit."""
    if text == UNLIMITED:
        return ""
    amount = parse_amount(text)
    if amount is None:
        raise Rejection(BAD_FIELD, f"credit_limit must be a decimal from 0 up, or {UNLIMITED}")
    return format_price(amount)


def set_limit(state: State, account: Account, limit: str) -> None:
    stamp = next_stamp(state, 0 if account.credit is None else account.credit.stamp)
    account.credit = Credit(account.tenant, account.name, stamp, 0, limit)
    is_alone = len(state.map.shards) == 1
    _resize(account, parse_amount(limit), may_grow=is_alone)
    if not is_alone:
        state.credit_duties[account] = None


def rebalance(state: State, account: Account) -> None:
    old = account.credit
    if old is not None:
        account.credit = replace(old, round=next_stamp(state, old.round), shares=[])
        state.credit_duties[account] = None


def rebalance_between_sessions(state: State) -> None:
    """That is, once the last of this shard's symbols has closed."""
    if len(state.map.shards) == 1:
        return
    if all(each.state == MARKET_CLOSED for each in reversed(state.instruments.values())):
        for account in state.accounts():
            if account.line is not None:
                rebalance(state, account)


def split(state: State, planned: Credit) -> None:
    account = state.kept_account(planned.tenant, planned.account)
    own = account.credit
    if own is None or own.version != planned.version or own.shares:
        raise Rejection(SUPERSEDED, "the limit has changed, or has been split already")
    account.credit = planned


def take_share(state: State, planned: Credit, *, may_grow: bool) -> None:
    account = state.kept_account(planned.tenant, planned.account)
    if account.credit is not None and account.credit.version > planned.version:
        raise Rejection(SUPERSEDED, "this shard has a newer split")
    before = changed(account)
    if account.credit is None or account.credit.version < planned.version:
        account.credit = planned
        state.credit_duties.pop(account, None)  # The shard that made this one has the duty.
    share: int | None = None
    if planned.limit:
        has_part = state.shard < len(planned.shares) and (may_grow or bool(state.instruments))
        share = (parse_amount(planned.shares[state.shard]) or 0) if has_part else 0
    _resize(account, share, may_grow=may_grow)
    if changed(account) != before:
        state.reporter.report(changed(account))


def changed(account: Account) -> AccountChanged:
    limit = "" if account.credit is None else account.credit.limit
    share = "" if account.line is None else format_price(account.line.share)
    names = account.tenant, account.name
    return AccountChanged(*names, account.enabled, account.disconnect_ms, limit, share)


def next_stamp(state: State, last: int) -> int:
    """Later than all that this shard has heard of, whatever its clock says."""
    return unique_after(max(last, state.reporter.time_ns), state.shard)


def _resize(account: Account, share: int | None, *, may_grow: bool) -> None:
    if share is None:
        account.line = None
    elif account.line is None:
        account.line = credit.new_line(account, share)
    elif may_grow or share < account.line.share:
        account.line.share = share
