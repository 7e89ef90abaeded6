"""Runs managed orders (stops, pegs, groups, brackets and algos) against the books."""
