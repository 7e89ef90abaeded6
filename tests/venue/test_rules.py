"""Each file in rules/ is an order file. A line that starts with #> is an event that the command
above it must cause. Acceptances and administrative events are left out, but a rejection never is.
"""

from pathlib import Path

import pytest

from quorumex.cli.orderfile import steps
from quorumex.cli.orderfile.match import LoneVenue
from support.venues import match_file, restored

FILES = sorted((Path(__file__).parent / "rules").glob("*.csv"))
SHAPES = {
    "trade": "{qty}@{price} {buy} {sell}",
    "cancelled": "{id} {qty} {reason}",
    "amended": "{id} {qty}@{price}",
    "rejected": "{id} {reason}",
}


def transcript(events):
    for event in events:
        kind = event["event"]
        if kind == "book":
            bids, asks = ([f"{q}@{p}" for p, q in event[side]] for side in ("bids", "asks"))
            yield event["line"], " ".join(["book", *bids, "|", *asks])
        elif kind in SHAPES:
            fields = event | {"id": event.get("id") or "-"}
            yield event["line"], f"{kind} {SHAPES[kind].format(**fields)}"


def expected(path):
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if not line.startswith("#"):
            command = number
        elif line.startswith("#> "):
            yield command, line.removeprefix("#> ")


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_rules(path):
    assert list(transcript(match_file(path, warn=pytest.fail))) == list(expected(path))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_rules_hold_when_every_command_follows_a_restore(path, monkeypatch):
    run = LoneVenue.run

    def run_with_restores(lone, all_steps):
        for step in all_steps:
            lone._venue = restored(lone._venue)
            run(lone, [step])

    monkeypatch.setattr(steps, "MAX_BATCH_COMMANDS", 1)
    monkeypatch.setattr(LoneVenue, "run", run_with_restores)
    assert list(transcript(match_file(path))) == list(expected(path))
