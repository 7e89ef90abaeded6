"""The public surface is exactly what surface.txt records, and the comparison notices changes."""

import enum
from typing import Annotated, Protocol

import msgspec
import pytest
import typer

from released import lists, surface


@pytest.mark.parametrize("section", surface.SECTIONS)
def test_the_product_offers_what_is_recorded_and_no_more(section):
    false, unrecorded = surface.compare(section, lists.read(lists.SURFACE))
    if false:
        lines = "\n".join(false)
        pytest.fail(f"Released programs rely on these, which are no longer true:\n{lines}", False)
    if unrecorded:
        advice = f"If they are to stay for ever, run `{lists.RECORD_COMMAND}` and commit"
        pytest.fail(
            "\n".join([f"These are public, and not recorded. {advice}:", *unrecorded]), False
        )


def test_every_recorded_line_is_in_a_section_that_is_checked():
    assert {line.partition(" ")[0] for line in lists.read(lists.SURFACE)} == set(surface.SECTIONS)


def broken(describe, old, new):
    return surface.no_longer_true(set(describe("x", old)), set(describe("x", new)))


@pytest.mark.parametrize(
    ("changed", "false_line"),
    [
        (lambda a, b=1, d=3, *, c=2, e=4: 0, None),
        (lambda a=0, b=1, c=2: 0, None),
        (lambda a, *, c=2: 0, "x(b) can be given by keyword"),
        (lambda a, renamed=1, *, c=2: 0, "x(b) can be given by keyword"),
        (lambda a, d=3, b=1, *, c=2: 0, "x(b) is at position 2"),
        (lambda a, *, b=1, c=2: 0, "x(b) is at position 2"),
        (lambda a, /, b=1, *, c=2: 0, "x(a) can be given by keyword"),
        (lambda a, b=9, *, c=2: 0, "x(b) defaults to 1"),
        (lambda a, b=1, *, c=2, d: 0, "x() requires at most: a"),
    ],
)
def test_only_a_compatible_change_of_parameters_passes(changed, false_line):
    false = broken(surface.describe, lambda a, b=1, *, c=2: 0, changed)
    assert false_line in false if false_line else not false


def test_a_changed_enum_value_or_exception_base_is_noticed():
    old, new = (enum.StrEnum("Side", {"BUY": value}) for value in ("buy", "bid"))
    assert broken(surface.describe, old, new) == ["x.BUY = 'buy'"]
    old, new = (type("Error", (base,), {}) for base in (ValueError, Exception))
    assert broken(surface.describe, old, new) == ["x is a subclass of ValueError"]


def test_a_service_cannot_be_asked_for_another_method():
    class Old(Protocol):
        def apply(self, request): ...

    class New(Old, Protocol):
        def close(self): ...

    path = "quorumex.cluster.service.Service"
    assert broken(lambda _, cls: surface.describe(path, cls), Old, New) == [
        f"{path}, to be implemented, requires at most: apply(request)"
    ]


def test_a_lost_short_flag_and_a_new_required_flag_are_noticed():
    def old(depth: Annotated[int, typer.Option("--depth", "-d")] = 1): ...

    def new(side: Annotated[str, typer.Option()], depth: int = 1): ...

    def describe(path, verb):
        app = typer.Typer(add_completion=False)
        app.command()(verb)
        return surface.describe_command(path, typer.main.get_command(app))

    assert broken(describe, old, new) == [
        "x -d is --depth",
        "x -d takes a value",
        "x requires at most:",
    ]


def test_a_renamed_key_and_a_new_required_key_are_noticed():
    old = msgspec.defstruct("File", [("drain_ms", int, 1)])
    new = msgspec.defstruct("File", [("name", str), ("linger_ms", int, 1)])
    assert broken(surface.describe_file, old, new) == [
        "x (top level) requires at most:",
        "x drain_ms accepts int",
    ]
