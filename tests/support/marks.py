"""Marks for some of a test's parameters."""

import pytest


def slow(*values):
    """Return the values as parameters that `make test` leaves out."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]
