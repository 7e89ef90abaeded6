"""A process's liveness and readiness checks, and its Prometheus collectors."""

from collections.abc import Callable
from dataclasses import dataclass, field

from prometheus_client.registry import Collector


@dataclass
class Probes:
    """What a process fills in for its monitoring server, which reads it from other threads.

    Each check returns what is wrong, or "".
    """

    url: str = ""  # Where its metrics are served, if they are.
    check_live: Callable[[], str] = lambda: ""
    check_ready: Callable[[], str] = lambda: "it is starting"
    collectors: list[Collector] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)  # Added to every metric.
