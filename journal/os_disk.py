"""`File` and `Folder` on the real file system. Every `OSError` raised here names its file."""

import fcntl
import os
import sys
from pathlib import Path


class _Naming:
    """A context manager that puts a file's name in any `OSError`."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, OSError):
            error.filename = self._path


class OsFile:
    """A `File` on a file descriptor."""

    def __init__(self, path: str, flags: int) -> None:
        self._named = _Naming(path)
        self._fd = os.open(path, flags, 0o600)

    def size(self) -> int:
        return os.fstat(self._fd).st_size

    def read(self, offset: int, size: int) -> bytes:
        with self._named:
            return os.pread(self._fd, size, offset)

    def write(self, offset: int, data: bytes) -> None:
        with self._named:
            written = os.pwrite(self._fd, data, offset)
            while written < len(data):
                written += os.pwrite(self._fd, memoryview(data)[written:], offset + written)

    def allocate(self, size: int) -> None:
        with self._named:
            if sys.platform == "darwin":
                os.ftruncate(self._fd, size)
            else:
                os.posix_fallocate(self._fd, 0, size)

    def sync(self) -> None:
        with self._named:
            if sys.platform == "darwin":  # Its fsync stops at the drive's cache.
                fcntl.fcntl(self._fd, fcntl.F_FULLFSYNC)
            else:
                os.fdatasync(self._fd)

    def drop_cache(self) -> None:
        if sys.platform != "darwin":
            os.posix_fadvise(self._fd, 0, 0, os.POSIX_FADV_DONTNEED)

    def close(self) -> None:
        os.close(self._fd)


class OsFolder:
    """A `Folder` on a real directory."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def path(self, name: str) -> str:
        return f"{self._root}/{name}" if name else str(self._root)

    def names(self) -> list[str]:
        return [path.name for path in self._root.iterdir()] if self._root.is_dir() else []

    def create(self, name: str) -> OsFile:
        return OsFile(self.path(name), os.O_RDWR | os.O_CREAT | os.O_TRUNC)

    def open(self, name: str, *, writable: bool = False) -> OsFile:
        return OsFile(self.path(name), os.O_RDWR if writable else os.O_RDONLY)

    def rename(self, old: str, new: str) -> None:
        (self._root / old).replace(self._root / new)

    def remove(self, name: str) -> None:
        (self._root / name).unlink()

    def sync(self) -> None:
        fd = os.open(self._root, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)
