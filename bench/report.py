"""Prints the figures of compare.py."""

import math
from collections.abc import Sequence
from statistics import median


def show(name: str, text: str, target: str = "") -> None:
    print(f"  {name:<32} {text}{f'; the target is {target}' if target else ''}", flush=True)


def spread(values: Sequence[float], form: str = ",.0f") -> str:
    """Format values as "median (least to greatest)", or a lone one as itself."""
    extremes = f" ({min(values):{form}} to {max(values):{form}})" if len(values) > 1 else ""
    return f"{median(values):{form}}{extremes}"


def ratio(name: str, over: Sequence[float], under: Sequence[float], target: str = "") -> None:
    """Print the spread of the ratios of two series, taken round by round."""
    ratios = [a / b if b else math.inf for a, b in zip(over, under, strict=True)]
    show(name, spread(ratios, ".2f"), target)
