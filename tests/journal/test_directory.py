import pytest

from quorumex.journal.directory import DataDirectory, Identity
from quorumex.journal.errors import NewerFormatError, StorageError

ME = Identity("prod", 0, 1)


@pytest.fixture
def root(tmp_path):
    with DataDirectory(tmp_path, ME) as directory:
        directory.claim()
    return tmp_path


def test_one_process_at_a_time(root):
    with DataDirectory(root, ME), pytest.raises(StorageError, match="in use"):
        DataDirectory(root, ME)
    DataDirectory(root, ME).close()


@pytest.mark.parametrize("other", [("test", 0, 1), ("prod", 1, 1), ("prod", 0, 2)])
def test_another_node_is_told_whose_it_is(root, other):
    with pytest.raises(StorageError, match="belongs to node 1 of shard 0 in cluster 'prod'"):
        DataDirectory(root, Identity(*other))
    DataDirectory(root, ME).close()


@pytest.mark.parametrize(
    ("text", "error"),
    [(b'{"format": 2}', NewerFormatError), (b"", StorageError), (b'{"format": 1}', StorageError)],
)
def test_an_identity_that_cannot_be_read_is_refused(root, text, error):
    (root / "identity.json").write_bytes(text)
    with pytest.raises(error, match=r"identity\.json"):
        DataDirectory(root, ME)
