"""Each order type against each field: a rejection names the field at fault."""

import pytest

from quorumex.engine.order import BUY
from quorumex.engine.price import ONE
from quorumex.venue.schema import commands as c
from support.venues import LocalVenue

GOOD = {
    **dict.fromkeys(("price", "stop_price", "trail", "limit_offset", "offset", "percent"), ONE),
    **dict.fromkeys(("display_qty", "trigger", "peg", "reference", "slices"), 1),
    "duration_ms": 10,
    "interval_ms": 10,
    "profile": [ONE],
    "hidden": True,
    "post_only": True,
}
TYPES = {  # What each needs, and what it may have, as in docs/order-types.md.
    c.LIMIT: ("price", "post_only hidden display_qty"),
    c.MARKET: ("", ""),
    c.STOP: ("stop_price", "trigger reference"),
    c.STOP_LIMIT: ("stop_price price", "trigger reference hidden display_qty"),
    c.TRAILING_STOP: ("trail", "trigger reference limit_offset"),
    c.PEG: ("peg", "price offset reference hidden display_qty"),
    c.TWAP: ("duration_ms slices", "price"),
    c.VWAP: ("duration_ms profile", "price slices"),
    c.POV: ("percent interval_ms", "price"),
}


def submit(order_type, names, **values):
    fields = {name: GOOD[name] for name in names} | values
    own = {name: fields.pop(name) for name in ("price", "hidden", "post_only") if name in fields}
    given = c.Instructions(**fields) if fields else None
    order = c.NewOrder("a", "X", "1", BUY, 20_000, order_type=order_type, instructions=given, **own)
    host = LocalVenue()
    host.apply(c.AddInstrument("X", ONE), c.SetLimits(max_slices=20_000))
    before = host.snapshot()
    [result], _ = host.apply(order)
    assert (host.snapshot() == before) == bool(result.reason)
    return result.reason, result.message.partition(" ")[0]


@pytest.mark.parametrize("order_type", TYPES)
def test_fields_that_are_missing_or_do_not_belong(order_type):
    needed, optional = map(str.split, TYPES[order_type])
    for field in GOOD:
        if field in needed:
            assert submit(order_type, set(needed) - {field}) == ("missing_field", field)
        else:
            expected = ("", "") if field in optional else ("bad_field", field)
            assert submit(order_type, [*needed, field]) == expected


@pytest.mark.parametrize("order_type", TYPES)
@pytest.mark.parametrize("value", [-(2**63), 2**63 - 1])
def test_values_out_of_range(order_type, value):
    needed, optional = map(str.split, TYPES[order_type])
    for field in {*needed, *optional, "take_profit", "stop_loss"} - {"hidden", "post_only"}:
        reason, named = submit(
            order_type, needed, **{field: [value] if field == "profile" else value}
        )
        assert reason
        assert named == field
