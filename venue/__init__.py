"""The exchange as a replicated service. No I/O; the hot path is compiled by mypyc."""
