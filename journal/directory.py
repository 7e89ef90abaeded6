"""A node's data directory: used by one process at a time, and by one node for ever."""

import fcntl
import os
from contextlib import closing
from pathlib import Path
from typing import Self

import msgspec

from quorumex.journal.errors import NewerFormatError, StorageError
from quorumex.journal.journal import Journal
from quorumex.journal.os_disk import OsFolder

FORMAT_VERSION = 1
_IDENTITY_NAME = "identity.json"


class Identity(msgspec.Struct, frozen=True):
    cluster: str
    shard: int
    node: int

    def __str__(self) -> str:
        return f"node {self.node} of shard {self.shard} in cluster {self.cluster!r}"


class _Versioned(msgspec.Struct):
    format: int


class DirectoryLock:
    """An exclusive lock on a directory, which ends with the process however that ends."""

    def __init__(self, root: Path) -> None:
        self._fd = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._fd)
            raise StorageError(f"{root} is in use by another Quorumex process") from None

    def close(self) -> None:
        os.close(self._fd)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def write_atomically(path: Path, data: bytes) -> None:
    """After a crash the file is as it was before, or wholly new."""
    folder, unfinished = OsFolder(path.parent), path.name + ".tmp"
    with closing(folder.create(unfinished)) as file:
        file.write(0, data)
        file.sync()
    folder.rename(unfinished, path.name)
    folder.sync()


def make_directory(path: Path) -> None:
    """Create a directory and its parents, so that they survive a power loss."""
    if not path.is_dir():
        if path.exists():
            raise StorageError(f"{path} is not a directory")
        make_directory(path.parent)
        path.mkdir(mode=0o700)
        OsFolder(path.parent).sync()


def is_claimed(root: Path) -> bool:
    return (root / _IDENTITY_NAME).exists()


class DataDirectory(DirectoryLock):
    def __init__(self, root: Path, identity: Identity, segment_bytes: int) -> None:
        """Lock the directory, and refuse it if another node has claimed it."""
        super().__init__(root)
        self.root = root
        self._identity = identity
        self._segment_bytes = segment_bytes
        try:
            if is_claimed(root) and (found := self._read_identity()) != identity:
                raise StorageError(f"{root} belongs to {found}, not to {identity}")
        except BaseException:
            self.close()
            raise

    def claim(self) -> None:
        """Record whose directory this is. Do it last: a claimed directory counts as complete."""
        fields = {"format": FORMAT_VERSION, **msgspec.structs.asdict(self._identity)}
        write_atomically(self.root / _IDENTITY_NAME, msgspec.json.encode(fields) + b"\n")

    def journal(self, name: str) -> Journal:
        identity = self._identity
        owner = f"{identity.cluster}/{identity.shard}/{identity.node}/{name}"
        return Journal(OsFolder(self.root / name), owner, self._segment_bytes)

    def create_journal(self, name: str) -> Journal:
        make_directory(self.root / name)
        journal = self.journal(name)
        journal.create()
        return journal

    def _read_identity(self) -> Identity:
        path = self.root / _IDENTITY_NAME
        data = path.read_bytes()
        try:
            version = msgspec.json.decode(data, type=_Versioned).format
            if version > FORMAT_VERSION:
                raise NewerFormatError(str(path), version, FORMAT_VERSION)
            return msgspec.json.decode(data, type=Identity)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise StorageError(f"{path} cannot be read: {error}") from None
