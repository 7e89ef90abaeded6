"""Local clusters for tests: starting and stopping them, and making their clients."""

import signal
from contextlib import closing, contextmanager
from itertools import count
from zlib import crc32

from quorumex.client import Client, MarketState, SetMarketState
from quorumex.client.gateways import Gateway, Gateways
from quorumex.ops.admin.shards import move
from quorumex.ops.local.child import Child
from quorumex.ops.local.launcher import LocalCluster, is_serving
from quorumex.ops.local.layout import free_base_port
from quorumex.ops.security import keys
from support.processes import TIMEOUT_S, wait_for


@contextmanager
def running_cluster(root, tunables=None, *, shards=None, restart=False, **extras):
    """Yield a local cluster on free ports, once it takes orders."""
    port = free_base_port(shards or 1)
    with LocalCluster(root, port, tunables, shards=shards, restart=restart, **extras) as cluster:
        cluster.wait_until_ready()
        yield cluster


def token_for(cluster, subject, *roles, lifetime_s=3600, tier="unlimited", **claims):
    """Return a token signed with the cluster's key: by default a trader's, with no rate limit."""
    folder, roles = cluster.file.keys_dir, roles or ["trader"]
    return keys.issue(folder, subject, roles, lifetime_s=lifetime_s, tier=tier, **claims)


def client_of(cluster, token=None, **options):
    """Return an SDK client of the cluster, by default with an operator's token."""
    access = cluster.access
    return Client(cluster.address, token=token or access.token, tls=access.tls, **options)


def leader_of(cluster, shard=0):
    return cluster.nodes[wait_for(lambda: cluster.leader(shard), "a leader")]


def start_all(cluster):
    for child in (*cluster.nodes.values(), cluster.gateway):
        cluster.start(child)


def wait_until_replicas_agree(cluster):
    def agree():
        statuses = list(cluster.statuses().values())
        if not all(statuses) or not any(status.serving for status in statuses):
            return False
        return len({(s.commit_index, s.applied_index, s.state_hash) for s in statuses}) == 1

    wait_for(agree, "the replicas to agree")


def stop_nodes(cluster):
    for child in cluster.nodes.values():
        child.ask_to_stop()
    for child in cluster.nodes.values():
        child.wait()


def move_symbol(cluster, client, symbol, shard):
    """Close a symbol, move it, and open it again."""
    client.execute(SetMarketState(symbol, MarketState.CLOSED))
    with closing(Gateways(cluster.access, TIMEOUT_S)) as gateways:
        move(gateways, symbol, shard)
    client.execute(SetMarketState(symbol, MarketState.OPEN))


def symbols_on(shard, shards, prefix):
    """Yield symbol names that hash to `shard`, in a cluster of `shards` shards."""
    names = (f"{prefix[-40:]}-{number}" for number in count())
    return (name for name in names if crc32(name.encode()) % shards == shard)


@contextmanager
def another_gateway(cluster, *flags):
    """Run a second gateway, and yield its process and its gRPC and WebSocket addresses."""
    port = free_base_port()
    address, web = f"127.0.0.1:{port}", f"127.0.0.1:{port + 1}"
    arguments = ["gateway", "--config", str(cluster.file.path), *flags]
    arguments += "--listen", address, "--web-listen", web
    child = Child("other gateway", arguments, cluster.root / "logs" / "other-gateway.log")
    gateway = Gateway(address, cluster.access)
    try:
        child.start()
        wait_for(lambda: is_serving(gateway), "the other gateway")
        yield child, address, web
    finally:
        gateway.channel.close()
        child.signal(signal.SIGKILL)
        child.wait()
