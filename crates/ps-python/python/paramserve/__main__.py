"""The entry point of the `paramserve` command."""

import os
import sys

from . import _native


def main() -> int:
    """Runs the command line, and returns its exit status."""
    if "XDG_RUNTIME_DIR" not in os.environ:
        os.environ.setdefault("NODEVICE_SELECT", "1")  # Mesa prints errors without a desktop.
    return _native.run(["paramserve", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
