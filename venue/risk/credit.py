"""An account's exposure on this shard, and whether its share of the credit limit has room.

Exposure is the value of its open orders plus the cost of its positions. A `Line`'s sums are derived
from the orders, so a snapshot need not hold them.
"""

from quorumex.engine.order import AT_OPEN, BUY, CANCEL_RESTING, FOK, IOC, NO_PRICE, SELL
from quorumex.engine.price import format_price
from quorumex.venue.schema.commands import MARKET
from quorumex.venue.schema.reject_reasons import CREDIT_LIMIT, Rejection
from quorumex.venue.state.instrument import Instrument, Position
from quorumex.venue.state.order import Account, Line, Ticket


def filled(ticket: Ticket, qty: int, price: int) -> None:
    """`qty` is negative for a sale."""
    account, positions = ticket.account, ticket.instrument.positions
    position = positions.get(account)
    if position is None:
        position = positions[account] = Position(0, 0)
    held, cost = abs(position.qty), position.cost
    closed = min(held, abs(qty)) if (position.qty < 0) != (qty < 0) else 0
    if closed:
        position.cost -= cost * closed // held
    position.cost += (abs(qty) - closed) * price
    position.qty += qty
    account.positions_cost += position.cost - cost
    if position.qty == 0:
        del positions[account]
    ticket.changed()


def new_line(account: Account, share: int) -> Line:
    line, ticket = Line(share), account.oldest
    while ticket is not None:
        line.changed[ticket] = None
        ticket.instrument.book.listener.worked()
        ticket = ticket.newer
    return line


def exposure(account: Account, line: Line) -> int:
    while line.changed:
        ticket, _ = line.changed.popitem()
        line.discharge(ticket)
        line.charge(ticket, _own_price(ticket), ticket.open)
        ticket.instrument.book.listener.worked()
    total = account.positions_cost + line.priced_value
    for instrument, qty in line.unpriced_qty.items():
        total += qty * _mark(instrument)
        instrument.book.listener.worked()
    return total


def check_new(line: Line, tickets: list[Ticket]) -> None:
    """The tickets are one order, or the legs of one, that has not been admitted yet."""
    values = [_value_at_entry(ticket) for ticket in tickets]
    used = exposure(tickets[0].account, line)
    if used + sum(values) > line.share or min(values) < 0:
        values = [v for v, t in zip(values, tickets, strict=True) if not _new_one_reduces(t)]
        if values and min(values) < 0:
            message = "a market order cannot be valued against the credit limit without any price"
            raise Rejection(CREDIT_LIMIT, message)
        if values and used + sum(values) > line.share:
            raise _past_limit(line, used)


def check_change(line: Line, ticket: Ticket, price: int, stop_price: int, qty: int) -> None:
    """A change that adds nothing to the order's value is always allowed."""
    used, old = exposure(ticket.account, line), _value_now(ticket)
    if _is_direct(ticket):
        new = _value_taking(ticket, price, qty)
    else:
        new = qty * (max(price, _working_price(ticket)) or stop_price or _mark(ticket.instrument))
    if new > old and used - old + new > line.share and not _reduces(ticket, qty):
        raise _past_limit(line, used)


def may_release(ticket: Ticket, qty: int) -> bool:
    """Whether the OMS may send `qty` of an open order to the book now."""
    line = ticket.account.line
    if line is None:
        return True
    ticket.changed()
    kept = (ticket.open - qty) * (_own_price(ticket) or _mark(ticket.instrument))
    others = exposure(ticket.account, line) - _value_now(ticket)
    wanted = others + kept + _value_taking(ticket, ticket.price, qty)
    if wanted <= line.share:
        return True
    return qty <= _closable(ticket) if _cannot_rest(ticket) else _reduces(ticket, qty)


def entering(ticket: Ticket) -> None:
    """Call it before an order goes to the book. In an auction a sale fetches more than it asks."""
    if ticket.account.line is not None:
        waits = ticket.side == SELL and ticket.price != NO_PRICE and not _trades_now(ticket)
        ticket.least_value = _mark(ticket.instrument) if waits else NO_PRICE
        ticket.changed()


def _past_limit(line: Line, used: int) -> Rejection:
    """It does not give the order's value, which would tell of hidden orders in the book."""
    amounts = f"{format_price(line.share)}, of which {format_price(used)} is in use"
    return Rejection(CREDIT_LIMIT, f"the order does not fit the account's credit here: {amounts}")


def _own_price(ticket: Ticket) -> int:
    """Its limit, or else its fixed stop price. Without either it is valued at the market."""
    plan = ticket.plan
    if ticket.limit() == NO_PRICE and plan is not None and plan.stop is not None:
        return NO_PRICE if plan.stop.trail else plan.stop.stop_price()
    return max(ticket.limit(), _working_price(ticket), ticket.least_value)


def _working_price(ticket: Ticket) -> int:
    """Of a peg. One that sells can be working far above its limit."""
    return NO_PRICE if ticket.plan is None or ticket.plan.peg is None else ticket.price


def _mark(instrument: Instrument) -> int:
    book = instrument.book
    return (
        book.last_price
        or max(book.asks.quote(), book.bids.quote())
        or max(instrument.outside_ask, instrument.outside_bid)
        or instrument.terms.reference_price
    )


def _value_now(ticket: Ticket) -> int:
    return ticket.open * (_own_price(ticket) or _mark(ticket.instrument))


def _value_at_entry(ticket: Ticket) -> int:
    """-1 if it could trade with no further check, and nothing tells at what price."""
    plan, price = ticket.plan, ticket.price
    if plan is not None and plan.order_type > MARKET:
        return ticket.open * (price or plan.instructions.stop_price or _mark(ticket.instrument))
    if price == NO_PRICE and not _trades_now(ticket) and not _mark(ticket.instrument):
        return -1
    return _value_taking(ticket, price, ticket.open)


def _value_taking(ticket: Ticket, price: int, qty: int) -> int:
    """A market order, and a sale below the bids, are worth what they would trade at."""
    instrument = ticket.instrument
    if ticket.side == BUY and price != NO_PRICE:
        return qty * price
    if not _trades_now(ticket):
        return qty * max(price, _mark(instrument))
    ladder, value = instrument.book.opposite(ticket.side), 0
    worst_rank = ladder.rank(price or instrument.sweep_limit(ticket.side))
    rehearsal = instrument.book.listener.rehearse(ticket)
    for level in reversed(ladder.levels):
        if qty == 0 or level.rank < worst_rank:
            break
        resting = level.first
        while resting is not None and qty:
            is_swept_aside = resting.owner == ticket.owner and ticket.stp == CANCEL_RESTING
            if not (is_swept_aside or rehearsal.is_gone(resting)):
                rehearsal.would_trade(resting)
                taken = min(qty, resting.open)
                value, qty = value + taken * level.price, qty - taken
            instrument.book.listener.worked()
            resting = resting.behind
    return value + qty * price


def _trades_now(ticket: Ticket) -> bool:
    return ticket.instrument.book.is_trading and ticket.tif < AT_OPEN


def _is_direct(ticket: Ticket) -> bool:
    plan = ticket.plan
    return plan is None or (plan.stop is None and plan.peg is None and plan.algo is None)


def _cannot_rest(ticket: Ticket) -> bool:
    """Of an order that goes to the book now. An algo's slice never rests."""
    is_algo = ticket.plan is not None and ticket.plan.algo is not None
    return is_algo or ticket.tif in (IOC, FOK) or (ticket.price == NO_PRICE and _trades_now(ticket))


def _closable(ticket: Ticket) -> int:
    """How much it can trade before the account's position is flat."""
    position = ticket.instrument.positions.get(ticket.account)
    if position is None:
        return 0
    return max(0, -position.qty if ticket.side == BUY else position.qty)


def _new_one_reduces(ticket: Ticket) -> bool:
    if ticket.order_type() <= MARKET and _cannot_rest(ticket):
        return ticket.open <= _closable(ticket)
    return _reduces(ticket, ticket.open)


def _reduces(ticket: Ticket, qty: int) -> bool:
    """Even if all the account's orders on that side fill. Of a group or bracket, only one can."""
    instrument, left = ticket.instrument, _closable(ticket) - qty
    largest = {_alternatives(ticket): qty}
    other = ticket.account.oldest
    while other is not None and left >= 0:
        if other is not ticket and other.instrument is instrument and other.side == ticket.side:
            key = _alternatives(other)
            counted = largest.get(key, 0)
            if other.open > counted:
                largest[key] = other.open
                left -= other.open - counted
        instrument.book.listener.worked()
        other = other.newer
    return left >= 0


def _alternatives(ticket: Ticket) -> object:
    plan = ticket.plan
    return ticket if plan is None else plan.instructions.group or plan.bracket or ticket
