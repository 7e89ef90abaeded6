"""The harness: a throwaway cluster of real processes that takes faults, without root.

Its nodes and gateways are the ordinary commands. What makes them fail is put around them: a proxy
on their links, wrappers on their system calls, and an interceptor in front of their gRPC services.
"""
