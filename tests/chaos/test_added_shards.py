"""A gateway that has yet to learn of an added shard, on the simulator."""

import pytest

from quorumex.client import RefusedError, UnavailableError
from quorumex.v1.exchange_pb2 import OpenSessionRequest
from support.simulation import restart, simulated_cluster, stop, until


def open_session(cluster, shard):
    def job(gateways):
        request = OpenSessionRequest(shard=shard)
        return gateways.call(lambda to, left_s: to.exchange.OpenSession(request, timeout=left_s), 3)

    return cluster.as_operator("a session", job)


def test_only_the_maps_owner_can_say_that_there_is_no_such_shard():
    with simulated_cluster(1) as cluster:
        cluster.set_up()
        cluster.request_interval_s, first_config = None, cluster.file
        cluster.add_shard()
        until(cluster, lambda: not cluster.is_changing_members)
        owners, [gateway] = cluster.living(0), cluster.gateways
        for server in (*owners, gateway):
            stop(server)
        config, cluster.file = cluster.file, first_config
        restart(gateway)
        cluster.file = config
        with pytest.raises(UnavailableError, match="shard 0 has no leader"):
            open_session(cluster, 1)
        for node in owners:
            restart(node)
        assert open_session(cluster, 1).session
        with pytest.raises(RefusedError, match="there is no shard 2"):
            open_session(cluster, 2)
