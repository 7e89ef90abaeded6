"""The few disk operations that a journal needs, so that a simulator can stand in for them."""

from typing import Protocol


class File(Protocol):
    """An open file, read and written by offset."""

    def size(self) -> int: ...

    def read(self, offset: int, size: int) -> bytes:
        """Return fewer than `size` bytes only at the end of the file."""

    def write(self, offset: int, data: bytes) -> None: ...

    def allocate(self, size: int) -> None:
        """Grow the file to `size` bytes. The new part reads as zeros."""

    def sync(self) -> None:
        """Return once every earlier write would survive a power loss."""

    def drop_cache(self) -> None:
        """Make the next reads come from the device."""

    def close(self) -> None: ...


class Folder(Protocol):
    """A flat directory of files."""

    def path(self, name: str) -> str:
        """Return a file's path, for messages to an operator."""

    def names(self) -> list[str]: ...

    def create(self, name: str) -> File:
        """Open a new, empty file, in place of any other of that name."""

    def open(self, name: str, *, writable: bool = False) -> File: ...

    def rename(self, old: str, new: str) -> None: ...

    def remove(self, name: str) -> None: ...

    def sync(self) -> None:
        """Return once every earlier create, rename and remove would survive a power loss."""
