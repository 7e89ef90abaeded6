"""`python -m quorumex` is the `quorumex` command."""

from quorumex.cli.main import main

main()
