"""Reading LOBSTER's message files."""

import re

import pytest

from quorumex.cli.errors import UsageError
from quorumex.cli.orderfile.lobster import LobsterReader
from quorumex.cli.orderfile.lobster_rows import Message, read_messages
from quorumex.cli.orderfile.source import Source
from support.processes import json_lines, run


@pytest.fixture
def read(tmp_path):
    def read(text):
        (path := tmp_path / "messages.csv").write_text(text)
        return list(filter(None, read_messages(Source(path))))

    return read


@pytest.mark.parametrize("header", ["", "Time;Type;ID;Size;Price;Direction\n"])
def test_lobster_messages(tmp_path, header):
    messages = """\
34200.1;1;11;100;5853300;-1
34200.2;1;12;100;5853300;-1
34200.3;2;11;40;5853300;-1
34200.4;4;11;60;5853300;-1
34200.5;5;0;10;5853250;1
34200.6;4;99;30;5853300;-1
34200.7;3;12;70;5853300;-1
"""
    path = tmp_path / "ACME_2012-06-21_message_1.csv"
    path.write_text(header + messages)
    done = run("match", path, "--format", "lobster")
    events, offset = json_lines(done.stdout), len(header.splitlines())
    assert [
        (event["symbol"], event["price"], event["qty"], event["buy"], event["sell"])
        for event in events
        if event["event"] == "trade"
    ] == [
        ("ACME", "585.33", 60, f"x{4 + offset}", "11"),
        ("ACME", "585.33", 30, f"x{6 + offset}", "12"),
    ]
    assert (events[-1]["event"], events[-1]["qty"]) == ("cancelled", 70)
    assert re.search("1 of 2 executions .* skipped 1 of type 5", done.stderr)


@pytest.mark.parametrize(
    "text",
    [
        "34200.1,1,11,100,5000,-1,null",
        "Time (sec),Event Type,Order ID,Size,Price,Direction\n34200.1,1,11,100,5000,-1",
        "time,type,order_id,price,size,direction\n34200.1,1,11,5000,100,-1",
        "ACME, time, price\n\nside;price;qty;id;event;time\n-1;5000;100;11;1;34200,1",
        ",time,type,id,size,price,direction\n0,34200.1,1,11,100,5000,-1",
        "symbol,time,type,id,size,price,direction\nACME,34200.1,1,11,100,5000,-1",
        "Zeit,Type,Nummer,Size,Price,Richtung\n34200.1,1,11,100,5000,-1",
    ],
)
def test_the_header_says_which_column_is_which(read, text):
    assert read(text) == [Message(1, 11, 100, 5000, -1)]


def test_files_that_were_joined_have_a_header_each(read):
    text = "time,type,id,size,price,side\n1,1,11,100,5000,1\n"
    text += "time,type,id,price,size,side\n1,1,11,5000,100,1\n"
    assert read(text) == [Message(1, 11, 100, 5000, 1)] * 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2239500,100,2231800,100", "line 1: this is a LOBSTER order book"),
        ("5000,1,4900,3,9999999999,0,-9999999999,0", "line 1: this is a LOBSTER order book"),
        ("ask_price_1,ask_size_1,bid_price_1,bid_size_1\n1,1,1,1", "line 1: .* order book"),
        ("op,account,symbol", "line 1: expected LOBSTER messages"),
        ("34200.1,11,1,100,5000,-1", "line 1: 11 is not a type of message"),
        ("time,type,id,price,amount,side\n1,1,1,1,1,1", "line 1: .* no columns for size"),
        ("type,time,id,size,price,side,qty\n1,1,1,1,1,1,1", "line 1: .* 2 columns for size"),
        ("time,type,id,size,price,side\n1,1,11,,5000,1", "line 2: size '' is not a number"),
    ],
)
def test_what_is_not_a_message_file_is_refused(read, text, cause):
    with pytest.raises(UsageError, match=cause):
        read(text)


def test_prices_between_cents_need_a_smaller_tick(tmp_path):
    (path := tmp_path / "PENNY.csv").write_text("1.0,1,1,100,5001,1\n2.0,4,1,100,5001,1\n")
    assert "2 prices are off the tick" in run("match", path, "--format", "lobster").stderr
    done = run("match", path, "--format", "lobster", "--tick", "0.0001")
    assert json_lines(done.stdout)[-1]["price"] == "0.5001"


@pytest.mark.parametrize("tick", ["", "0", "-1", "0.00001", "cent", "1e30"])
def test_a_bad_tick_is_refused(tmp_path, tick):
    with pytest.raises(UsageError, match=f"--tick '{tick}' is not"):
        LobsterReader(Source(tmp_path), "ACME", tick)
