"""A drill's record, `history.json.gz`: all that it observed, stored to be judged again offline."""

import gzip
import zlib
from pathlib import Path
from typing import IO, Any, Final

import msgspec

from quorumex.chaos.check.checker import Finding
from quorumex.chaos.check.history import History
from quorumex.chaos.drills.script import Limits
from quorumex.chaos.drills.sharded_history import ShardedHistory
from quorumex.journal.directory import Versioned
from quorumex.journal.errors import NewerFormatError, StorageError

FORMAT_VERSION: Final = 1
FILE_NAME: Final = "history.json.gz"
_MAX_BYTES: Final = 1 << 30
_MAX_EXPANSION: Final = 100  # That of a real history is about 13.
_READ_BYTES: Final = 1 << 20


class FaultSpan(msgspec.Struct):
    """When one fault was injected, healed and recovered from."""

    fault: str
    what: str
    injected_s: float = msgspec.field(name="struck_s")
    quorum_lost_s: float | None = None  # From then until it was healed, no failover was possible.
    healed_s: float | None = None
    recovered_s: float | None = None
    is_in_doubt: bool = False  # It may not have taken effect.


class LeaderSeen(msgspec.Struct):
    """The first sighting of a shard's leader in a new term."""

    at_s: float
    node: int
    term: int
    shard: int = 0


class Facts(msgspec.Struct, kw_only=True):
    """What was run, on which cluster, and its timeline. Times are seconds since `started_utc`."""

    drill: str
    description: str
    seed: int
    shard: int = 0  # That of the clients in the history.
    version: str  # Of the release that ran the drill.
    cluster: str
    cluster_kind: str
    cluster_version: str
    config: dict[str, Any]
    started_utc: str
    ended_utc: str = ""
    faults: list[FaultSpan] = []
    leaders: list[LeaderSeen] = []
    notes: list[tuple[float, str]] = []


class Record(msgspec.Struct, kw_only=True):
    """Everything from which a drill's report is computed."""

    format: int = FORMAT_VERSION
    facts: Facts
    limits: Limits
    history: History
    has_log: bool = False
    sharded: ShardedHistory | None = msgspec.field(
        default=None, name="spread"
    )  # In a drill that sets `shards`.
    has_ledger: bool = False
    failed_reads: int = 0
    findings: list[Finding] = []  # Those that no history can show.
    skipped: dict[str, str] = {}  # Checks of that kind that were not made, each with why.
    errors: list[str] = []  # Of the drill itself.
    was_interrupted: bool = False


def save(record: Record, folder: Path) -> None:
    (folder / FILE_NAME).write_bytes(gzip.compress(msgspec.json.encode(record), compresslevel=1))


def load(path: Path) -> Record:
    """Read a stored record.

    `path` is a report's folder, its report.json, or the record itself, compressed or not.
    """
    if path.is_dir():
        path /= FILE_NAME
    elif path.name == "report.json":
        path = path.with_name(FILE_NAME)
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            _check_size(path, file)
            file.seek(0)
            data = file.read()
        if (version := msgspec.json.decode(data, type=Versioned).format) > FORMAT_VERSION:
            raise NewerFormatError(str(path), version, FORMAT_VERSION)
        return msgspec.json.decode(data, type=Record)
    except (OSError, EOFError, zlib.error, ValueError, RecursionError) as error:
        cause = getattr(error, "strerror", None) or error
        raise StorageError(f"{path} cannot be read as a drill's history: {cause}") from None


def _check_size(path: Path, file: IO[bytes] | gzip.GzipFile) -> None:
    """Raise if a file is too large once unpacked. This keeps none of it in memory."""
    size = stored_bytes = path.stat().st_size
    most = min(_MAX_BYTES, _MAX_EXPANSION * max(stored_bytes, _READ_BYTES))
    while size <= most and file.read(_READ_BYTES):
        size = max(size, file.tell())
    if size > most:
        limits = f"{_MAX_BYTES} bytes, and {_MAX_EXPANSION} times its packed size"
        raise StorageError(f"{path}: a history has at most {limits}")
