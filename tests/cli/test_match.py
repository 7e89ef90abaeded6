"""Reading order files: every way of saving one gives the same events, or names the problem."""

import gzip
import json
import lzma

import pytest

from quorumex.cli.errors import UsageError
from support.processes import background, json_lines, run
from support.venues import match_file

CLEAN = """\
op,account,id,symbol,side,qty,price,post_only
instrument,,,ACME,,,,
new,ann,007,ACME,sell,1500,1234.5,true
new,zoë,b1,ACME,buy,20,1234.5,
"""
AS_JSON = """\
{"op": "instrument", "symbol": "ACME"}
{"op":"new","account":"ann","id":"007","symbol":"ACME","side":"sell","qty":1500,"price":1234.5}
{"Op":"NEW","account":"zoë","id":"b1","symbol":"ACME","side":"Buy","qty":"20","price":"1234.50","tif":null}
"""
VARIANTS = {
    "json": AS_JSON.encode(),
    "json with a bom and crlf": AS_JSON.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "no final newline": CLEAN.strip().encode(),
    "gzip": gzip.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "semicolons": ("sep=;\n" + CLEAN.replace(",", ";").replace(".", ",")).encode(),
    "grouped": CLEAN.replace("1234.5", '"1,234.50"').replace("1500", '"1,500.00"').encode(),
    "exponent": CLEAN.replace("1234.5", "1.2345E+03").encode(),
    "spaces": CLEAN.replace(",", " , ").encode(),
    "case": CLEAN.replace("op,account", "OP,Account").replace("post_only", "Post Only").encode(),
    "words": CLEAN.replace("sell", "SELL").replace("new", "New").replace("true", "YES").encode(),
    "title": ("Orders for Monday,,,\n,,,,\n\n" + CLEAN + ",,,,,\n\n").encode(),
    "every column of a spreadsheet": CLEAN.replace("\n", "," * 16_376 + "\n").encode(),
    "notes": CLEAN.replace("only", "only,Remarks").replace("true", "true,for Jo").encode(),
    "header again": CLEAN.replace("new,zoë", CLEAN.split()[0] + "\nnew,zoë").encode(),
}


@pytest.fixture
def match(tmp_path):
    def match(data, **options):
        (tmp_path / "orders").write_bytes(data if isinstance(data, bytes) else data.encode())
        return match_file(tmp_path / "orders", **options)

    return match


def without_lines(events):
    return [event | {"line": 0} for event in events]


def test_events_have_the_documented_fields(match):
    assert match(CLEAN)[-1] == {
        "event": "trade",
        "line": 4,
        "symbol": "ACME",
        "price": "1234.5",
        "qty": 20,
        "buy": "b1",
        "sell": "007",
        "aggressor": "buy",
    }


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_same_events(match, name):
    assert without_lines(match(VARIANTS[name])) == without_lines(match(CLEAN))


def test_a_price_in_json_never_passes_through_a_float(match):
    events = match(
        '{"op": "instrument", "symbol": "X", "tick": 1e-8}\n'
        '{"op": "new", "account": 1, "id": 2, "symbol": "X", "side": "buy", "qty": 1, '
        '"price": 999999999.99999999}'
    )
    assert (events[-1]["price"], events[-1]["id"]) == ("999999999.99999999", "2")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CLEAN.replace("1500", '"1,500"'), "line 3: qty '1,500' could mean 1500 or 1.5"),
        (CLEAN.replace("1500", "1.500"), "line 3: qty '1.500' could mean 1500 or 1.5"),
        (CLEAN.replace("1500", "1.5"), "line 3: qty '1.5' is not a whole number"),
        (CLEAN.replace("1234.5,t", '"1,5",t').replace("1234.5", "1.234"), "line 4: .* ambiguous"),
        (CLEAN.replace("1234.5", "NaN"), "line 3: price 'NaN' is not a number"),
        (CLEAN.replace("1234.5", "1234,5"), r"line 3: cell 9 \('true'\) has no column name"),
        (CLEAN.replace("buy", "long"), "line 4: side 'long' is not one of buy, sell"),
        (CLEAN.replace("price", "prize"), "line 3: unknown field 'prize'; did you mean price"),
        (CLEAN.replace("side", "qty"), "line 1: there are two columns named qty"),
        (CLEAN.replace("ann", '"ann'), "line 3: a quote is not closed"),
        (CLEAN.partition("\n")[2], "line 1: expected a JSON object, or a CSV header"),
        ("34200.1,1,11,100,5853300,-1\n", "line 1: .* give --format lobster"),
        ("Time,Type,ID,Size,Price,Side\n1.1,1,11,100,5853300,-1\n", "give --format lobster"),
        (CLEAN + "Total,,,,,1520", "line 5: op 'Total' is not one of"),
        (CLEAN.encode("cp1252"), "line 4: this is not UTF-8"),
        (AS_JSON + '{"op": "new",', "line 4: not valid JSON"),
        (AS_JSON + "[1]", "line 4: expected a JSON object"),
        (AS_JSON + "{}", "line 4: op is missing"),
        (AS_JSON + '{"op": "book", "symbol": ["A"]}', "line 4: symbol must be a single value"),
        (AS_JSON + '{"op": "advance", "ms": -1}', "line 4: advance needs ms"),
        (AS_JSON + '{"op": "new", "expire_at": "2030-01-01"}', "line 4: .* has no time zone"),
        ('[{"op": "book"}]', "line 1: this is a JSON array"),
        (AS_JSON + "x" * 200_000, "line 4: the line is longer than"),
        (gzip.compress(CLEAN.encode() + b'"x\n",' * 50_000), "line 5: a quote is not closed, or"),
        ("op," + ",".join(map(str, range(15_000))), "line 1: there are 15001 columns; the most"),
        (CLEAN.replace("1500", "1" * 90_000 + "x"), "line 3: qty .* at most 200 characters"),
        ("op,legs\nmulti_leg,buy 1 X" + " " * 90_000 + "@", "line 2: legs .* is neither"),
        ("op,days\nschedule,mon" + " " * 90_000 + "x", "line 2: days .* is not a day"),
        (lzma.compress(CLEAN.encode())[:-20], "ended before"),
        (b"PK\x03\x04", "is a workbook"),
    ],
    ids=lambda value: value[:50] if isinstance(value, str) and "\n" not in value else "",
)
def test_an_unreadable_line_is_named_with_its_cause(match, data, message):
    with pytest.raises(UsageError, match=f"orders.*{message}"):
        match(data)


def test_a_field_that_an_op_does_not_take_is_pointed_out_once(match):
    warnings = []
    events = match(CLEAN + "cancel,ann,007,ACME,sell\n" * 2, warn=warnings.append)
    assert [event["event"] for event in events[-2:]] == ["cancelled", "rejected"]
    assert [warning.partition(", ")[2] for warning in warnings] == [
        "line 5: cancel takes no side; ignoring it"
    ]


def test_a_file_is_checked_before_any_of_it_runs(tmp_path):
    (tmp_path / "bad.csv").write_text(CLEAN + "nonsense\n")
    done = run("match", tmp_path / "bad.csv", status=2)
    assert (done.stdout, "bad.csv, line 5" in done.stderr) == ("", True)
    assert "No such file" in run("match", tmp_path / "none.csv", status=2).stderr


def test_a_pipe_runs_up_to_its_first_bad_line():
    done = run("match", "-", stdin=CLEAN + "nonsense\n", status=2)
    assert json_lines(done.stdout)[-1]["event"] == "trade"


def test_a_pipe_is_answered_line_by_line():
    with background("match", "-") as process:
        print('{"op": "instrument", "symbol": "X"}', file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["event"] == "instrument"
        process.stdin.close()
        assert process.wait() == 0


@pytest.mark.parametrize(
    ("fields", "as_json", "in_a_cell"),
    [
        (
            {"op": "multi_leg", "account": "a", "id": "1"},
            {"legs": [{"side": "buy", "qty": 1, "symbol": s, "price": 2.5} for s in "XY"]},
            {"legs": "buy 1 X 2.5; BUY 1 Y @ 2.50"},
        ),
        (
            {"op": "new", "account": "a", "id": "1", "symbol": "X", "side": "buy", "qty": 7}
            | {"type": "vwap", "duration_ms": 10},
            {"profile": [1, 2.5]},
            {"profile": "1 2.5"},
        ),
        (
            {"op": "schedule", "symbol": "X", "time_zone": "UTC", "open": "9:30", "close": "16:00"},
            {"days": ["saturday", "sunday", "monday"], "holidays": ["2030-12-25", "2031-01-01"]},
            {"days": "Sat - Mon", "holidays": "2030-12-25, 2031-01-01"},
        ),
    ],
)
def test_a_list_reads_the_same_as_json_and_in_a_cell(match, fields, as_json, in_a_cell):
    listing = "".join(f'{{"op": "instrument", "symbol": "{symbol}"}}\n' for symbol in "XY")
    events = match(listing + json.dumps(fields | as_json))
    assert events == match(listing + json.dumps(fields | in_a_cell))
    assert events[2]["event"] != "rejected"
