"""Takes a guard out of the product for the length of one test, to show that the test can fail."""

import inspect
import sys
import textwrap
from dataclasses import dataclass


@dataclass(frozen=True)
class Bug:
    owner: type
    method: str
    old: str
    new: str

    def plant(self, monkeypatch):
        original = inspect.getattr_static(self.owner, self.method)
        source = inspect.getsource(original.fget if isinstance(original, property) else original)
        assert source.count(self.old) == 1, f"{self.method} no longer has {self.old!r} once"
        scope = {}
        module = vars(sys.modules[self.owner.__module__])
        exec(textwrap.dedent(source.replace(self.old, self.new)), module, scope)
        monkeypatch.setattr(self.owner, self.method, scope[self.method])
