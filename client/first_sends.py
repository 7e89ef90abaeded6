"""Remembers when each command was first sent, so that a resend says the same time.

The exchange recognises a resend by its id and that time. The record is shared by all the clients of
a process. It is found through the command object for as long as that lives, and through any equal
command while a send is under way and after one has ended with an unknown outcome.
"""

import threading
import time
from collections import OrderedDict
from dataclasses import dataclass
from datetime import datetime
from typing import Final

from quorumex.api.conditions import AccountVersion
from quorumex.client.clock import datetime_of
from quorumex.client.commands import Command, MultiLeg, NewOrder, SetAccount
from quorumex.client.errors import NotAppliedError
from quorumex.v1 import commands_pb2

_ATTRIBUTE: Final = "_first_send"
_MAX_IN_DOUBT: Final = 1_000_000
_SETTLED_S: Final = 3600.0  # So long after its outcome is known, an equal command is a new one.


@dataclass(slots=True)
class FirstSend:
    """What every send of one command has in common."""

    key: bytes  # The encoded command, or empty if an equal command is not a resend.
    time_ns: int | None = None  # None until it is routed. 0 if it had to go without its time.
    version: AccountVersion | None = None  # For a `SetAccount`, in place of the time.
    is_resent: bool = False
    senders: int = 0
    was_in_doubt: bool = False
    was_carried_out: bool = False
    settled_at: float | None = None  # When the outcome became known, after it had been in doubt.


class FirstSends:
    """The records of the commands that are under way or have been in doubt."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._under_way: dict[bytes, FirstSend] = {}
        self._in_doubt: OrderedDict[bytes, FirstSend] = OrderedDict()

    def begin(self, command: Command, message: commands_pb2.Command) -> FirstSend | None:
        """Return the record for a command that is being sent, if it needs one. Then call `end`."""
        if isinstance(command, SetAccount):
            key = b""  # It has no id, so an equal one may well be a new decision.
        elif _has_id(command) and getattr(command, "first_sent_at", None) is None:
            key = message.SerializeToString()
        else:
            return None
        with self._lock:
            record: FirstSend | None = vars(command).get(_ATTRIBUTE) or self._find(key)
            if record is None or not (key or record.was_in_doubt):
                record = FirstSend(key)
            else:
                record.is_resent = True
            record.senders += 1
            vars(command)[_ATTRIBUTE] = record
            if key:
                self._under_way[key] = record
        return record

    def end(self, command: Command, record: FirstSend, outcome: str | BaseException) -> None:
        """Record how a send ended: with a result's reason, which may be empty, or with an error."""
        with self._lock:
            record.senders -= 1
            if isinstance(outcome, str):
                if outcome in ("", "duplicate"):
                    record.was_carried_out, record.settled_at = True, time.monotonic()
                if not record.key:
                    vars(command).pop(_ATTRIBUTE, None)
            elif not isinstance(outcome, NotAppliedError):
                record.was_in_doubt = True
                if record.key:
                    self._in_doubt[record.key] = record
                    if len(self._in_doubt) > _MAX_IN_DOUBT:
                        self._in_doubt.popitem(last=False)
            if not record.senders:
                if self._under_way.get(record.key) is record:
                    del self._under_way[record.key]
                if not (record.was_in_doubt or record.was_carried_out):
                    vars(command).pop(_ATTRIBUTE, None)

    def _find(self, key: bytes) -> FirstSend | None:
        record = self._in_doubt.get(key)
        if record and record.settled_at and time.monotonic() > record.settled_at + _SETTLED_S:
            del self._in_doubt[key]
            record = None
        return record or self._under_way.get(key)


def first_sent_at_of(order: NewOrder) -> datetime | None:
    """Return the first-send time with which an order has been sent, if any."""
    record: FirstSend | None = vars(order).get(_ATTRIBUTE)
    return datetime_of(record.time_ns) if record and record.time_ns else order.first_sent_at


def _has_id(command: Command) -> bool:
    return isinstance(command, NewOrder | MultiLeg) or bool(getattr(command, "request_id", None))


FIRST_SENDS: Final = FirstSends()
