"""Lets `python -m turncontext` stand in for the `turncontext` command."""

import sys

from turncontext.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
