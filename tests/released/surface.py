"""Describes what the product offers to programs, as lines of one fact each.

A line starts with its section. Facts are chosen so that a compatible change only adds lines, and
an incompatible one makes a line false. Most lines are true if the product gives the same line
today. The exception is "SUBJECT requires at most: A, B", which stays true while the subject
requires nothing but A and B. So a required parameter can become optional, but none can be added.
"""

import ast
import enum
import importlib
import inspect
import os
import pkgutil
import re
import tempfile
import textwrap
import tomllib
import types
import typing
from functools import cache
from pathlib import Path
from unittest.mock import Mock

import msgspec.inspect
import pytest
import typer.main
from prometheus_client.parser import text_string_to_metric_families

import quorumex
import quorumex.client
import quorumex.cluster.service
import quorumex.testing
from quorumex.client import AddInstrument, NewOrder, RefusedError, Side
from released import internals
from released.lists import ROOT
from released.local_cluster import operator_client, up
from support.processes import wait_for
from support.web import fetch

_REQUIRES = " requires at most:"
_IMPLEMENTED_BY_USERS = {"quorumex.cluster.service.Service"}
_CONSTRUCTED_BY_THE_SDK = {"quorumex.client.BookStream", "quorumex.client.OrderStream"}
_SPECIAL_METHOD = re.compile(r"__(a?(enter|exit|iter|next)|await|call|len|getitem|contains|bool)__")


def no_longer_true(recorded, offered):
    """Return the recorded lines that the offered ones do not bear out."""
    required = dict(_requirement(line) for line in offered if _REQUIRES in line)

    def still_holds(line):
        subject, allowed = _requirement(line)
        return subject in required and required[subject] <= allowed

    return sorted(
        line for line in recorded - offered if not (_REQUIRES in line and still_holds(line))
    )


def _requires(subject, names):
    return f"{subject}{_REQUIRES} {', '.join(sorted(names))}".rstrip()


def _requirement(line):
    subject, _, names = line.partition(_REQUIRES)
    return subject, set(filter(None, names.strip().split(", ")))


@cache
def _string_literals():
    """Return every string literal in the package's source, wherever its modules are."""
    walk = os.walk(Path(quorumex.__file__).parent, followlinks=True)
    paths = (Path(folder, name) for folder, _, names in walk for name in names)
    trees = (ast.parse(path.read_bytes()) for path in paths if path.suffix == ".py")
    constants = (node for tree in trees for node in ast.walk(tree) if type(node) is ast.Constant)
    return {node.value for node in constants if isinstance(node.value, str)}


# Python


def python_api():
    for module in (quorumex.client, quorumex.testing, quorumex.cluster.service):
        for name, value in _exports(module).items():
            yield from (f"python {fact}" for fact in describe(f"{module.__name__}.{name}", value))


def _exports(module):
    if hasattr(module, "__all__"):
        return {name: getattr(module, name) for name in module.__all__}
    return {
        name: value
        for name, value in vars(module).items()
        if not name.startswith("_")
        and not inspect.ismodule(value)
        and getattr(value, "__module__", module.__name__) == module.__name__
    }


def describe(path, value):
    """Yield the facts about one exported object."""
    yield f"{path} is exported"
    if isinstance(value, types.UnionType):
        yield from (f"{path} includes {member.__name__}" for member in value.__args__)
    elif inspect.isclass(value):
        yield from _class(path, value)
    elif callable(value):
        yield from _parameters(path, inspect.signature(value).parameters.values())


def _class(path, cls):
    for base in cls.__mro__[1:-1]:
        if base.__module__ == "builtins" or base.__name__ in quorumex.client.__all__:
            yield f"{path} is a subclass of {base.__name__}"
    if issubclass(cls, enum.Enum):
        yield from (f"{path}.{name} = {each.value!r}" for name, each in cls.__members__.items())
    elif issubclass(cls, tuple):  # Programs unpack it, so it cannot gain a field.
        yield f"{path} has length {len(cls._fields)}"

    package = cls.__module__.partition(".")[0]
    own = [each for each in cls.__mro__ if each.__module__.partition(".")[0] == package]
    is_protocol = getattr(cls, "_is_protocol", False)
    has_constructor = issubclass(cls, msgspec.Struct | tuple) or any(
        "__init__" in vars(each) for each in own
    )
    if has_constructor and not (
        is_protocol or issubclass(cls, enum.Enum) or path in _CONSTRUCTED_BY_THE_SDK
    ):
        yield from _parameters(path, inspect.signature(cls).parameters.values())

    members = {name: None for each in own for name in _instance_attributes(each)}
    members |= {name: member for each in reversed(own) for name, member in vars(each).items()}
    to_implement = []
    for name, member in members.items():
        is_public = not name.startswith("_") or _SPECIAL_METHOD.fullmatch(name)
        if not is_public or isinstance(member, enum.Enum):
            continue
        if not (inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)):
            yield f"{path}.{name} is an attribute"
            to_implement.append(name)
            continue
        function = getattr(cls, name)
        yield f"{path}.{name} is {_kind_of_method(function)}"
        parameters = list(inspect.signature(function).parameters.values())
        parameters = parameters[1:] if inspect.isfunction(member) else parameters
        to_implement.append(f"{name}({' '.join(each.name for each in parameters)})")
        if not name.startswith("_"):
            yield from _parameters(f"{path}.{name}", parameters)
    if path in _IMPLEMENTED_BY_USERS:
        yield _requires(f"{path}, to be implemented,", to_implement)


def _instance_attributes(cls):
    """Yield the names that a class annotates, or that its methods assign to `self`."""
    yield from inspect.get_annotations(cls)
    for member in vars(cls).values():
        if inspect.isfunction(member) and member.__module__ == cls.__module__:
            for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(member)))):
                match node:
                    case ast.Attribute(ast.Name("self"), name, ast.Store()):
                        yield name


def _kind_of_method(function):
    if inspect.isasyncgenfunction(function):
        return "an async generator method"
    return "an async method" if inspect.iscoroutinefunction(function) else "a method"


def _parameters(path, parameters):
    required = []
    for position, each in enumerate(parameters, 1):
        if each.kind is each.VAR_POSITIONAL:
            yield f"{path}(*) takes any number of arguments from position {position}"
            continue
        if each.kind is each.VAR_KEYWORD:
            yield f"{path}(**) takes any keywords"
            continue
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{path}({each.name}) is at position {position}"
        if each.kind is not each.POSITIONAL_ONLY:
            yield f"{path}({each.name}) can be given by keyword"
        if each.default is each.empty:
            required.append(each.name)
        else:
            yield f"{path}({each.name}) defaults to {each.default!r}"
    yield _requires(f"{path}()", required)


def submodule_imports(*, incidental=False):
    """Yield where in `quorumex.client` each exported name is defined.

    With `incidental`, it also yields the submodules that have the name because they import it.
    """
    exports = _exports(quorumex.client)
    for found in pkgutil.walk_packages(quorumex.client.__path__, "quorumex.client."):
        module = importlib.import_module(found.name)
        for name, value in exports.items():
            home = (value.__args__[0] if isinstance(value, types.UnionType) else value).__module__
            if getattr(module, name, None) is value and (incidental or home == found.name):
                yield f"import {found.name} has {name}"


def pytest_plugin():
    parser, config = Mock(), Mock()
    parser.getgroup.return_value = parser
    quorumex.testing.pytest_addoption(parser)
    quorumex.testing.pytest_configure(config)
    for call in parser.addoption.call_args_list:
        for option in call.args:
            yield f"pytest option {option} defaults to {call.kwargs.get('default')!r}"
            yield from (
                f"pytest option {option} accepts {c}" for c in call.kwargs.get("choices", ())
            )
    for call in config.addinivalue_line.call_args_list:
        yield f"pytest marker {re.match(r'[a-z_]+', call.args[1])[0]}"
    fixture = type(pytest.fixture(lambda: None))
    for name, value in vars(quorumex.testing).items():
        if isinstance(value, fixture) and hasattr(value, "__wrapped__"):
            yield f"pytest fixture {name}"


def package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    yield from (f"package extra {name}" for name in project["optional-dependencies"])
    yield from (f"package script {name}" for name in project["scripts"])
    for group, entries in project["entry-points"].items():
        yield from (f"package entry point {group} {name}" for name in entries)


# The command line


def command_line():
    root = typer.main.get_command(internals.app)
    yield from (f"cli quorumex {flag}" for flag in root.context_settings["help_option_names"])
    yield from describe_command("cli quorumex", root)
    # These choices are checked by the verb, not by the parser.
    yield from (f"cli quorumex token --role accepts {role}" for role in internals.ROLES)


def describe_command(path, command):
    """Yield the facts about a command and its subcommands."""
    yield f"{path} is a command"
    hints = typing.get_type_hints(inspect.unwrap(command.callback)) if command.callback else {}
    required, position = [], 0
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            position += 1
            names = [parameter.name.upper()]
            yield f"{path} {names[0]} is argument {position}"
        else:
            names = [*parameter.opts, *parameter.secondary_opts]
            kind = "is a switch" if parameter.is_flag else "takes a value"
            yield from (f"{path} {name} {kind}" for name in names)
        subject = f"{path} {names[0]}"
        yield from (f"{path} {name} is {names[0]}" for name in parameter.opts[1:])
        yield from (f"{subject} accepts {c}" for c in _choices(hints.get(parameter.name)))
        if parameter.multiple or parameter.nargs == -1:
            yield f"{subject} can be repeated"
        if parameter.envvar:
            yield f"{subject} is read from {parameter.envvar}"
        if parameter.required:
            required.append(names[0])
    yield _requires(path, required)
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from describe_command(f"{path} {name}", subcommand)


def _choices(hint):
    if isinstance(hint, enum.EnumType):
        return [member.value for member in hint]
    if typing.get_origin(hint) is typing.Literal:
        return typing.get_args(hint)
    return [choice for inner in typing.get_args(hint) for choice in _choices(inner)]


def environment():
    names = {text for text in _string_literals() if re.fullmatch(r"QUORUMEX_[A-Z0-9_]+", text)}
    names.update(re.findall(r"\$\{(QUORUMEX_\w+)", (ROOT / "compose.yaml").read_text()))
    return (f"env {name}" for name in names)


# Files


def config_file():
    yield from describe_file("config", internals.ConfigFile)
    [gateway] = (f for f in msgspec.structs.fields(internals.ConfigFile) if f.name == "gateway")
    yield from (f"config built-in tier {name}" for name in gateway.default.all_tiers())


def drill_files():
    yield from describe_file("drill file", internals.DrillFile)
    words = {"node": internals.NODES, "direction": internals.DIRECTIONS, "file": internals.FILES}
    for key, choices in (words | {"fault": internals.FAULTS}).items():
        yield from (f"drill file steps[].{key} accepts {choice!r}" for choice in choices)
    for fault, keys in internals.FAULTS.items():
        yield from (f"drill fault {fault} takes {key}" for key in keys.split())
    yield from (f"drill built-in {name}" for name in internals.builtin_names())
    yield from describe_file("drill commands file", dict[str, internals.FaultCommands])
    yield from (f"drill node placeholder {name}" for name in internals.NODE_PLACEHOLDERS)
    yield from (f"drill gateway placeholder {name}" for name in internals.GATEWAY_PLACEHOLDERS)


def describe_file(section, shape):
    """Yield the keys of a TOML file, with the types or the words that each accepts."""
    return (f"{section} {fact}" for fact in _toml("", msgspec.inspect.type_info(shape)))


def _toml(key, info):
    inner = f"{key}." if key else ""
    match info:
        case msgspec.inspect.StructType(fields=fields):
            required = (field.encode_name for field in fields if field.required)
            yield _requires(key or "(top level)", required)
            for field in fields:
                yield from _toml(inner + field.encode_name, field.type)
        case msgspec.inspect.DictType():
            yield from _toml(f"{inner}*", info.value_type)
        case msgspec.inspect.CollectionType():
            yield from _toml(f"{key}[]", info.item_type)
        case msgspec.inspect.UnionType():
            for member in info.types:
                yield from _toml(key, member)
        case msgspec.inspect.LiteralType():
            yield from (f"{key} accepts {value!r}" for value in info.values)
        case msgspec.inspect.FloatType():
            yield from (f"{key} accepts int", f"{key} accepts float")
        case msgspec.inspect.NoneType():
            pass  # TOML has no null.
        case _:
            yield f"{key} accepts {type(info).__name__.removesuffix('Type').lower()}"


# A running cluster


def http():
    """Start a cluster, and yield the metrics and the routes that its processes serve."""
    with tempfile.TemporaryDirectory() as scratch:
        root, settings = Path(scratch, "cluster"), Path(scratch, "settings.toml")
        settings.write_text('storage.segment_bytes = 65536\nbackup.to = "backup"\n')
        with up(root, "--config", settings) as address, operator_client(root, address) as client:
            config = tomllib.loads((root / "cluster.toml").read_text())
            processes = {
                "node": [node["metrics_listen"] for node in config["nodes"]],
                "gateway": [config["gateway"]["metrics_listen"]],
                "dashboard": [config["dashboard"]["metrics_listen"]],
                "ledger": [config["posttrade"]["metrics_listen"]],
                "backup": [config["backup"]["metrics_listen"]],
            }
            # A metric shows its labels only once it has a sample, so cause one of each.
            client.execute(AddInstrument("ACME"))
            client.execute(NewOrder("alice", "unlisted", Side.BUY, 1))
            with pytest.raises(RefusedError):
                client.book("unlisted")
            client.positions("alice")
            with client.watch("ACME") as feed:
                next(feed)
                for process, addresses in processes.items():
                    yield from _metrics(process, addresses)
                    yield from _routes(f"{process} metrics_listen", addresses[0])
            yield from _routes("gateway web_listen", config["gateway"]["web_listen"])


def _metrics(process, addresses):
    def scrape():
        pages = (fetch(address, "/metrics")[1] for address in addresses)
        families = (each for page in pages for each in text_string_to_metric_families(page))
        families = [each for each in families if not each.name.startswith("process_")]
        sampled = {each.name for each in families if each.samples}
        # A node has none of the venue's gauges until its first periodic reading.
        has_venue = any(name.startswith(("quorumex_venue_", "quorumex_oms_")) for name in sampled)
        is_whole = sampled == {each.name for each in families} and (has_venue or process != "node")
        return is_whole and families

    for family in wait_for(scrape, f"a sample of each {process} metric, which http() must cause"):
        name = family.name + ("_total" if family.type == "counter" else "")
        yield f"http {process} metric {name} is a {family.type}"
        for label in {label for sample in family.samples for label in sample.labels} - {"le"}:
            yield f"http {process} metric {name} has the label {label}"


def _routes(port, address):
    """Request each path that the source mentions, and yield those that are served."""
    for path in _string_literals():
        if re.fullmatch(r"(/[\w-]+)+", path) and fetch(address, path)[0] not in (404, None):
            yield f"http {port} serves {path}"


SECTIONS = {
    "cli": command_line,
    "config": config_file,
    "drill": drill_files,
    "env": environment,
    "http": http,
    "import": submodule_imports,
    "package": package,
    "pytest": pytest_plugin,
    "python": python_api,
}


def compare(section, recorded):
    """Return a section's recorded lines that are false, and its true lines that are unrecorded."""
    recorded = {line for line in recorded if line.partition(" ")[0] == section}
    offered = set(SECTIONS[section]())
    # A submodule's own imports must stay once they are recorded, but new ones are no promise.
    true = offered | set(submodule_imports(incidental=True) if section == "import" else ())
    return no_longer_true(recorded, true), sorted(offered - recorded)
