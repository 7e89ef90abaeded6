"""Order management: the logic of pegs, stops, groups, algos and trading hours.

Each core takes quotes, fills or times, and returns what should be done. None touches a book or
knows more of an order than its id: `quorumex.venue` does what they say. Compiled by mypyc.
"""
