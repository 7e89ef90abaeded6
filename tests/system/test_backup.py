"""Backups, written from nodes in this process: what they hold, and what they refuse."""

import itertools
from random import Random

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from quorumex.cli.errors import UsageError
from quorumex.cli.main import app
from quorumex.cluster.offline.verify import verify_copy
from quorumex.cluster.protocol.lineage import Origin
from quorumex.cluster.storage.snapshot_transfer import TransferError
from quorumex.journal.errors import StorageError
from quorumex.ops.admin.replay import Replay, TruncatedHistory, no_progress
from quorumex.ops.admin.shard_summary import listing_problems, summarize_venue
from quorumex.ops.admin.times import format_time
from quorumex.ops.backup import lease, shard_source
from quorumex.ops.backup.reader import Backup, NotInBackupError
from quorumex.ops.backup.store import FolderStore, InUseError, UnusableTargetError, open_store
from quorumex.ops.backup.writer import writing
from quorumex.ops.config.file import ConfigError, ConfigFile
from quorumex.venue.schema import commands
from quorumex.venue.service import Venue
from support.backed_up import InProcessNode
from support.clusters import symbols_on
from support.histories import Shards, order
from support.processes import json_lines

X, Y = (next(symbols_on(shard, 2, "X")) for shard in (0, 1))
SECOND_NS = 10**9
START_NS = 1_700_000_000 * SECOND_NS
FEES = {"fees": [{"bps": "2"}]}


class Site:
    """Two shards, their backup, and each shard's state at the end of every second so far."""

    def __init__(self, root):
        self.root, self.store = root, FolderStore(root / "backup")
        self.shards, self.now_ns, self.states = Shards(2, START_NS), START_NS, {}
        self.nodes = [InProcessNode(self.shards, n, root / f"shard-{n}") for n in (0, 1)]
        self._ids = map(str, itertools.count())
        for symbol in (X, Y):
            self.shards.on(symbol, commands.AddInstrument(symbol))

    def trade(self, symbols=(X, Y)):
        """Let a second pass, in which each symbol has a trade and gets an order."""
        self.set_time(self.now_ns + SECOND_NS // 2)
        for symbol in symbols:
            sale = replace(order(symbol, next(self._ids), 2), account="bob")
            self.shards.on(symbol, *(order(symbol, next(self._ids)) for _ in range(2)), sale)
        self.set_time(self.now_ns + SECOND_NS // 2)
        self.states[self.now_ns] = [list(log.venue.snapshot()) for log in self.shards.logs]

    def set_time(self, time_ns):
        self.now_ns = time_ns
        for log in self.shards.logs:
            log.machine.time_ns = time_ns

    def back_up(self, keep_ms=1 << 40, store=None):
        with writing(store or self.store, "old", FEES) as writer:
            for node in self.nodes:
                writer.copy_news(node.nodes, 0, no_progress)
            writer.prune(keep_ms)
            writer.commit()
            writer.delete_unlisted(after_s=0)

    def files(self):
        return {path: path.read_bytes() for path in (self.root / "backup").rglob("*.*")}

    def check(self):
        """Check every second that the backup claims to have, and return those that it has."""
        backup, held = Backup(self.store.name), []
        for shard, each in enumerate(backup.latest):
            assert not verify_copy(each.history, Venue(shard), no_progress).problems
            assert not [gap for gap in each.gaps() if gap.startswith("events")]
        for time_ns, states in self.states.items():
            try:
                cuts = backup.at(time_ns)
            except NotInBackupError:
                continue
            replays = (Replay(n, TruncatedHistory(c.history, i)) for n, (c, i) in enumerate(cuts))
            assert [list(replay.venue.snapshot()) for replay in replays] == states
            held.append(time_ns)
        return held


@pytest.fixture
def site(tmp_path, monkeypatch):
    site = Site(tmp_path)
    connect = lambda settings, *_: site.nodes[settings.shard].connect()  # noqa: E731
    monkeypatch.setattr(shard_source, "NodeConnection", connect)
    monkeypatch.setattr("quorumex.cli.new_cluster.stop_like_ctrl_c", lambda: None)
    return site


@pytest.fixture
def backed_up(site):
    """A backup with a snapshot after two seconds, and a tail of two more."""
    for second in range(4):
        site.trade()
        for node in site.nodes if second == 1 else ():
            node.snapshot()
        site.back_up()
    return site


def quorumex(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.mark.parametrize("seed", range(6))
def test_every_second_that_is_kept_restores_to_its_state(site, seed):
    random, keep_s, misses_entries = Random(seed), (4, 100)[seed % 2], seed >= 4
    for _ in range(14):
        site.trade(random.choice([(X, Y), (X,), ()]))
        if not misses_entries or random.random() < 0.3:
            site.back_up(keep_s * 1000)
        for node in site.nodes:
            if random.random() < 0.4:
                node.snapshot(trim=True, keeps_journal=random.random() < 0.5)
    site.back_up(keep_s * 1000)
    held = site.check()
    due = [time_ns for time_ns in site.states if time_ns >= site.now_ns - keep_s * SECOND_NS]
    assert set(held) >= set(due[-1:] if misses_entries else due)
    if keep_s == 4:
        assert min(site.states) not in held
    listed = sum(
        len(spans) for s in Backup(site.store.name).manifest.shards for spans in s.packs.values()
    )
    assert len(site.files()) == listed + 1, "whatever is not listed has been deleted"


def test_entries_that_only_the_journal_had_are_read_around_a_nodes_later_pack(site):
    for _ in range(2):
        site.trade()
        for node in site.nodes:
            node.snapshot()
    for node in site.nodes:
        node.packs.inputs.remove(min(node.packs.inputs.sizes))
        node.packs.refresh()
    site.trade()
    site.back_up()
    assert site.check() == list(site.states)


def test_a_round_writes_only_what_is_new_and_an_idle_shard_keeps_up(backed_up):
    site, before = backed_up, backed_up.files()
    site.trade([X])
    site.back_up()
    changed = sorted(
        path.parts[-3:-1] for path, data in site.files().items() if before.get(path) != data
    )
    assert [part for part in changed if "archive" in part] == [("shard-0", "archive")]
    assert len(changed) == 2
    assert Backup(site.store.name).manifest.time == format_time(site.now_ns)


def test_a_writer_that_dies_at_any_write_leaves_a_backup_that_the_next_completes(backed_up):
    site, done = backed_up, []

    class Dying(FolderStore):
        def write(self, path, source):
            super().write(path, source)
            done.append(path)
            raise KeyboardInterrupt

    site.trade()
    for node in site.nodes:
        node.snapshot(trim=True)

    def back_up():
        with writing(Dying(site.root / "backup"), "old", {}) as writer:
            for node in site.nodes:
                writer.copy_snapshot(node.nodes, 1, no_progress)
            writer.commit()

    while not done or done[-1] != "backup.json":
        with pytest.raises(KeyboardInterrupt):
            back_up()
        assert len(site.check()) >= 4
    assert len(done) == len(set(done)) > 4, "no pack is sent twice"
    site.back_up(keep_ms=0)
    assert site.check() == [site.now_ns]


def test_a_pack_that_the_storage_has_lost_is_reported_and_copied_again(backed_up):
    site = backed_up
    for pattern in ("shard-0/archive/inputs-*", "shard-1/archive/events-*", "shard-1/snapshots/*"):
        max((site.root / "backup").glob(pattern)).unlink()
        with pytest.raises(StorageError, match="has lost its"):
            Backup(site.store.name)
        site.back_up()
        assert len(site.check()) == 4


def test_a_shard_that_is_down_holds_back_only_the_time_that_can_be_restored(backed_up):
    site, ended_ns = backed_up, backed_up.now_ns
    site.trade()
    site.nodes[0].is_down = True
    with writing(site.store, "old", {}) as writer:
        with pytest.raises(TransferError, match="shard 0: node 1: it is down"):
            writer.copy_news(site.nodes[0].nodes, 0, no_progress)
        writer.copy_news(site.nodes[1].nodes, 0, no_progress)
        manifest = writer.commit()
    assert manifest.time == format_time(ended_ns)
    assert manifest.shards[1].index == site.shards.ends()[1]


def test_a_location_that_holds_anything_else_is_left_alone(backed_up):
    site, before = backed_up, backed_up.files()
    for store, cluster, cause in (
        (site.store, "other", "holds a backup of cluster 'old'"),
        (FolderStore(site.root), "old", "is not empty"),
    ):
        with pytest.raises(UnusableTargetError, match=cause), writing(store, cluster, {}):
            pass
    with writing(site.store, "old", {}), pytest.raises(InUseError, match="another backup"):
        site.back_up()
    site.nodes[0].lineage = replace(site.nodes[0].lineage, incarnation="made anew")
    with pytest.raises(TransferError, match="another history"):
        site.back_up()
    assert site.files() == before


def test_a_recovered_shard_goes_on_beside_its_old_history(backed_up):
    site, old_end = backed_up, backed_up.shards.ends()[1]
    site.shards.cut(1, old_end - 1)
    site.nodes[1] = node = InProcessNode(site.shards, 1, site.root / "recovered")
    node.lineage = replace(node.lineage, origin=Origin(7, recovered_ns=1))
    site.trade()
    site.back_up()
    assert len(site.check()) == 5
    said = quorumex(
        "restore",
        site.store.name,
        "--dir",
        site.root / "new",
        "--time",
        format_time(START_NS + SECOND_NS),
    )
    assert "shard 1 gives up all that it has acknowledged since it was recovered" in said


def test_a_restore_to_a_time_within_a_move_or_a_kill_switch_is_consistent(site):
    """Shard 0's clock is a second ahead, so at each second the cut falls between their steps."""
    site.trade()
    site.shards.logs[0].machine.time_ns += SECOND_NS
    site.shards.run(1, commands.SetAccount("ann", enabled=False))
    site.shards.move(X, 1)
    site.set_time(site.now_ns + 5 * SECOND_NS)
    site.back_up()
    new = site.root / "new"
    said = quorumex("restore", site.store.name, "--dir", new, "--time", "2023-11-14T23:13:21+01:00")
    assert "shard 0 gives up entries 5 to" in said
    assert "logged from 2023-11-14T22:13:22.000Z" in said
    file = ConfigFile(new / "cluster.toml")
    histories = [file.node_files(node).history(with_events=False) for node in (1, 4)]
    summaries = {n: summarize_venue(Replay(n, each).venue) for n, each in enumerate(histories)}
    assert not listing_problems(summaries)
    assert [list(each.listed) for each in summaries.values()] == [[], [Y, X]]
    assert not any(each.switches["", "ann"].enabled for each in summaries.values())
    assert [fee.bps for fee in file.posttrade.fees] == [2]


def test_a_wrong_time_or_index_changes_nothing(backed_up):
    for flags, cause in [
        (["--time", "2023-11-14T22:13:22"], "has no time zone"),
        (["--time", "2023-11-14"], "has no time zone"),
        (["--time", "1700000002"], "is not a time"),
        (["--time", "2023-11-14T22:13:19Z"], "is before its oldest point"),
        (["--time", "2023-11-14T22:13:25Z"], "to 2023-11-14T22:13:24.000Z, and .* after the"),
        (["--time", "2200-01-01T00:00:00Z"], "is in the future"),
        (["--time", "2023-11-14T22:13:22Z", "--index", "1"], "not both"),
        (["--index", "3"], "write --index SHARD:3"),
        (["--index", "1:999"], "the backup ends at"),
        (["--index", "2:1"], "shard 2 has no history"),
        (["--index", "0"], "is not an entry's index"),
    ]:
        with pytest.raises((UsageError, ConfigError), match=cause):
            quorumex("restore", backed_up.store.name, "--dir", backed_up.root / "new", *flags)
        assert not (backed_up.root / "new").exists()


def test_damage_to_any_file_is_found_by_verify_and_leaves_no_restored_cluster(backed_up):
    site = backed_up
    assert "any time from 2023-11-14T22:13:20.000Z to" in quorumex("verify", site.store.name)
    for path, data in site.files().items():
        path.write_bytes(data[:40] + bytes([data[40] ^ 1]) + data[41:])
        with pytest.raises(Exception, match=r"did not pass|is damaged|cannot be read"):
            quorumex("verify", site.store.name)
        if "shard-1" in path.parts and "snapshots" not in path.parts:  # Those it can do without.
            with pytest.raises(StorageError, match=f"{path} is damaged"):
                quorumex("restore", site.store.name, "--dir", site.root / "new")
            assert not (site.root / "new").exists()
        path.write_bytes(data)


def test_a_time_before_the_damage_can_still_be_restored(backed_up):
    max((backed_up.root / "backup").glob("shard-1/archive/inputs-*")).write_bytes(b"")
    flags = "--dir", backed_up.root / "new", "--time", format_time(START_NS + SECOND_NS)
    assert "shard 1 gives up entries" in quorumex("restore", backed_up.store.name, *flags)


def test_journal_dump_reads_a_backup_to_its_end(backed_up):
    dump = "journal", "dump"
    entries = json_lines(quorumex(*dump, "inputs", backed_up.store.name, "--shard", 1))
    assert [each["index"] for each in entries] == [*range(1, backed_up.shards.ends()[1] + 1)]
    events = json_lines(quorumex(*dump, "events", backed_up.store.name, "--shard", 1, "--from", 2))
    end = backed_up.shards.logs[1].machine.next_event
    assert [each["sequence"] for each in events] == [*range(2, end)]


@pytest.mark.parametrize(
    "location",
    [
        *("gs://bucket/x", "https://ann:hunter2@host/x", "s3:/bucket", "s3:bucket", "s3://", ""),
        *("s3://ann:hunter2@bucket/x", "s3://ann:hunter2/x@bucket", "s3://bucket/x?key=hunter2"),
    ],
)
def test_a_location_that_is_no_folder_or_bucket_is_refused_without_quoting_it(location):
    with pytest.raises(ConfigError, match="s3://BUCKET/PREFIX") as refusal:
        open_store(location)
    assert "hunter2" not in str(refusal.value)


class Bucket:
    """Conditional writes in memory."""

    name, file = "s3://b", None

    def read_version(self, _):
        return self.file and (self.file, self.file.hex())

    def replace_version(self, _, data, version):
        is_current = version == (self.file and self.file.hex())
        self.file = data if is_current else self.file
        return is_current

    def remove(self, _):
        self.file = None


def test_a_lease_keeps_a_second_writer_out_until_its_holder_is_silent(monkeypatch):
    clock, bucket = [0.0], Bucket()
    meanwhile = [lambda: None]

    def sleep(seconds):
        clock[0] += seconds
        meanwhile[0]()

    fake_time = type("time", (), {"monotonic": lambda: clock[0], "sleep": sleep})
    monkeypatch.setattr(lease, "time", fake_time)
    monkeypatch.setattr(lease, "_RENEW_S", 3600)
    with lease.Lease(bucket).held() as check_first:
        meanwhile[0] = check_first
        with pytest.raises(InUseError, match="by process"), lease.Lease(bucket).held():
            pass
        meanwhile[0] = lambda: None
        with lease.Lease(bucket).held(), pytest.raises(InUseError):
            check_first()
    assert bucket.file is None
