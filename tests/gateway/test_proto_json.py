"""JSON as people write it gives the message that they meant, or an error that names the flaw."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quorumex.gateway.errors import CallError
from quorumex.gateway.transport import proto_json
from quorumex.v1.admin_pb2 import AddShardRequest
from quorumex.v1.commands_pb2 import SubmitOrderRequest
from quorumex.v1.exchange_pb2 import TradeRequest


@pytest.mark.parametrize(
    "text",
    [
        b'{"client_order_id": "a", "side": "SIDE_BUY", "qty": 100}',
        b'{"clientOrderId": "a", "side": 1, "qty": "100", "price": null}',
        b'\xef\xbb\xbf {"clientOrderId": "\\u0061", "side": "SIDE_BUY", "qty": 1e2}\r\n',
    ],
)
def test_each_spelling_gives_the_same_order(text):
    order = SubmitOrderRequest(client_order_id="a", side="SIDE_BUY", qty=100)
    assert proto_json.parse(SubmitOrderRequest, text) == order
    assert json.loads(proto_json.dump(order)) == {
        "clientOrderId": "a",
        "side": "SIDE_BUY",
        "qty": "100",
    }


@pytest.mark.parametrize(
    ("text", "flaw"),
    [
        (b"", "there is no JSON"),
        (b"qty=1&price=2", "this is not JSON"),
        (b"{} {}", "Extra data"),
        (b'{"account": "\xff"}', "not UTF-8, at byte 13"),
        ("{}".encode("utf-16"), "not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b"[" + b"{}," * 200_000 + b"{}]", "more than 200000 values"),
        (b"[]", "SubmitOrderRequest must be an object, not a list"),
        (b"null", "must be an object, not null"),
        (b'{"qty": 1, "qty": 2}', 'the key "qty" is given twice'),
        (b'{"post_only": true, "postOnly": false}', "post_only is given twice"),
        (b'{"quantity": 1}', 'SubmitOrderRequest has no field "quantity"'),
        (b'{"\\ud800": 1}', 'has no field "\\ud800"'),
        (b'{"instructions": {"stop": "1"}}', 'instructions has no field "stop"'),
        (b'{"instructions": []}', "instructions must be an object"),
        (b'{"instructions": {"profile": "12"}}', "profile must be a list"),
        (b'{"side": "BUY"}', 'SIDE_BUY, SIDE_SELL, not "BUY"'),
        (b'{"side": 1.5}', "side must be one of"),
        (b'{"side": true}', "side must be one of"),
        (b'{"side": 4294967297}', "side"),
        (b'{"price": 10.25}', "price must be a string, in quotes, not 10.25"),
        (b'{"account": "\\ud800"}', "surrogate"),
        (b'{"hidden": "false"}', "hidden must be true or false"),
        (b'{"qty": "1_000"}', "qty must be a number"),
        (b'{"qty": 1.5}', "qty"),
        (b'{"qty": NaN}', "qty"),
        (b'{"qty": 1e30}', "qty"),
        (b'{"qty": ' + b"9" * 5000 + b"}", "digits"),
        (b'{"deadline": 1700000000}', "deadline must be a time"),
        (b'{"deadline": "2030-01-02 09:30"}', "deadline"),
        (b'{"deadline": "\\ud800Z"}', "deadline"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_flaw_is_named(text, flaw):
    with pytest.raises(CallError) as caught:
        proto_json.parse(SubmitOrderRequest, text)
    assert flaw in caught.value.status().message


def test_maps_lists_and_alternatives_are_checked_too():
    assert proto_json.parse(AddShardRequest, b'{"nodes": {"4": "a:1"}}').nodes == {4: "a:1"}
    with pytest.raises(CallError, match=r'nodes\["4"\] must be a string'):
        proto_json.parse(AddShardRequest, b'{"nodes": {"4": 1}}')
    with pytest.raises(CallError, match=r'commands\[1\] has no field "buy"'):
        proto_json.parse(TradeRequest, b'{"commands": [{}, {"buy": {}}]}')
    with pytest.raises(CallError, match="multiple"):
        proto_json.parse(TradeRequest, b'{"commands": [{"submitOrder": {}, "cancelOrder": {}}]}')


NAMES = st.sampled_from([*SubmitOrderRequest.DESCRIPTOR.fields_by_name, "profile", "slices"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=4,
)


@settings(deadline=None, derandomize=True, database=None)
@given(NAMES, VALUES)
def test_any_value_is_refused_or_survives_a_round_trip(name, value):
    try:
        order = proto_json.parse(SubmitOrderRequest, json.dumps({name: value}).encode())
    except CallError as error:
        refusal = error.status().message
    else:
        assert proto_json.parse(SubmitOrderRequest, proto_json.dump(order)) == order
        return
    assert name in refusal
