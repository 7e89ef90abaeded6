"""Plants a bug in the product for the length of one test, to show that the test can fail.

Compiled code cannot be changed, so mark such a test `interpreted`.
"""

import inspect
import os
import textwrap
from dataclasses import dataclass
from pathlib import Path

from quorumex.cluster.state_machine.machine import StateMachine
from quorumex.cluster.state_machine.sessions import Sessions


@dataclass(frozen=True)
class Bug:
    """An edit to the source of a class's or module's function: its one `old` becomes `new`."""

    owner: object
    method: str
    old: str
    new: str

    def plant(self, monkeypatch):
        original = inspect.getattr_static(self.owner, self.method)
        source = inspect.getsource(original.fget if isinstance(original, property) else original)
        assert source.count(self.old) == 1, f"{self.method} no longer has {self.old!r} once"
        scope = {}
        module = vars(inspect.getmodule(self.owner))
        exec(textwrap.dedent(source.replace(self.old, self.new)), module, scope)
        monkeypatch.setattr(self.owner, self.method, scope[self.method])


NO_DEDUPLICATION = Bug(Sessions, "apply_once", "if batch.number <= session.applied:", "if False:")

OTHER_HASHES = Bug(
    StateMachine,
    "emit",
    "intdigest(payload, seed)",
    "intdigest(payload, seed + (b'SPLIT' in payload))",
)


def environment_with(bug, folder):
    """Return an environment in which each process runs interpreted, with the bug of that name."""
    plant = f"planting.{bug}.plant(SimpleNamespace(setattr=setattr))"
    code = f"from types import SimpleNamespace\nfrom support import planting\n{plant}"
    (folder / "sitecustomize.py").write_text(code)
    tests = Path(__file__).parents[1]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, (folder, tests, tests.parent / "src")))
    }
