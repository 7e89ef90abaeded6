"""What a shard keeps of forgotten ids, so that a resend of their commands is still refused.

Each account has a *high-water mark*: the latest first-send time among its forgotten ids. A command
whose id is unknown, and whose time is at or below the mark, may have been carried out already.

A mark close to the present would also refuse new commands that were overtaken on their way, or
were timed by a slower clock. So an id that is forgotten early is kept here for a while, with
nothing but its time, and raises the mark only when it leaves.
"""

from collections import OrderedDict
from typing import Final, final

from quorumex.venue.schema.events import Limits
from quorumex.venue.schema.snapshot_rows import ForgottenRow
from quorumex.venue.state.account import Account
from quorumex.venue.state.event_writer import EventWriter

_GRACE_NS: Final = 60_000_000_000
_MAX_RECENT: Final = 100_000
_AMPLE_IDS: Final[int] = Limits().remembered_ids  # So many outlast a command's way by themselves.


@final
class ForgottenIds:
    """The ids that were forgotten too soon to raise their accounts' marks, oldest first."""

    def __init__(self, events: EventWriter) -> None:
        self.recent: OrderedDict[ForgottenRow, Account] = OrderedDict()
        self._events = events
        self._grace_ns = 0

    def set_remembered_ids(self, count: int) -> None:
        self._grace_ns = _GRACE_NS if count < _AMPLE_IDS else 0

    def is_recent(self, first_sent_ns: int) -> bool:
        """Whether it is too soon to raise a mark to this time."""
        return first_sent_ns > self._events.time_ns - self._grace_ns

    def add(self, account: Account, row: ForgottenRow) -> None:
        """Take a forgotten id, and raise the marks for those that need be kept no longer."""
        recent = self.recent
        recent[row] = account
        while recent and (
            len(recent) > _MAX_RECENT or not self.is_recent(next(iter(recent)).first_sent_ns)
        ):
            oldest, owner = recent.popitem(last=False)
            raise_mark(owner, oldest.first_sent_ns)
            self._events.count_work()

    def may_include(
        self, account: Account, symbol: str, name: str, first_sent_ns: int, *, is_request: bool
    ) -> bool:
        """Whether the command with this id and time may be one that has been forgotten."""
        if first_sent_ns <= account.high_water_ns:
            return True
        return len(self.recent) > 0 and (
            ForgottenRow(account.tenant, account.name, symbol, name, is_request, first_sent_ns)
            in self.recent
        )


def raise_mark(account: Account, first_sent_ns: int) -> None:
    account.high_water_ns = max(account.high_water_ns, first_sent_ns)
