"""The config file: one TOML file describes a cluster, and all its processes read it."""

import codecs
import difflib
import re
import tomllib
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from quorumex.cluster.membership import MAX_MEMBERS
from quorumex.cluster.raft.core import MIN_VOTERS
from quorumex.cluster.settings import MAX_NODE_ID, Address, NodeSettings, ShardSettings
from quorumex.cluster.storage import NodeFiles
from quorumex.gateway.settings import GatewaySettings
from quorumex.journal.directory import write_atomically

LOCAL_CONFIG_NAME = "cluster.toml"  # In the directory of a local cluster.
_MAX_FILE_BYTES = 1 << 20

_Settings = TypeVar("_Settings", bound="Tunables")
_Shape = TypeVar("_Shape")


class ConfigError(Exception):
    """The message names the file, the place in it, and the cause."""


class NodeConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    id: Annotated[int, Meta(ge=1, le=MAX_NODE_ID)]
    address: str
    data_dir: Annotated[str, Meta(min_length=1, pattern=r"^[^\x00]*$")]
    shard: int = 0
    listen: str = ""  # If it is not `address`.
    replaces: int = 0  # In a local cluster, while `quorumex replace` is at work.

    def __post_init__(self) -> None:
        Address.parse(self.address)
        Address.parse(self.listen or self.address)
        if self.shard != 0:
            raise ValueError("this release runs one shard, number 0")


class Tunables(NodeSettings, frozen=True, kw_only=True):
    """The part that does not say where anything is. `quorumex up --config` takes only this."""

    gateway: GatewaySettings = GatewaySettings()


class Config(Tunables, frozen=True, kw_only=True):
    cluster: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
    nodes: tuple[NodeConfig, ...]

    def __post_init__(self) -> None:
        if not MIN_VOTERS <= len(self.nodes) <= MAX_MEMBERS:
            count = len(self.nodes)
            raise ValueError(f"a shard needs {MIN_VOTERS} to {MAX_MEMBERS} [[nodes]], not {count}")
        for key in ("id", "address"):
            [(value, uses)] = Counter(getattr(node, key) for node in self.nodes).most_common(1)
            if uses > 1:
                raise ValueError(f"{uses} [[nodes]] have the {key} {value}")


def fields_of(settings: NodeSettings, shape: type[NodeSettings]) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in shape.__struct_fields__}


def with_absolute_archive(settings: _Settings, config_path: Path) -> _Settings:
    if not settings.archive.dir:
        return settings
    folder = str(config_path.absolute().parent / Path(settings.archive.dir).expanduser())
    return replace(settings, archive=replace(settings.archive, dir=folder))


class ConfigFile:
    """A relative path in it starts at the file."""

    def __init__(self, path: Path, config: Config | None = None) -> None:
        """With `config`, it is a file that is yet to be written."""
        self.path = path.absolute()
        self.config = config or read(path, Config)
        self.settings = ShardSettings(
            cluster=self.config.cluster,
            shard=0,
            addresses={node.id: Address.parse(node.address) for node in self.config.nodes},
            listen={n.id: Address.parse(n.listen) for n in self.config.nodes if n.listen},
            **fields_of(with_absolute_archive(self.config, path), NodeSettings),
        )

    def data_dirs(self) -> dict[int, Path]:
        nodes = self.config.nodes
        return {node.id: self.path.parent / Path(node.data_dir).expanduser() for node in nodes}

    def node_files(self, node: int) -> NodeFiles:
        dirs = self.data_dirs()
        if node not in dirs:
            raise ConfigError(f"{self.path} has no node {node}, only {', '.join(map(str, dirs))}")
        return NodeFiles(self.settings, node, dirs[node])

    def write(self) -> None:
        write_atomically(self.path, msgspec.toml.encode(self.config))


def read(path: Path, shape: type[_Shape]) -> _Shape:
    """Any TOML file that a person has written."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise ConfigError(f"{path}: this file can have at most {_MAX_FILE_BYTES} bytes")
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
        return msgspec.convert(tomllib.loads(re.sub(r"\r\n?", "\n", text)), shape)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}: line {line} is not UTF-8 text") from None
    except msgspec.ValidationError as error:
        raise ConfigError(f"{path}: {_explain(str(error), shape)}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: not valid TOML: {error}") from None


def _explain(message: str, shape: type) -> str:
    """Turn "Expected `int` - at `$.timing.promise_ms`" into "timing.promise_ms: expected int"."""
    cause, _, place = message.partition(" - at `$.")
    cause = cause.replace("Object missing required field", "missing setting")
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
        cause = f"unknown setting `{unknown[1]}`"
        if shape is Tunables and unknown[1] in ("cluster", "nodes"):
            return f"`{unknown[1]}` is for a deployment; a local cluster chooses its own"
        known = _setting_names(msgspec.inspect.type_info(shape))
        if guesses := difflib.get_close_matches(unknown[1].lower(), known, n=1, cutoff=0.7):
            cause += f"; did you mean {known[guesses[0]]}?"
    cause = cause[0].lower() + cause[1:]
    return f"{place.rstrip('`')}: {cause}" if place else cause


def _setting_names(info: Any, prefix: str = "") -> dict[str, str]:
    """Each setting's full name, by its last part."""
    names = {}
    for field in getattr(getattr(info, "item_type", info), "fields", ()):
        names[field.name] = prefix + field.name
        names |= _setting_names(field.type, f"{field.name}.")
    return names
