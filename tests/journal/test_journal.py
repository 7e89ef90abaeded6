"""A torn tail is dropped, and every other change to the bytes is reported."""

import errno
from contextlib import closing, suppress
from random import Random

import pytest

from quorumex.chaos.sim.runtime.disk import SimDisk
from quorumex.chaos.sim.runtime.process import Killed
from quorumex.journal import segment
from quorumex.journal.errors import DamageError, NewerFormatError, StorageError
from quorumex.journal.journal import Journal
from quorumex.journal.os_disk import OsFile, OsFolder

SEGMENT_BYTES = 8192
SYNCED = [b"first", b"second" * 100, b""]
LAST_WRITE = [b"x" * 300, bytes(1100), b"y" * 700]  # Whole sectors of it are zeros.


def journal_in(path, owner="test"):
    return Journal(OsFolder(path), owner, SEGMENT_BYTES)


def write(path, *groups):
    """Returns the positions of the last group."""
    with closing(journal_in(path)) as journal:
        journal.create()
        return [journal.append(group) for group in groups][-1]


def scan(path, owner="test"):
    return [record for _, record in journal_in(path, owner).scan()]


def reopen(journal):
    records = []
    journal.open(lambda _, record: records.append(record))
    return records


@pytest.fixture
def tail(tmp_path):
    """The file of a journal with two writes, its bytes, and where the second starts and ends."""
    first_record = write(tmp_path, SYNCED, LAST_WRITE)[0] % (1 << 32)
    [path] = tmp_path.iterdir()
    data = path.read_bytes()
    return path, data, first_record - first_record % 512, len(data.rstrip(b"\0"))


def test_records_come_back_in_order_and_by_position(tmp_path):
    rng = Random(1)
    records = [rng.randbytes(rng.choice((0, 10, 900, 20_000))) for _ in range(60)]
    with closing(journal_in(tmp_path)) as journal:
        journal.create()
        positions = [p for i in range(0, 60, 4) for p in journal.append(records[i : i + 4])]
        assert [journal.read(position) for position in positions] == records
        for read_bytes in (16, 700, 1 << 20):
            assert list(journal.read_many(positions, read_bytes)) == records
            assert list(journal.read_many(positions[::-1], read_bytes)) == records[::-1]
    assert list(journal_in(tmp_path).scan()) == list(zip(positions, records, strict=True))
    assert len(list(tmp_path.iterdir())) > 5


def test_a_segment_is_preallocated_and_a_group_shares_one_fsync(tmp_path, monkeypatch):
    with closing(journal_in(tmp_path)) as journal:
        journal.create()
        syncs = []
        monkeypatch.setattr(OsFile, "sync", lambda file: syncs.append(file))
        journal.append([b"record"] * 100)
    assert len(syncs) == 1
    assert [path.stat().st_size for path in tmp_path.iterdir()] == [SEGMENT_BYTES]


@pytest.mark.parametrize("zeroed", [True, False], ids=["zeroed", "cut"])
def test_a_tail_lost_from_any_byte_drops_only_that_write(tmp_path, tail, zeroed):
    path, data, start, end = tail
    for cut in range(start, end):
        path.write_bytes(data[:cut].ljust(len(data) if zeroed else cut, b"\0"))
        only_the_mark_is_short = cut > end - 8
        assert scan(tmp_path) == (SYNCED + LAST_WRITE if only_the_mark_is_short else SYNCED), cut


def test_any_sectors_lost_from_the_last_write_drop_only_that_write(tmp_path, tail):
    path, data, start, end = tail
    sectors = [at for at in range(start, end, 512) if any(data[at : at + 512])]
    for choice in range(1, 1 << len(sectors)):
        torn = bytearray(data)
        for bit, at in enumerate(sectors):
            if choice >> bit & 1:
                torn[at : at + 512] = bytes(512)
        path.write_bytes(torn)
        with closing(journal_in(tmp_path)) as journal:
            assert reopen(journal) == SYNCED
            journal.append([b"next"])
        assert scan(tmp_path) == [*SYNCED, b"next"]


@pytest.mark.parametrize("flip", [0x01, 0xFF])
def test_any_flipped_byte_is_damage_even_in_the_last_write(tmp_path, tail, flip):
    path, data, _, end = tail
    for at in range(end):
        path.write_bytes(data[:at] + bytes([data[at] ^ flip]) + data[at + 1 :])
        with pytest.raises(DamageError) as caught:
            scan(tmp_path)
        assert str(path) in str(caught.value)
        assert at - 1600 < caught.value.offset <= at


def test_a_zeroed_write_is_damage_once_another_has_followed_it(tmp_path, tail):
    path, data, start, _ = tail
    for at in range(512, start, 512):
        path.write_bytes(data[:at] + bytes(512) + data[at + 512 :])
        with pytest.raises(DamageError, match="offset 512: a synced write has been zeroed"):
            scan(tmp_path)


def test_damage_after_opening_is_found_when_the_record_is_read(tmp_path):
    [position] = write(tmp_path, [b"payload"])
    [path] = tmp_path.iterdir()
    path.write_bytes(path.read_bytes().replace(b"payload", b"paYload"))
    with pytest.raises(DamageError):
        journal_in(tmp_path).read(position)


@pytest.mark.parametrize("which", [1, -1])
def test_a_missing_segment_is_reported(tmp_path, which):
    write(tmp_path, *[[b"r" * 3000]] * 8)
    gone = sorted(tmp_path.iterdir())[which]
    gone.unlink()
    with pytest.raises(StorageError, match=f"{gone.name} is missing"):
        scan(tmp_path)


def test_a_sealed_segment_that_has_lost_its_end_is_damage(tmp_path):
    write(tmp_path, *[[b"r" * 3000]] * 4)
    first = min(tmp_path.iterdir())
    first.write_bytes(first.read_bytes()[:5000])
    with pytest.raises(DamageError, match="its end has been lost"):
        scan(tmp_path)


def test_a_segment_of_another_journal_is_refused(tmp_path):
    write(tmp_path, SYNCED)
    with pytest.raises(StorageError, match="belongs to another"):
        scan(tmp_path, owner="other")


@pytest.mark.interpreted
def test_a_newer_format_is_refused_by_name(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(segment, "FORMAT_VERSION", 2)
        write(tmp_path, SYNCED)
    with pytest.raises(NewerFormatError, match="format version 2"):
        scan(tmp_path)


def test_after_a_failed_fsync_it_never_writes_again():
    disk = SimDisk()
    journal = Journal(disk.folder("j"), "test", SEGMENT_BYTES)
    journal.create()
    journal.append([b"kept"])
    disk.fail_next_sync = True
    with pytest.raises(OSError, match="Input/output"):
        journal.append([b"in the cache alone"])
    with pytest.raises(StorageError, match="not open for writing"):
        journal.append([b"more"])
    assert reopen(Journal(disk.folder("j"), "test", SEGMENT_BYTES)) == [b"kept"]


def test_a_full_disk_is_named_and_the_journal_goes_on_once_there_is_space(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write(tmp_path, [b"r" * 5000])
    with closing(journal_in(tmp_path)) as journal, monkeypatch.context() as patch:
        reopen(journal)
        patch.setattr("os.posix_fallocate", full, raising=False)
        patch.setattr("os.ftruncate", full)
        with pytest.raises(OSError, match=f"No space left on device: '{tmp_path}"):
            journal.append([b"s" * 5000])
    with closing(journal_in(tmp_path)) as journal:
        assert reopen(journal) == [b"r" * 5000]
        journal.append([b"s" * 5000])
    assert len(scan(tmp_path)) == 2


@pytest.mark.parametrize("seed", range(40))
def test_crashes_at_any_step_keep_every_append_that_returned(seed):
    rng, disk = Random(seed), SimDisk()
    Journal(disk.folder("j"), "test", 4096).create()
    kept, maybe = [], []
    for _ in range(25):
        disk.operations_left = rng.randrange(25)
        with suppress(Killed):
            journal = Journal(disk.folder("j"), "test", 4096)
            found = reopen(journal)
            assert found[: len(kept)] == kept
            assert found[len(kept) :] == maybe[: len(found) - len(kept)]
            kept = found
            while True:
                maybe = [rng.randbytes(rng.randrange(1500)) for _ in range(rng.randrange(4))]
                journal.append(maybe)
                kept = kept + maybe
        if rng.random() < 0.7:
            disk.lose_power(rng)
    assert kept
