"""One run of the simulator: faults for a while, then healing, then the final check."""

import multiprocessing
import signal
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from quorumex.chaos.sim.cluster import SimCluster
from quorumex.chaos.sim.faults import Faults
from quorumex.chaos.sim.world import Violation

_CHAOS_S = (2.0, 3.0, 4.0, 10.0)  # Short runs try more mixes of faults in the same time.
_SEEDS_QUEUED = 1000
_SEEDS_PER_WORKER = 25


@dataclass(frozen=True)
class Outcome:
    """The result of one seed. `violation` is None if every check passed."""

    seed: int
    violation: str | None
    counts: Counter[str]
    timeline: list[str]


def simulate(seed: int) -> Outcome:
    """Run one seed."""
    violation = None
    with closing(SimCluster(seed, size=5 if seed % 8 == 7 else 3)) as cluster:
        try:
            cluster.set_up()
            faults = Faults(cluster)
            cluster.world.run(cluster.world.rng.choice(_CHAOS_S))
            faults.stop()
            cluster.world.note("all faults end")
            cluster.heal_and_check()
        except Violation as error:
            violation = str(error)
        except Exception as error:  # No fault here may make a node fail.
            place = traceback.extract_tb(error.__traceback__)[-1]
            violation = f"{type(error).__name__} in {place.name}: {error}"
    cluster.world.note(f"VIOLATION: {violation}" if violation else "every check has passed")
    return Outcome(seed, violation, cluster.world.counts, cluster.world.timeline)


def simulate_all(seeds: range, jobs: int) -> Iterator[Outcome]:
    """Run the seeds on `jobs` processes, and yield their outcomes in the order of the seeds.

    A compiled venue's orders are hidden from the cycle collector, so each node that is killed
    leaves its own behind. The workers are therefore replaced as they go.
    """
    ignore_ctrl_c = signal.signal, (signal.SIGINT, signal.SIG_IGN)
    context = multiprocessing.get_context("forkserver")  # The caller may have threads.
    context.set_forkserver_preload([__name__])
    with context.Pool(jobs, *ignore_ctrl_c, maxtasksperchild=_SEEDS_PER_WORKER) as pool:
        for start in range(0, len(seeds), _SEEDS_QUEUED):
            yield from pool.imap(simulate, seeds[start : start + _SEEDS_QUEUED])
