"""The two lists that may only grow: the public surface, and the checksums of stored files."""

import hashlib
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
SURFACE = Path(__file__).with_name("surface.txt")
CHECKSUMS = Path(__file__).with_name("checksums.txt")
RECORD_COMMAND = "make record-released"

_STORED_FOLDERS = ("tests/*/golden*", "tests/released/data")


def read(path):
    return set(path.read_text().splitlines()) if path.exists() else set()


def add(path, lines):
    """Add lines to a list, keeping it sorted, and return those that are new."""
    old = read(path)
    path.write_text("".join(f"{line}\n" for line in sorted(old | lines)))
    return sorted(lines - old)


def git(folder, *arguments):
    done = subprocess.run(["git", *arguments], cwd=folder, stdout=subprocess.PIPE, check=True)
    return done.stdout.decode()


def lost_lines(path):
    """Return each line that any ancestor commit had in this file and that it lacks now."""
    name, current, lost = f"./{path.name}", read(path), {}
    for commit in git(path.parent, "rev-list", "--full-history", "HEAD", "--", name).split():
        if git(path.parent, "ls-tree", commit, name):
            lines = git(path.parent, "show", f"{commit}:{name}").splitlines()
            lost |= dict.fromkeys(set(lines) - current, commit)
    return [f"{line}  (in commit {commit[:10]})" for line, commit in sorted(lost.items())]


def checksums(root=ROOT):
    """Return a line with the path and SHA-256 of each golden or released file."""
    folders = (folder for pattern in _STORED_FOLDERS for folder in root.glob(pattern))
    return {
        f"{path.relative_to(root).as_posix()} {hashlib.sha256(path.read_bytes()).hexdigest()}"
        for folder in folders
        for path in folder.rglob("*")
        if path.is_file()
    }
