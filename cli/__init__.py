"""The `quorumex` command. Its verbs (subcommands) and flags are public; the modules are not.

A verb imports what it needs when it runs. That keeps start-up quick, and gRPC out of a node.
"""
