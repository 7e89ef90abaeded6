"""The rules on which a new cluster starts."""

import json

from quorumex.client import AddInstrument
from quorumex.venue.schema.rules import RULES_VERSION
from support.clusters import client_of, running_cluster
from support.processes import run


def test_a_new_cluster_that_is_held_trades_under_the_first_rules(tmp_path):
    (tmp_path / "cluster.hold").touch()
    with running_cluster(tmp_path) as cluster, client_of(cluster) as client:
        client.execute(AddInstrument("X"))
        [shard] = json.loads(run("status", "--dir", tmp_path, "--json").stdout)["shards"]
    assert (shard["rules"], shard["newest_rules"]) == (1, RULES_VERSION)
    assert any("hold file" in hold for hold in shard["rules_held_by"])
