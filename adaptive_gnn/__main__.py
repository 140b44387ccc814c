"""`python -m adaptive_gnn`, the same as the `adaptive-gnn` command."""

import sys

from adaptive_gnn.tools.cli import main

if __name__ == "__main__":
    sys.exit(main())
