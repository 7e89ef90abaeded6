"""One run of the simulator: faults for a while, then healing, then the final check."""

import traceback
from collections import Counter
from contextlib import closing
from dataclasses import dataclass

from quorumex.chaos.sim.cluster import SimCluster
from quorumex.chaos.sim.faults import Faults
from quorumex.chaos.sim.world import Violation

_CHAOS_S = 10.0


@dataclass(frozen=True)
class Outcome:
    seed: int
    violation: str | None
    counts: Counter[str]
    timeline: list[str]


def simulate(seed: int) -> Outcome:
    violation = None
    with closing(SimCluster(seed, size=5 if seed % 8 == 7 else 3)) as cluster:
        try:
            faults = Faults(cluster)
            cluster.world.run(_CHAOS_S)
            faults.stop()
            cluster.world.note("all faults end")
            cluster.heal_and_check()
        except Violation as error:
            violation = str(error)
        except Exception as error:  # No fault here may make a node fail.
            place = traceback.extract_tb(error.__traceback__)[-1]
            violation = f"{type(error).__name__} in {place.name}: {error}"
    return Outcome(seed, violation, cluster.world.counts, cluster.world.timeline)
