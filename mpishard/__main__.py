"""The command line."""

import argparse
import sys
from collections.abc import Sequence

from mpishard import __version__
from mpishard._doctor import examine


def _main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="mpishard", description="Distributed NumPy and CuPy arrays on MPI.")
    parser.add_argument("--version", action="version", version=f"mpishard {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help="check this installation, alone or under mpiexec")
    parser.parse_args(arguments)
    return examine(__version__)


if __name__ == "__main__":
    sys.exit(_main())
