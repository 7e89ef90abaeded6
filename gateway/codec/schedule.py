"""Converts a trading schedule between the API's text and the numbers that are logged.

Replicas may have different versions of the time zone database. So a zone's changes of offset are
looked up here, once, and travel in the command.
"""

import re
from bisect import bisect_left
from datetime import date, datetime, timedelta
from functools import cache
from typing import Final
from zoneinfo import ZoneInfo, available_timezones

from quorumex.oms.hours import DAY_S
from quorumex.v1 import types_pb2
from quorumex.venue.schema.commands import MAX_HOLIDAYS, MAX_TEXT_LENGTH, UNREADABLE, Schedule

_HORIZON_S: Final = 4_102_444_800  # 2100. From then on the last offset holds.
_SCAN_STEP_S: Final = 4 * DAY_S  # No zone has changed its clocks twice in less.
_EPOCH: Final = date(1970, 1, 1)
_TIME: Final = re.compile(r"([0-9]{1,2}):([0-5][0-9])(?::([0-5][0-9]))?")
_TIMES: Final = ("opening_auction", "open", "closing_auction", "close")


def to_struct(schedule: types_pb2.Schedule) -> Schedule:
    """Convert the API's schedule to the venue's. A bad time or date becomes `UNREADABLE`."""
    opening_auction, opens, closing_auction, closes = (
        _second_of_day(getattr(schedule, field)) for field in _TIMES
    )
    return Schedule(
        schedule.time_zone[: MAX_TEXT_LENGTH + 1],
        opening_auction,
        opens,
        closing_auction,
        closes,
        list(schedule.days[:8]),
        [_days_since_epoch(text) for text in schedule.holidays[: MAX_HOLIDAYS + 1]],
    )


def to_message(schedule: Schedule) -> types_pb2.Schedule:
    """Convert the venue's schedule to the API's."""
    out = types_pb2.Schedule(
        time_zone=schedule.time_zone,
        days=map(types_pb2.Weekday.ValueType, schedule.days),
        holidays=(str(_EPOCH + timedelta(day)) for day in schedule.holidays),
    )
    for field in _TIMES:
        if (second := getattr(schedule, field)) is not None:
            setattr(out, field, f"{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}")
    return out


def offsets(time_zone: str) -> list[tuple[int, int]]:
    """Return a zone's offsets from UTC, as (Unix second from which it holds, offset) pairs.

    The list is empty for an unknown zone.
    """
    return _offsets(time_zone) if time_zone in _zone_names() else []


@cache
def _zone_names() -> set[str]:
    return available_timezones() - {"localtime"}  # That one differs between gateways.


@cache
def _offsets(time_zone: str) -> list[tuple[int, int]]:
    """Find each change of offset by scanning in steps, and bisecting a step that has one."""
    zone = ZoneInfo(time_zone)

    def offset_at(second: int) -> int:
        return int(
            (datetime.fromtimestamp(second, zone).utcoffset() or timedelta()).total_seconds()
        )

    found = [(0, offset_at(0))]
    for end in range(_SCAN_STEP_S, _HORIZON_S, _SCAN_STEP_S):
        if offset_at(end) != found[-1][1]:
            seconds = range(end - _SCAN_STEP_S, end + 1)
            change = seconds[bisect_left(seconds, True, key=lambda s: offset_at(s) != found[-1][1])]
            found.append((change, offset_at(change)))
    return found


def _second_of_day(text: str) -> int | None:
    if not text:
        return None
    match = _TIME.fullmatch(text)
    return int(match[1]) * 3600 + int(match[2]) * 60 + int(match[3] or 0) if match else UNREADABLE


def _days_since_epoch(text: str) -> int:
    try:
        return (date.fromisoformat(text) - _EPOCH).days
    except ValueError:
        return UNREADABLE
