"""A node's data directory: used by one process at a time, and by one node for ever."""

import fcntl
import os
from contextlib import closing
from pathlib import Path
from typing import Self, TypeVar

import msgspec

from quorumex.journal.errors import NewerFormatError, StorageError
from quorumex.journal.os_disk import OsFolder

FORMAT_VERSION = 1
_IDENTITY_NAME = "identity.json"

_Shape = TypeVar("_Shape")


class Identity(msgspec.Struct, frozen=True):
    """Which node a data directory belongs to, as stored in identity.json."""

    cluster: str
    shard: int
    node: int

    def __str__(self) -> str:
        return f"node {self.node} of shard {self.shard} in cluster {self.cluster!r}"


class Versioned(msgspec.Struct):
    """Any JSON file that has a format number, read only as far as that."""

    format: int


class DirectoryLock:
    """An exclusive lock on a directory, which ends with the process however that ends."""

    def __init__(self, root: Path, if_held: str = "") -> None:
        self._fd = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._fd)
            raise StorageError(if_held or f"{root} is in use by another Quorumex process") from None

    def close(self) -> None:
        os.close(self._fd)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def write_atomically(path: Path, data: bytes) -> None:
    """Replace a file, so that after a crash it is either as it was or wholly new."""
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


def read_json(path: Path, shape: type[_Shape], known_format: int) -> _Shape:
    """Read a small file that has a `format` number."""
    data = path.read_bytes()
    try:
        version = msgspec.json.decode(data, type=Versioned).format
        if version > known_format:
            raise NewerFormatError(str(path), version, known_format)
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise StorageError(f"{path} cannot be read: {error}") from None


def read_identity(root: Path) -> Identity:
    return read_json(root / _IDENTITY_NAME, Identity, FORMAT_VERSION)


def is_claimed(root: Path) -> bool:
    """Whether a directory has an identity file, and so holds a node's data."""
    return (root / _IDENTITY_NAME).exists()


class DataDirectory(DirectoryLock):
    """A locked data directory that belongs to this node, or to none yet."""

    def __init__(self, root: Path, identity: Identity) -> None:
        """Lock the directory, and refuse it if another node has claimed it."""
        super().__init__(root)
        self.root = root
        self._identity = identity
        try:
            if is_claimed(root) and (found := read_identity(root)) != identity:
                raise StorageError(f"{root} belongs to {found}, not to {identity}")
        except BaseException:
            self.close()
            raise

    def claim(self) -> None:
        """Record whose directory this is. Do it last: a claimed directory counts as complete."""
        fields = {"format": FORMAT_VERSION, **msgspec.structs.asdict(self._identity)}
        write_atomically(self.root / _IDENTITY_NAME, msgspec.json.encode(fields) + b"\n")
