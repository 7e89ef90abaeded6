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

from quorumex.cluster.settings import Address, SessionLimits, ShardSettings, Storage, Timing
from quorumex.gateway.settings import GatewaySettings

LOCAL_CONFIG_NAME = "cluster.toml"  # In the directory of a local cluster.
_MAX_FILE_BYTES = 1 << 20
_GROUP_SIZES = (3, 5, 7)


class ConfigError(Exception):
    """The message names the file, the place in it, and the cause."""


class NodeConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    id: Annotated[int, Meta(ge=1, le=1_000_000)]
    address: str
    data_dir: Annotated[str, Meta(min_length=1, pattern=r"^[^\x00]*$")]
    shard: int = 0

    def __post_init__(self) -> None:
        Address.parse(self.address)
        if self.shard != 0:
            raise ValueError("this release runs one shard, number 0")


class Tunables(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The part that does not say where anything is. `quorumex up --config` takes only this."""

    gateway: GatewaySettings = GatewaySettings()
    timing: Timing = Timing()
    sessions: SessionLimits = SessionLimits()
    storage: Storage = Storage()


class Config(Tunables, frozen=True, kw_only=True):
    cluster: Annotated[str, Meta(min_length=1, max_length=64)]
    nodes: tuple[NodeConfig, ...]

    def __post_init__(self) -> None:
        if len(self.nodes) not in _GROUP_SIZES:
            raise ValueError(f"a shard needs 3, 5 or 7 [[nodes]], not {len(self.nodes)}")
        for key in ("id", "address"):
            [(value, uses)] = Counter(getattr(node, key) for node in self.nodes).most_common(1)
            if uses > 1:
                raise ValueError(f"{uses} [[nodes]] have the {key} {value}")

    def shard_settings(self) -> ShardSettings:
        addresses = {node.id: Address.parse(node.address) for node in self.nodes}
        return ShardSettings(self.cluster, 0, addresses, self.timing, self.sessions, self.storage)


class ConfigFile:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.config = read(path, Config)

    def data_dirs(self) -> dict[int, Path]:
        """By node id. A relative path starts at the config file."""
        nodes = self.config.nodes
        return {node.id: self.path.parent / Path(node.data_dir).expanduser() for node in nodes}

    def data_dir(self, node: int) -> Path:
        dirs = self.data_dirs()
        if node not in dirs:
            raise ConfigError(f"{self.path} has no node {node}, only {', '.join(map(str, dirs))}")
        return dirs[node]


_Shape = TypeVar("_Shape", bound=Tunables)


def read(path: Path, shape: type[_Shape]) -> _Shape:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise ConfigError(f"{path}: a config file is at most {_MAX_FILE_BYTES} bytes")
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


def _explain(message: str, shape: type[Tunables]) -> str:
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
