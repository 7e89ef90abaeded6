"""The internal names that the public surface is read from. No other file here imports any."""

from quorumex.chaos.drills.script import _NODES as NODES
from quorumex.chaos.drills.script import DIRECTIONS, FAULTS, FILES, builtin_names
from quorumex.chaos.drills.script import Script as DrillFile
from quorumex.chaos.drills.targets.hooks import _OF_A_GATEWAY as GATEWAY_PLACEHOLDERS
from quorumex.chaos.drills.targets.hooks import _OF_A_NODE as NODE_PLACEHOLDERS
from quorumex.chaos.drills.targets.hooks import _Hook as FaultCommands
from quorumex.cli.main import app
from quorumex.gateway.auth.principal import ROLES
from quorumex.ops.config.file import Config as ConfigFile

__all__ = [
    "DIRECTIONS",
    "FAULTS",
    "FILES",
    "GATEWAY_PLACEHOLDERS",
    "NODES",
    "NODE_PLACEHOLDERS",
    "ROLES",
    "ConfigFile",
    "DrillFile",
    "FaultCommands",
    "app",
    "builtin_names",
]
