"""Remembers when each command was first sent, so that a resend says the same time.

The exchange recognises a resend by its id and that time. The record is shared by all the clients of
a process. It is found through the command object for as long as that lives, and through any equal
command while a send is under way and after one has ended with an unknown outcome. While that
outcome is unknown, and for an hour at most, the same id is enough, whatever else has been changed.
"""

import threading
import time
from collections import OrderedDict
from collections.abc import Iterable
from datetime import datetime
from typing import Any, Final

import msgspec

from quorumex.api.conditions import AccountVersion
from quorumex.client.clock import datetime_of
from quorumex.client.commands import PICKLED, RECORD, Command, MultiLeg, NewOrder, SetAccount
from quorumex.client.errors import NotAppliedError
from quorumex.client.results import Result

_MAX_IN_DOUBT: Final = 1_000_000
_SETTLED_S: Final = 3600.0  # So long after its outcome is known, an equal command is a new one.

_Name = tuple[type, str, str | None, str]  # A command's class, account, symbol and id.


class FirstSend(msgspec.Struct, gc=False):
    """What every send of one command has in common."""

    key: bytes  # The encoded command, or empty if an equal command is not a resend.
    name: _Name | None = None  # Set if `key` is.
    time_ns: int | None = None  # None until it is routed. 0 if it had to go without its time.
    version: AccountVersion | None = None  # For a `SetAccount`, in place of the time.
    is_resent: bool = False
    senders: int = 0
    was_in_doubt: bool = False
    doubted_at: float = 0.0  # When a send last ended in doubt.
    was_carried_out: bool = False
    is_void: bool = False  # Sending the command again is not a resend.
    settled_at: float | None = None  # When the outcome became known, after it had been in doubt.

    @property
    def conditions_in_doubt(self) -> tuple[int | None, str] | None:
        """Its time and version, unless it has neither or the outcome is known."""
        if self.is_void or self.was_carried_out or (self.time_ns is None and not self.version):
            return None
        return self.time_ns, str(self.version or "")


class FirstSends:
    """The records of the commands that are under way or have been in doubt."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._under_way: dict[bytes, FirstSend] = {}
        self._in_doubt: OrderedDict[bytes, FirstSend] = OrderedDict()
        self._in_doubt_by_name: OrderedDict[_Name, FirstSend] = OrderedDict()

    def begin(self, command: Command, encoded: bytes) -> FirstSend | None:
        """Return the record for a command that is being sent, if it needs one. Then call `end`."""
        if isinstance(command, SetAccount):
            key, name = b"", None  # It has no id, so an equal one may well be a new decision.
        elif name := _name_of(command):
            key = encoded
        else:
            return None
        attributes = command.__dict__
        with self._lock:
            record: FirstSend | None = attributes.get(RECORD)
            if record is None or record.is_void:
                record = self._find(key, name)
            if record is None and PICKLED in attributes:
                time_ns, version = attributes.pop(PICKLED)
                record = FirstSend(key, name, time_ns, AccountVersion.parse(version))
                self._doubt(record, time.monotonic())
            if record is None or not (key or record.was_in_doubt):
                record = FirstSend(key, name)
            else:
                record.is_resent = True
                if key != record.key:  # Its terms have been changed.
                    _remember(self._in_doubt, key, record)
            record.senders += 1
            attributes[RECORD] = record
            if key:
                self._under_way[record.key] = record
        return record

    def end(self, sends: Iterable[tuple[FirstSend | None, Result | BaseException]]) -> None:
        """Record how some sends have ended, given each one's record and outcome."""
        now = time.monotonic()
        with self._lock:
            for record, outcome in sends:
                if record is None:
                    continue
                record.senders -= 1
                if isinstance(outcome, Result):
                    if outcome.reason in (None, "duplicate"):
                        record.was_carried_out, record.settled_at = True, now
                    record.is_void = not record.key
                elif not isinstance(outcome, NotAppliedError):
                    self._doubt(record, now)
                if not record.senders:
                    if self._under_way.get(record.key) is record:
                        del self._under_way[record.key]
                    if not (record.was_in_doubt or record.was_carried_out):
                        record.is_void = True

    def abandon(self, record: FirstSend | None) -> None:
        """Record that the caller will never learn how a send ends, which puts it in doubt."""
        with self._lock:
            if record is not None and not record.is_void:
                self._doubt(record, time.monotonic())

    def _doubt(self, record: FirstSend, now: float) -> None:
        record.was_in_doubt, record.doubted_at = True, now
        if record.key:
            _remember(self._in_doubt, record.key, record)
        if record.name and record.time_ns:
            _remember(self._in_doubt_by_name, record.name, record)

    def _find(self, key: bytes, name: _Name | None) -> FirstSend | None:
        record = self._in_doubt.get(key)
        if record and record.settled_at and time.monotonic() > record.settled_at + _SETTLED_S:
            del self._in_doubt[key]
            record = None
        if record is None and name and (record := self._in_doubt_by_name.get(name)):
            is_late = time.monotonic() > record.doubted_at + _SETTLED_S
            if is_late or record.was_carried_out:
                del self._in_doubt_by_name[name]
                record = None
        return record or self._under_way.get(key)


def record_of(command: Command) -> FirstSend | None:
    return vars(command).get(RECORD)


def first_sent_at_of(order: NewOrder) -> datetime | None:
    """Return the first-send time with which an order has been sent, if any."""
    record = record_of(order)
    if record is None or record.is_void or not record.time_ns:
        return order.first_sent_at
    return datetime_of(record.time_ns)


def _remember(records: OrderedDict[Any, FirstSend], key: bytes | _Name, record: FirstSend) -> None:
    records[key] = record
    if len(records) > _MAX_IN_DOUBT:
        records.popitem(last=False)


def _name_of(command: Any) -> _Name | None:
    """Return the name of a command with an id of its own or a request id, unless it has a time."""
    is_order = isinstance(command, (NewOrder, MultiLeg))
    own_id: str = command.id if is_order else getattr(command, "request_id", "")
    if not (is_order or own_id) or command.first_sent_at is not None:
        return None
    return type(command), command.account, getattr(command, "symbol", None), own_id


FIRST_SENDS: Final = FirstSends()
