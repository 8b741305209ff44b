"""Starts a server for rounds, and connects an operator and sites to it."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import paramserve

from ..links import Server, server

os.environ |= {"PARAMSERVE_SHARED_MEMORY": "0", "PARAMSERVE_TOKEN": "the-token-of-the-server"}
TIMEOUT = 600


@cache
def tokens_of(*sites: str) -> list[str]:
    """Runs `paramserve token` for each site, in one process."""
    script = "import sys, paramserve._native as n\nfor s in sys.argv[1:]: n.run(['', 'token', s])"
    return subprocess.check_output([sys.executable, "-c", script, *sites], text=True).split()


def bytes_moved() -> int:
    """All bytes that have crossed this namespace's loopback, with TCP's and IP's headers."""
    return int(Path("/proc/net/dev").read_text().split("lo:")[1].split()[0])


@dataclass
class Federation:
    server: Server
    operator: paramserve.Client
    sites: list[paramserve.Client]


@contextmanager
def federation(sites: int, *flags: str, compression: str | None = None) -> Iterator[Federation]:
    with ExitStack() as stack:
        rounds = ("--consistency", "rounds", "--workers", str(sites), *flags)
        running = stack.enter_context(server(*rounds))
        if sites > 100:
            # Each site has a thread. Real sites have their own hosts, and cannot starve the server.
            os.nice(19)

        def join(name: str, token: str) -> paramserve.Client:
            client = paramserve.connect(
                running.address, name, token=token, compression=compression, timeout=TIMEOUT
            )
            return stack.enter_context(client)

        names = [f"site-{number}" for number in range(sites)]
        operator = stack.enter_context(paramserve.connect(running.address, role="guest"))
        yield Federation(running, operator, list(map(join, names, tokens_of(*names))))
