"""Risk controls: credit limits, the kill switch and cancel-on-disconnect."""
