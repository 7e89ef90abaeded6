"""A throwaway Redis cluster on loopback."""

from contextlib import ExitStack, closing, contextmanager

from quorumex.chaos.harness.backend import LOOPBACK, reserved_port
from quorumex.chaos.harness.servers import RedisServer
from support.processes import wait_for

SLOTS = 16384


def ask(server, *words):
    """Send one command to one server, and return its answer as it came."""
    import redis

    with closing(redis.Redis.from_url(server.url, decode_responses=True, protocol=2)) as client:
        client.response_callbacks.clear()
        return client.execute_command(*words)


class Node(RedisServer):
    """A server in cluster mode. A kill empties it, but it remembers its place in the cluster."""

    def _prepare(self):
        super()._prepare()
        self.ports = self._port, self._cleanup.enter_context(reserved_port())

    def _command(self):
        cluster = "--cluster-enabled", "yes", "--cluster-port", str(self.ports[1])
        return [*super()._command(), *cluster, "--repl-diskless-sync-delay", "0"]

    def join(self, other):
        ask(self, "CLUSTER", "MEET", LOOPBACK, *other.ports)

    def is_up(self):
        return "cluster_state:ok" in ask(self, "CLUSTER", "INFO")


@contextmanager
def redis_cluster(name):
    """Yield two primaries. The second has only the slot of the hash tag `name`."""
    with ExitStack() as running:
        nodes = other, owner = [running.enter_context(Node()) for _ in range(2)]
        slot = ask(owner, "CLUSTER", "KEYSLOT", name)
        ask(owner, "CLUSTER", "ADDSLOTS", slot)
        ask(other, "CLUSTER", "ADDSLOTS", *(each for each in range(SLOTS) if each != slot))
        owner.join(other)
        wait_for(lambda: all(node.is_up() for node in nodes), "the Redis cluster")
        yield other, owner
