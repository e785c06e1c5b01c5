"""`python -m condorpool` is the `condorpool` command."""

from condorpool.cli.main import main

main()
