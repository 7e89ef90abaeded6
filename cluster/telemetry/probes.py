"""What a process shows to probes and to Prometheus. Other threads read it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from prometheus_client.registry import Collector


@dataclass
class Probes:
    """Each check returns what is wrong, or nothing."""

    url: str = ""  # Of its metrics, if they are served.
    check_live: Callable[[], str] = lambda: ""
    check_ready: Callable[[], str] = lambda: "it is starting"
    collectors: list[Collector] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)  # For all that those collect.
