"""A backup of a cluster whose log time has been set back."""

import json
from datetime import UTC, datetime

import pytest

from promise.orders import ACME, bid, open_ids
from quorumex.client import AddInstrument
from support.deployments import CLOCK_AN_HOUR_FAST, Deployment

ALL_NODES = "--id=1", "--id=2", "--id=3"


@pytest.mark.slow
def test_a_restore_to_a_time_after_the_reset_has_every_order_from_before_that_time(tmp_path):
    with Deployment(tmp_path / "fast") as site:
        site.form()
        for name in (*site.nodes.values(), "gateway 1"):
            site.start(name, prelude=CLOCK_AN_HOUR_FAST)
        with site.client() as client:
            client.execute(AddInstrument(ACME))
            client.execute(bid("while fast"))
        site.call("backup", tmp_path / "first")

    with Deployment(tmp_path / "cured") as site:
        site.run("restore", tmp_path / "first", *ALL_NODES)
        site.start_all()
        with site.client() as client:
            client.execute(bid("after the cure"))
            site.wait_until_healthy()
            moment = datetime.now(UTC)
            site.wait_until_healthy()
            client.execute(bid("mistake"))
        site.call("backup", tmp_path / "second")
    complete = json.loads((tmp_path / "second" / "backup.json").read_bytes())["time"]
    assert moment < datetime.fromisoformat(complete) < datetime.now(UTC)

    with Deployment(tmp_path / "earlier") as site:
        site.run("restore", tmp_path / "second", "--time", moment.isoformat(), *ALL_NODES)
        site.start_all()
        assert open_ids(site.client()) == ["while fast", "after the cure"]
