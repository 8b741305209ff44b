"""Starts a server in another process, for the probes that need one."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator

import paramserve


@contextlib.contextmanager
def served() -> Iterator[paramserve.Client]:
    command = [sys.executable, "-m", "paramserve", "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            with paramserve.connect(server.stdout.readline().split()[-1]) as client:
                yield client
        finally:
            server.kill()
