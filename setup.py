"""Compiles the hot path with mypyc. An editable install, or one with no C compiler, is not."""

import sys
import tempfile
from pathlib import Path

from setuptools import setup

COMPILED = {
    "engine": "auction average_cost book ladder listener order price",
    "oms": "algos groups hours pegs stops",
    "venue": "queries service",
    "venue/managed": "algos contingency managed_order pegs release trigger_index "
    "trigger_loop validation",
    "venue/market": "admin phases schedules",
    "venue/orders": "amend_cancel book_listener entry mass_cancel validation",
    "venue/risk": "cancel_on_disconnect credit credit_shares kill_switch",
    "venue/schema": "msgpack_writer reject_reasons",
    "venue/sharding": "coordination migration",
    "venue/snapshot": "codec order_codec restore_managed",
    "venue/state": "account event_writer finished_orders instrument order order_index "
    "shard_state timers",
    "gateway/auth": "command_access",
    "gateway/codec": "fast_decode protobuf_wire to_api to_venue",
    "chaos/load": "counting_listener traders",
    "cli/orderfile": "event_rows native printer rows",
}
DIRECT_CALLS = ["-fvisibility=hidden", "-fno-plt"]


def can_compile() -> bool:
    from distutils import ccompiler, errors, sysconfig  # As supplied by setuptools.

    compiler = ccompiler.new_compiler()
    sysconfig.customize_compiler(compiler)
    with tempfile.TemporaryDirectory() as scratch:
        probe = Path(scratch, "probe.c")
        probe.write_text("#include <Python.h>\n")
        try:
            compiler.compile([str(probe)], scratch, include_dirs=[sysconfig.get_python_inc()])
        except (errors.CCompilerError, errors.DistutilsError, OSError):
            return False
    return True


def extensions() -> list:
    if not {"bdist_wheel", "build", "build_ext"} & set(sys.argv):
        return []
    if not can_compile():
        print(
            "warning: no C compiler or no Python headers; Quorumex will run interpreted",
            file=sys.stderr,
        )
        return []
    from mypyc.build import mypycify

    paths = [
        f"src/quorumex/{folder}/{name}.py"
        for folder, names in COMPILED.items()
        for name in names.split()
    ]
    # The libraries that the rest of the package uses are not installed while it is being built.
    flags = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent"]
    flags.append("--cache-dir=build/mypy")  # A cache from `make lint` would hide a missing stub.
    modules = mypycify(
        [*flags, *paths], group_name="quorumex._compiled", opt_level="2", debug_level="0"
    )
    if sys.platform == "linux":  # Otherwise no call between our functions is direct, or inlined.
        for module in modules:
            module.extra_compile_args = [*module.extra_compile_args, *DIRECT_CALLS]
    return modules


setup(ext_modules=extensions())
