"""No golden or released file has changed, and neither list has ever lost a line."""

import pytest

from released import lists


def test_no_golden_or_released_file_has_changed():
    recorded, found = lists.read(lists.CHECKSUMS), lists.checksums()
    changed = sorted(line.split()[0] for line in recorded - found)
    assert not changed, "a release wrote these files: restore them, and add new ones beside them"
    new = sorted(line.split()[0] for line in found - recorded)
    assert not new, f"these have no checksum yet: run `{lists.RECORD_COMMAND}` and commit"


def test_a_flipped_bit_changes_a_checksum(tmp_path):
    path = tmp_path / "tests" / "venue" / "golden" / "events" / "1.seg"
    path.parent.mkdir(parents=True)
    path.write_bytes(b"\0\0")
    before = lists.checksums(tmp_path)
    path.write_bytes(b"\0\1")
    [line] = before - lists.checksums(tmp_path)
    assert line.startswith("tests/venue/golden/events/1.seg ")


@pytest.mark.skipif(not (lists.ROOT / ".git").exists(), reason="this is not a git clone")
@pytest.mark.parametrize("path", [lists.SURFACE, lists.CHECKSUMS], ids=lambda path: path.name)
def test_a_list_has_every_line_that_it_ever_had(path):
    is_shallow = lists.git(lists.ROOT, "rev-parse", "--is-shallow-repository").strip() == "true"
    assert not is_shallow, "this needs the whole history: run `git fetch --unshallow`"
    assert lists.git(lists.ROOT, "rev-list", "HEAD", "--", path), f"no commit has {path.name}"
    lost = lists.lost_lines(path)
    assert not lost, "\n".join([f"{path.name} may only grow, and it has lost:", *lost])


def test_a_line_is_missed_however_long_ago_it_was_removed(tmp_path):
    path = tmp_path / "list.txt"
    settings = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    lists.git(tmp_path, "init", "--quiet")
    for text in ("a\nb\n", None, "a\n", "a\nc\n"):
        if text is None:
            path.unlink()
        else:
            path.write_text(text)
        lists.git(tmp_path, "add", "--all")
        lists.git(tmp_path, *settings, "commit", "--quiet", "--no-gpg-sign", "--message", "Change")
    assert [line.split()[0] for line in lists.lost_lines(path)] == ["b"]
    assert lists.add(path, {"b"}) == ["b"]
    assert lists.lost_lines(path) == []
