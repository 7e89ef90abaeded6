"""Packs come back whole or not at all."""

import io
from contextlib import suppress
from random import Random

import lz4.frame
import pytest
import zstandard

from quorumex.chaos.sim.disk import Killed, SimDisk
from quorumex.journal import pack
from quorumex.journal.errors import DamageError, NewerFormatError
from quorumex.journal.os_disk import OsFolder
from quorumex.journal.pack import LZ4, ZSTD
from quorumex.journal.pack_store import Shelf, Span

SPAN = Span(1, 30)
RECORDS = [(key, b"record %d " % key * key) for key in range(1, 31)]


@pytest.fixture(params=[LZ4, ZSTD], ids=["lz4", "zstd"])
def shelf(request, tmp_path, monkeypatch):
    monkeypatch.setattr(pack, "_FRAME_BYTES", 1000)
    shelf = Shelf(OsFolder(tmp_path), "things", request.param)
    shelf.add(SPAN, 5, RECORDS)
    shelf.refresh()
    return shelf


def test_records_come_back_in_order_and_by_key(shelf):
    stored = shelf.open(shelf.holding(30))
    assert list(stored.records()) == [record for _, record in RECORDS]
    assert stored.index.digest == pack.digest_of(stored.records())
    for key, record in RECORDS:
        assert record in stored.records_around(key)
        assert len(stored.records_around(key)) < len(RECORDS)
    assert (shelf.last, shelf.time_ns(SPAN), shelf.holding(31)) == (30, 5, None)


def test_a_standard_decompressor_unpacks_it(shelf, tmp_path):
    [path] = tmp_path.iterdir()
    if path.suffix == ".lz4":
        with lz4.frame.open(path) as file:
            data = file.read()
    else:
        source = io.BytesIO(path.read_bytes())
        data = zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True).read()
    assert all(record in data for _, record in RECORDS)


def test_any_flipped_or_missing_byte_is_damage(shelf, tmp_path):
    [path] = tmp_path.iterdir()
    data = path.read_bytes()
    for at in range(len(data)):
        for damaged in (data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], data[:at]):
            path.write_bytes(damaged)
            with pytest.raises(DamageError, match=path.name):
                shelf.open(SPAN).verify()


def test_a_newer_format_is_refused_by_name(shelf, monkeypatch):
    monkeypatch.setattr(pack, "FORMAT_VERSION", 0)
    with pytest.raises(NewerFormatError, match="format version 1"):
        shelf.open(SPAN)


def test_a_crash_at_any_step_leaves_the_whole_pack_or_none():
    outcomes = set()
    for step in range(8):
        disk = SimDisk()
        disk.operations_left = step
        with suppress(Killed):
            Shelf(disk.folder("f"), "things", ZSTD).add(SPAN, 0, RECORDS)
        disk.lose_power(Random(step))
        shelf = Shelf(disk.folder("f"), "things", ZSTD)
        outcomes.add(tuple(len(list(shelf.open(span).records())) for span in shelf.sizes))
    assert outcomes == {(), (30,)}


def test_a_full_disk_leaves_no_draft_behind():
    disk = SimDisk()
    disk.is_full = True
    with pytest.raises(OSError, match="No space"):
        Shelf(disk.folder("f"), "things", LZ4).add(SPAN, 0, RECORDS)
    assert disk.folder("f").names() == []
