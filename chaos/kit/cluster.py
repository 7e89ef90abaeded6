"""`quorumex.testing.Cluster`: a real cluster for a user's tests, which fails on demand."""

import shutil
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Final, Self

from quorumex.chaos.harness import recording_proxy
from quorumex.chaos.harness.backend import Backend, LocalProcesses
from quorumex.chaos.harness.cluster import TIMEOUT_S, HarnessCluster
from quorumex.chaos.harness.fault_flags import CUT, DROP_REPLY, DROP_REQUEST
from quorumex.chaos.kit.consistency import problems
from quorumex.client import AddInstrument, Client
from quorumex.client.gateways import Gateways
from quorumex.cluster.settings import Storage
from quorumex.gateway.settings import UNLIMITED_TIER
from quorumex.ops.config.file import Tunables
from quorumex.ops.local.layout import LaunchError, first_nodes
from quorumex.ops.security import keys

_SETTINGS: Final = Tunables(storage=Storage(segment_bytes=1 << 20))


class Cluster:
    """A cluster of three nodes and a gateway, which runs for the length of a `with` block.

    A `node` argument is an id, "leader" or "follower". The methods that take one return its id.
    """

    def __init__(
        self,
        instruments: Iterable[str | AddInstrument] = ("ACME",),
        *,
        backend: str = "local",
        image: str = "quorumex",
    ) -> None:
        if backend not in ("local", "testcontainers"):
            raise ValueError(f"backend is local or testcontainers, not {backend!r}")
        given = [instruments] if isinstance(instruments, str) else instruments
        self._listings = [AddInstrument(each) if isinstance(each, str) else each for each in given]
        self.instruments: Sequence[str] = [listing.symbol for listing in self._listings]
        self.nodes: Sequence[int] = tuple(first_nodes(1))
        self.keep_logs = False  # They are also kept if an exception ends the `with` block.
        self._image = image if backend == "testcontainers" else None
        self._cleanup = ExitStack()
        self._clients: list[Client] = []

    def __enter__(self) -> Self:
        root = Path(tempfile.mkdtemp(prefix="quorumex-test-")).resolve()
        self.logs = root / "logs"
        with self._cleanup as cleanup:
            cleanup.push(
                lambda error, *_: self._remove_files(root, keep=bool(error) or self.keep_logs)
            )
            self._harness = HarnessCluster(root, self._backend(root), _SETTINGS, record_calls=True)
            cleanup.enter_context(self._harness)
            cleanup.callback(self._close_clients)
            self.address, self.access = self._harness.addresses[0], self._harness.access
            self.operator_token = self.token("test", roles=["operator"])
            with Client(self.address, token=self.operator_token, tls=False, tenant="") as client:
                for listing in self._listings:
                    if (result := client.execute(listing)).rejected:
                        raise ValueError(f"cannot list {listing.symbol}: {result.message}")
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.keep_logs |= error_type is not None
        self._cleanup.close()

    def token(
        self,
        subject: str,
        *,
        roles: Sequence[str] = ("trader",),
        accounts: Sequence[str] = (),
        tenant: str = keys.DEFAULT_TENANT,
        tier: str = UNLIMITED_TIER,
        lifetime_s: float = 86_400,
    ) -> str:
        """Issue a token for the subject's own account, unless `accounts` names others or "*"."""
        for given in (roles, accounts):
            if isinstance(given, str):
                raise TypeError(f"give a list, such as [{given!r}]")
        return keys.issue(
            self._harness.file.keys_dir,
            subject,
            roles,
            lifetime_s=lifetime_s,
            tenant=tenant,
            accounts=accounts,
            tier=tier,
        )

    def client(self, *, token: str | None = None, timeout_s: float = 30.0) -> Client:
        """Return a new client, which is closed with the cluster. By default it is an operator."""
        token = self.operator_token if token is None else token
        self._clients.append(
            Client(self.address, token=token, tls=False, tenant="", timeout_s=timeout_s)
        )
        return self._clients[-1]

    def wait_for_leader(self, timeout_s: float = 30.0) -> int:
        """Wait until a node is serving, and return its id. Raises `TimeoutError`."""
        return self._harness.wait(self._leader, "a leader", timeout_s=timeout_s)

    def kill(self, node: int | str = "leader") -> int:
        """Kill a node with SIGKILL. It stays down until `restart` or `heal`."""
        node = self._id_of(node)
        self._harness.kill(self._harness.nodes[node])
        return node

    def restart(self, node: int | str) -> int:
        """Start a node, after a clean stop if it is running, and wait until it answers."""
        node = self._id_of(node)
        process = self._harness.nodes[node]
        self._harness.stop(process)
        self._harness.start(process)
        self._harness.wait(lambda: self._harness.statuses()[node], f"node {node}", [process])
        return node

    def freeze(self, node: int | str = "leader") -> int:
        """Suspend a node's process until `heal`. Its connections stay open."""
        node = self._id_of(node)
        self._harness.freeze(self._harness.nodes[node])
        return node

    def partition(self, node: int | str = "leader", *, direction: str = "both") -> int:
        """Cut a node off from the others until `heal`. `direction` can also be "in" or "out"."""
        if direction not in ("both", "in", "out"):
            raise ValueError(f"direction is both, in or out, not {direction!r}")
        node = self._id_of(node)
        for link in self._harness.links(node, direction):
            self._harness.fault_flags.set(CUT, *link)
        return node

    def drop_next_request(self) -> None:
        """Drop the next command unapplied. Its sender is told that the outcome is unknown."""
        self._harness.fault_flags.set(DROP_REQUEST)

    def drop_next_reply(self) -> None:
        """Apply the next command, but drop its reply.

        Its sender is told that the outcome is unknown.
        """
        self._harness.fault_flags.set(DROP_REPLY)

    def kill_gateway(self) -> None:
        """Kill the gateway with SIGKILL. Nothing answers at `address` until `heal`."""
        self._harness.kill(*self._harness.gateways)

    def heal(self) -> None:
        """End every fault, start whatever is down, and wait until orders are taken."""
        self._harness.fault_flags.clear()
        self._harness.start(*self._harness.nodes.values(), *self._harness.gateways)
        self._harness.wait_until_healthy()

    def assert_consistent(self) -> None:
        """Heal, and check the replicas, and all that any client has sent, against the log."""
        __tracebackhide__ = True
        self.heal()
        recording = recording_proxy.read_recording(self._harness.root)
        with closing(Gateways(self.access, TIMEOUT_S)) as gateways:
            found = problems(recording, list(gateways.events(1, gateways.next_event() - 1)))
        hashes = self._harness.wait(self._hashes_at_one_index, "the replicas to catch up")
        if len(hashes) > 1:
            found.append("the replicas have applied different events")
        if found:
            raise AssertionError("\n".join(found))

    def _backend(self, root: Path) -> Backend:
        if self._image is None:
            return LocalProcesses(root)
        try:
            from quorumex.chaos.harness.containers import Containers
        except ModuleNotFoundError:
            raise LaunchError("this back end needs `pip install testcontainers`") from None
        return Containers(root, self._image)

    def _leader(self) -> int | None:
        """Return the id of the serving node, if it can reach a peer.

        One that has just been cut off still has its lease for a moment, and does not count.
        """
        for node, status in self._harness.statuses().items():
            if status and status.serving and self._harness.peers_of(node):
                return node
        return None

    def _id_of(self, node: int | str) -> int:
        if isinstance(node, int) and node in self.nodes:
            return node
        if node not in ("leader", "follower"):
            raise ValueError(f"there is no node {node!r}: give 1, 2, 3, 'leader' or 'follower'")
        leader = self.wait_for_leader()
        return leader if node == "leader" else self._harness.peers_of(leader)[0]

    def _hashes_at_one_index(self) -> set[int] | None:
        """Return the replicas' state hashes, or None unless all answer at one applied index."""
        statuses = [status for status in self._harness.statuses().values() if status]
        if len(statuses) < len(self.nodes) or len({s.applied_index for s in statuses}) > 1:
            return None
        return {status.state_hash for status in statuses}

    def _close_clients(self) -> None:
        for client in self._clients:
            client.close()

    def _remove_files(self, root: Path, *, keep: bool) -> None:
        if not (keep and self.logs.exists()):
            shutil.rmtree(root)
