"""Packs come back whole or not at all."""

import io
from contextlib import suppress
from random import Random

import lz4.frame
import pytest
import zstandard

from quorumex.chaos.sim.runtime.disk import SimDisk
from quorumex.chaos.sim.runtime.process import Killed
from quorumex.journal import pack
from quorumex.journal.errors import DamageError, NewerFormatError
from quorumex.journal.os_disk import OsFolder
from quorumex.journal.pack import LZ4, ZSTD
from quorumex.journal.pack_store import PackStore, Span

SPAN = Span(1, 30)
RECORDS = [(key, b"record %d " % key * key) for key in range(1, 31)]


@pytest.fixture(params=[LZ4, ZSTD], ids=["lz4", "zstd"])
def pack_store(request, tmp_path, monkeypatch):
    monkeypatch.setattr(pack, "_FRAME_BYTES", 1000)
    pack_store = PackStore(OsFolder(tmp_path), "things", request.param)
    pack_store.add(SPAN, 5, RECORDS)
    pack_store.refresh()
    return pack_store


def test_records_come_back_in_order_and_by_key(pack_store):
    stored = pack_store.open(pack_store.holding(30))
    assert list(stored.records()) == [record for _, record in RECORDS]
    assert stored.index.digest == pack.digest_of(stored.records())
    for key, record in RECORDS:
        assert record in stored.records_around(key)
        assert len(stored.records_around(key)) < len(RECORDS)
    assert (pack_store.last, pack_store.time_ns(SPAN), pack_store.holding(31)) == (30, 5, None)


def test_a_standard_decompressor_unpacks_it(pack_store, tmp_path):
    [path] = tmp_path.iterdir()
    if path.suffix == ".lz4":
        with lz4.frame.open(path) as file:
            data = file.read()
    else:
        source = io.BytesIO(path.read_bytes())
        data = zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True).read()
    assert all(record in data for _, record in RECORDS)


def test_any_flipped_or_missing_byte_is_damage(pack_store, tmp_path):
    [path] = tmp_path.iterdir()
    data = path.read_bytes()
    for at in range(len(data)):
        for damaged in (data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], data[:at]):
            path.write_bytes(damaged)
            with pytest.raises(DamageError, match=path.name):
                pack_store.open(SPAN).verify()


def test_a_newer_format_is_refused_by_name(pack_store, monkeypatch):
    monkeypatch.setattr(pack, "FORMAT_VERSION", 0)
    with pytest.raises(NewerFormatError, match="format version 1"):
        pack_store.open(SPAN)


def test_a_crash_at_any_step_leaves_the_whole_pack_or_none():
    outcomes = set()
    for step in range(8):
        disk = SimDisk()
        disk.operations_left = step
        with suppress(Killed):
            PackStore(disk.folder("f"), "things", ZSTD).add(SPAN, 0, RECORDS)
        disk.lose_power(Random(step))
        pack_store = PackStore(disk.folder("f"), "things", ZSTD)
        outcomes.add(tuple(len(list(pack_store.open(span).records())) for span in pack_store.sizes))
    assert outcomes == {(), (30,)}


def test_a_full_disk_leaves_no_draft_behind():
    disk = SimDisk()
    disk.is_full = True
    with pytest.raises(OSError, match="No space"):
        PackStore(disk.folder("f"), "things", LZ4).add(SPAN, 0, RECORDS)
    assert disk.folder("f").names() == []
