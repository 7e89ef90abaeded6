"""Quorumex: an exchange that never loses an acknowledged order, and never applies one twice.

Start with `quorumex.client`, the SDK. docs/architecture.md lists what else is public.

PYTEST_DONT_REWRITE: pytest would warn in every run that begins after this package was imported.
"""

__version__ = "0.2.0"
