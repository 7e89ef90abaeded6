"""Order books and matching. No I/O, no clock, no floats; compiled by mypyc."""
