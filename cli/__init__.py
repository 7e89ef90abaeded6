"""The `quorumex` command. Its verbs and flags are public; these modules are internal.

A verb imports what it needs when it runs. That keeps start-up quick, and gRPC out of a node.
"""
