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
def token_of(site: str) -> str:
    command = [sys.executable, "-m", "paramserve", "token", site]
    return subprocess.check_output(command, text=True).strip()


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

        def join(name: str) -> paramserve.Client:
            client = paramserve.connect(
                running.address, name, token=token_of(name), compression=compression, timeout=TIMEOUT
            )
            return stack.enter_context(client)

        operator = stack.enter_context(paramserve.connect(running.address, role="guest"))
        yield Federation(running, operator, [join(f"site-{number}") for number in range(sites)])
