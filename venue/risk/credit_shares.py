"""This shard's part in splitting an account's credit limit into one share for each shard.

The shard at which a limit is set has a *pending sync* until every shard holds its share. Gateways
carry it out: they log a split here, have every shard shrink to it, and only then let any grow. A
shard refuses a split that is older than its own, so a gateway whose split has been superseded never
gets as far as growing a share. gateway/shards/credit_splits.py says when growing is safe.
"""

from typing import Final

from msgspec.structs import replace

from quorumex.engine.price import ONE, format_price, parse_amount
from quorumex.venue.risk import credit
from quorumex.venue.schema.commands import UNLIMITED
from quorumex.venue.schema.internal_commands import Credit
from quorumex.venue.schema.reject_reasons import BAD_FIELD, SUPERSEDED, Rejection
from quorumex.venue.schema.rules import SAFE_SPLITS_VERSION
from quorumex.venue.schema.symbol_map import MAX_SHARDS, unique_after
from quorumex.venue.state.account import Account, CreditLine
from quorumex.venue.state.shard_state import ShardState

_MAX_LIMIT: Final = 10**30 * ONE  # Any part of it is short enough to be read back.


def checked_limit(text: str, field: str = "credit_limit") -> str:
    """Validate a credit limit and return its shortest form, which is empty for no limit."""
    if text == UNLIMITED:
        return ""
    amount = parse_amount(text)
    if amount is None or amount > _MAX_LIMIT:
        message = f"{field} must be a decimal from 0 to 10^30, or {UNLIMITED}"
        raise Rejection(BAD_FIELD, message)
    return format_price(amount)


def set_limit(state: ShardState, account: Account, limit: str) -> None:
    """Set an account's limit. With several shards, this one's share cannot grow until the split."""
    stamp = next_stamp(state, 0 if account.credit is None else account.credit.stamp)
    is_alone = state.is_only_shard()
    # Round 0 tells the gateways that other shards may be trading under a higher limit.
    has_rounds = state.events.rules >= SAFE_SPLITS_VERSION and not is_alone
    is_no_lower = has_rounds and _is_no_lower(state, account, limit)
    account.credit = Credit(account.tenant, account.name, stamp, stamp if is_no_lower else 0, limit)
    _resize(state, account, parse_amount(limit), may_grow=is_alone)
    if not is_alone:
        state.pending_credits[account] = None


def default_credit_line(state: ShardState, account: Account) -> CreditLine | None:
    """Return the line that the default limit would give an account, if any, without giving it."""
    if not state.has_default_credit or account.credit is not None:
        return None
    credit_line = credit.valuation_of(account)
    limit = parse_amount(state.quotas.default_credit_limit) or 0
    credit_line.share = limit // len(state.map.shards)
    return credit_line


def give_default(state: ShardState, account: Account, credit_line: CreditLine) -> None:
    """Give an account the default limit, with the line from `default_credit_line`.

    Its stamp is 0, so any limit that an operator sets for the account wins, on every shard.
    """
    state.register_account(account)
    account.credit = Credit(account.tenant, account.name, 0, 0, state.quotas.default_credit_limit)
    account.set_credit_line(credit_line)
    if not state.is_only_shard():
        rebalance(state, account)
    state.events.report(account.as_event())


def give_default_if_over_share(state: ShardState, account: Account) -> None:
    """Give an account the default limit now, if its exposure here is above an equal share.

    Otherwise another shard would grant its own equal share, and the total would pass the limit.
    """
    credit_line = None if state.is_only_shard() else default_credit_line(state, account)
    if credit_line is not None and credit.exposure(account, credit_line) > credit_line.share:
        give_default(state, account, credit_line)


def rebalance(state: ShardState, account: Account) -> None:
    """Start a pending sync that splits the account's limit afresh."""
    old = account.credit
    if old is not None:
        account.credit = replace(old, round=next_stamp(state, old.round), shares=[])
        state.pending_credits[account] = None


def rebalance_between_sessions(state: ShardState) -> None:
    """Rebalance every credit limit, if all this shard's symbols are closed."""
    if state.is_only_shard() or state.unclosed_count:
        return
    for account in state.accounts():
        if account.credit_line is not None:
            rebalance(state, account)


def split(state: ShardState, planned: Credit) -> None:
    """Record a gateway's split of a limit, and shrink to it. Only the first for a round stands."""
    account = state.find_account(planned.tenant, planned.account)
    if account is None or account.credit != replace(planned, shares=[]):
        raise Rejection(SUPERSEDED, "the limit has changed, or has been split already")
    if len(planned.shares) != len(state.map.shards):
        raise Rejection(SUPERSEDED, "a shard has been added")
    _checked_shares(planned)
    account.credit = planned
    take_share(state, planned, may_grow=False)


def take_share(state: ShardState, planned: Credit, *, may_grow: bool) -> None:
    """Take this shard's share of a split. Without `may_grow` the share only shrinks.

    A pending sync of this shard's stays: it ends only when every shard has the newer split.
    """
    amounts = _checked_shares(planned)
    if len(amounts) > len(state.map.shards):
        # Its own next split would leave the new shard out, while that still held a share.
        raise Rejection(SUPERSEDED, "this shard has yet to hear that one has been added")
    account = state.ensure_account(planned.tenant, planned.account)
    if account.credit is not None and account.credit.version > planned.version:
        raise Rejection(SUPERSEDED, "this shard has a newer split")
    checks_round = state.events.rules >= SAFE_SPLITS_VERSION
    if checks_round and account.credit is not None and account.credit != planned:
        if account.credit.version == planned.version:
            raise Rejection(SUPERSEDED, "this shard has another split of that round")
        if planned.round and planned.round % MAX_SHARDS == state.shard:
            # A gateway's correction to a split, which may come after that has been settled.
            state.pending_credits[account] = None
    before = account.as_event()
    if account.credit is None or account.credit.version < planned.version:
        account.credit = planned
    share: int | None = None
    if planned.limit:
        share = amounts[state.shard] if state.shard < len(amounts) else 0
    _resize(state, account, share, may_grow=may_grow)
    if account.as_event() != before:
        state.events.report(account.as_event())


def give_up(state: ShardState, account: Account, amount: int) -> None:
    """Shrink this shard's share by `amount`, which a symbol has taken to another shard."""
    credit_line = account.credit_line
    if credit_line is not None and credit_line.share and amount:
        credit_line.share = max(0, credit_line.share - amount)
        state.events.report(account.as_event())
    if amount and state.events.rules >= SAFE_SPLITS_VERSION:
        rebalance(state, account)  # Else a growth that is on its way would undo the shrinking.


def next_stamp(state: ShardState, last: int) -> int:
    """Return a stamp that is unique to this shard, and after `last` whatever the clock says."""
    return unique_after(max(last, state.events.time_ns), state.shard)


def _is_no_lower(state: ShardState, account: Account, limit: str) -> bool:
    """Whether `limit` is at least the account's limit, and that is not itself being lowered."""
    old = account.credit
    if old is None or not old.limit or (not old.round and account in state.pending_credits):
        return False
    return (parse_amount(limit) or 0) >= (parse_amount(old.limit) or 0)


def _checked_shares(planned: Credit) -> list[int]:
    amounts = [parse_amount(checked_limit(text)) or 0 for text in planned.shares]
    if planned.limit and sum(amounts) > (parse_amount(checked_limit(planned.limit)) or 0):
        raise Rejection(BAD_FIELD, "the shares add up to more than the limit")
    return amounts


def _resize(state: ShardState, account: Account, share: int | None, *, may_grow: bool) -> None:
    """Set this shard's share. None means no limit."""
    if share is None:
        account.set_credit_line(None)
    elif account.credit_line is None:
        # With symbols it had no limit, so any share is less. A shard that is new had nothing.
        first_share = share if may_grow or state.instruments else 0
        account.set_credit_line(credit.new_credit_line(account, first_share))
    elif may_grow or share < account.credit_line.share:
        account.credit_line.share = share
