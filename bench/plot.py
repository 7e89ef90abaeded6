"""Draws latency against load."""

from pathlib import Path


def draw(points: dict[str, list[tuple[int, float, float]]], path: Path) -> None:
    """Save the plot to `path`. `points` has each system's (rate, p50 ms, p99 ms) rows."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for colour, (name, rows) in enumerate(points.items()):
        rates, p50s, p99s = zip(*rows, strict=True)
        axes.plot(rates, p50s, f"C{colour}o-", label=f"{name}, p50")
        axes.plot(rates, p99s, f"C{colour}.--", label=f"{name}, p99")
    axes.set(xlabel="Commands or puts offered a second", ylabel="Latency, ms", yscale="log")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.grid(alpha=0.3, which="both")
    axes.legend()
    path.parent.mkdir(exist_ok=True)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(path, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
