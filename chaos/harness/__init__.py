"""A throwaway cluster that can be made to fail, with no root.

Its nodes and gateways are the ordinary commands. What makes them fail is put around them: a proxy
on their links, a shim over their system calls, and an interceptor in front of their gRPC services.
"""
