"""Running clusters, for tests that use only what the first release made public."""

import pytest

from promise.orders import SYMBOLS
from quorumex.client import AddInstrument
from support.deployments import Deployment
from support.processes import wait_for


def running(root, shards):
    def has_newest_rules():
        return all(each.get("rules") == each.get("newest_rules") for each in site.shards())

    with Deployment(root, shards=shards) as site:
        site.form()
        site.start_all()
        with site.client() as client:
            for symbol in SYMBOLS:
                client.execute(AddInstrument(symbol))
        wait_for(has_newest_rules, "the newest rules")
        yield site


@pytest.fixture
def site(tmp_path):
    yield from running(tmp_path / "site", 1)


@pytest.fixture
def two_shards(tmp_path):
    yield from running(tmp_path / "site", 2)
