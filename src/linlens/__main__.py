"""`python -m linlens` is the `linlens` command."""

import sys

from linlens.cli import main

if __name__ == "__main__":
    sys.exit(main())
