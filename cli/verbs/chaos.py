"""The `chaos` group of verbs, and `chaos simulate`."""

from collections import Counter
from typing import Annotated

import typer

from quorumex.cli.errors import FailedError
from quorumex.cli.terminal import progress
from quorumex.cli.verbs import drills

app = typer.Typer(help="Break a cluster on purpose.", no_args_is_help=True, rich_markup_mode=None)
app.command("list")(drills.list_drills)
app.command()(drills.run)
app.command()(drills.check)


@app.command()
def simulate(
    seed: Annotated[int, typer.Option(min=0, help="The first seed.")] = 0,
    runs: Annotated[int, typer.Option(min=1, max=10**9, help="How many seeds to run.")] = 1,
    timeline: Annotated[bool, typer.Option("--timeline", help="Print what happened.")] = False,
    jobs: Annotated[int, typer.Option(min=1, max=256, help="How many processes to use.")] = 1,
) -> None:
    """Run the cluster's own code on a simulated clock, disk and network, under random faults."""
    from quorumex.chaos.sim import run

    totals: Counter[str] = Counter()
    failures = 0
    with progress("Simulating", show=not timeline) as advance:
        for number, outcome in enumerate(run.simulate_all(range(seed, seed + runs), jobs)):
            totals += outcome.counts
            if timeline:
                print(f"seed {outcome.seed}", *outcome.timeline, sep="\n")
            if outcome.violation:
                failures += 1
                print(f"seed {outcome.seed} FAILED: {outcome.violation}", flush=True)
            advance(number + 1, runs)
    summary = ", ".join(f"{count} {name}" for name, count in sorted(totals.items()))
    print(f"{runs - failures} of {runs} seeds passed: {summary}")
    if failures:
        raise FailedError("replay a seed with --seed and --timeline")
