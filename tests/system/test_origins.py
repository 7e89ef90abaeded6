"""Nodes that hold another history, or have lost their own, never take part in a shard."""

import shutil

import pytest

from quorumex.client import AddInstrument, UnavailableError
from support.clusters import client_of, wait_until_replicas_agree
from support.processes import run, wait_for


def wipe_and_init(cluster, node):
    shutil.rmtree(cluster.root / f"node-{node}")
    cluster.file.node_files(node).create(founding=True)


@pytest.mark.parametrize("peers_run", [True, False])
@pytest.mark.slow
def test_a_wiped_voter_that_is_initialised_again_never_votes(cluster, peers_run):
    with client_of(cluster) as client:
        client.execute(AddInstrument("X"))
    wait_until_replicas_agree(cluster)
    wiped, *peers = cluster.nodes.values()
    cluster.kill(wiped, *([] if peers_run else peers))
    wipe_and_init(cluster, 1)
    cluster.start(wiped)
    if not peers_run:
        wait_for(lambda: cluster.statuses()[1], "the wiped node")
        cluster.start(peers[0])

    def has_joined():
        status = cluster.statuses()[1]
        return status and status.applied_index

    wait_for(lambda: not wiped.is_running or has_joined(), "the wiped node to stop")
    assert wiped.must_be_replaced
    assert "initialised again" in wiped.explain_exit()
    cluster.kill(*peers)
    alone = run("node", "--config", cluster.file.path, "--id", 1, status=3)
    assert "quorumex replace 1" in alone.stderr


@pytest.mark.slow
def test_a_gateway_does_not_follow_a_majority_that_was_initialised_again(cluster):
    with client_of(cluster) as client:
        client.execute(AddInstrument("X"))
    cluster.kill(*cluster.nodes.values())
    for node in (1, 2):
        wipe_and_init(cluster, node)
        cluster.start(cluster.nodes[node])
    wait_for(cluster.leader, "the wiped nodes to elect a leader")
    with client_of(cluster, timeout_s=0.5) as client:

        def refusal():
            with pytest.raises(UnavailableError) as caught:
                client.book("X")
            return "does not follow node" in str(caught.value)

        wait_for(refusal, "the gateway to say why")
