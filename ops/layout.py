"""The directory of a local cluster, and its ports.

cluster.toml    its config, the same as a real deployment's
node-1/ ...     each node's data
logs/           each process's log
"""

import random
import secrets
from pathlib import Path

from msgspec.structs import replace

from quorumex.cluster.net.server import check_free
from quorumex.cluster.settings import Address
from quorumex.journal.errors import StorageError
from quorumex.ops.config import (
    LOCAL_CONFIG_NAME,
    Config,
    ConfigFile,
    NodeConfig,
    Tunables,
    fields_of,
)

_FIRST_NODES = (1, 2, 3)
_HOST = "127.0.0.1"
_PORTS = 200
_PORTS_TO_FIND = 8  # The gateway, the first nodes, and some to replace them.


class LaunchError(Exception):
    """A local cluster, or a part of one, could not be brought up."""


def free_base_port() -> int:
    """Ports below those that the system hands out, so that no outgoing connection takes one."""
    for _ in range(100):
        base = random.SystemRandom().randrange(10_000, 32_000, _PORTS_TO_FIND)
        if all(_is_free(base + offset) for offset in range(_PORTS_TO_FIND)):
            return base
    raise LaunchError("found no free ports on this machine")


def new_cluster(root: Path, tunables: Tunables) -> ConfigFile:
    """The config of a cluster with a name of its own. Nothing is written yet."""
    base = Address.parse(tunables.gateway.listen).port
    nodes = tuple(NodeConfig(n, f"{_HOST}:{base + n}", f"node-{n}") for n in _FIRST_NODES)
    if (root / LOCAL_CONFIG_NAME).exists():
        raise StorageError(f"{root} already holds a cluster")
    if taken := [node.data_dir for node in nodes if (root / node.data_dir).exists()]:
        raise StorageError(
            f"{root} has {taken[0]} but no {LOCAL_CONFIG_NAME}; use another directory"
        )
    name = f"local-{secrets.token_hex(4)}"
    config = Config(cluster=name, nodes=nodes, **fields_of(tunables, Tunables))
    return ConfigFile(root / LOCAL_CONFIG_NAME, config)


def prepare(root: Path, base_port: int | None, tunables: Tunables | None) -> ConfigFile:
    """Bring the config up to date and, for a new cluster only, found the nodes."""
    path = root / LOCAL_CONFIG_NAME
    is_new = not path.exists()
    old = (new_cluster(root, tunables or Tunables()) if is_new else ConfigFile(path)).config
    base_port, tunables = base_port or _base_port(old), tunables or old
    shift = base_port - _base_port(old)
    config = replace(
        old,
        **fields_of(tunables, Tunables)
        | {"gateway": replace(tunables.gateway, listen=f"{_HOST}:{base_port}")},
        nodes=tuple(replace(n, address=f"{_HOST}:{_port(n) + shift}") for n in old.nodes),
    )
    file = ConfigFile(path, config)
    for address in (Address(_HOST, base_port), *file.settings.addresses.values()):
        try:
            check_free(address)
        except OSError as error:
            raise LaunchError(f"{error}; choose other ports with --base-port") from None
    for node in config.nodes if is_new else ():
        file.node_files(node.id).create(founding=True)
    if is_new or config != old:
        file.write()
    return file


def with_successor(file: ConfigFile, node: int, successor: int) -> ConfigFile:
    base, used = _base_port(file.config), {_port(each) for each in file.config.nodes}
    for port in range(base + 1, base + _PORTS):
        if port not in used and _is_free(port):
            added = NodeConfig(successor, f"{_HOST}:{port}", f"node-{successor}", replaces=node)
            return ConfigFile(file.path, replace(file.config, nodes=(*file.config.nodes, added)))
    raise LaunchError(f"no port from {base + 1} to {base + _PORTS - 1} is free")


def without(file: ConfigFile, node: int) -> ConfigFile:
    kept = (each for each in file.config.nodes if each.id != node)
    nodes = tuple(replace(each, replaces=0) if each.replaces == node else each for each in kept)
    return ConfigFile(file.path, replace(file.config, nodes=nodes))


def _base_port(config: Config) -> int:
    return Address.parse(config.gateway.listen).port


def _port(node: NodeConfig) -> int:
    return Address.parse(node.address).port


def _is_free(port: int) -> bool:
    try:
        check_free(Address(_HOST, port))
    except OSError:
        return False
    return True
