"""The `ortrain` command of the wheel. It is outside the package, so that it starts without importing that."""

import os
import sys


def main() -> None:
    os.execv(os.path.join(os.path.dirname(__file__), "ortrain/bin/ortrain"), ["ortrain", *sys.argv[1:]])
