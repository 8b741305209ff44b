"""Starts servers on hosts of their own, which are network namespaces behind links of a given speed."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

SERVE = [sys.executable, "-m", "paramserve", "serve", "--insecure", "--shards", "1", "--listen"]
PORT = 50051


@dataclass
class Server:
    address: str
    process: int


def run(words: str, prefix: Sequence[str] = ()) -> None:
    subprocess.run([*prefix, *words.split()], check=True)


def set_up_switch() -> None:
    """Call it once. It exits unless the process has a network namespace of its own."""
    if len(Path("/proc/net/route").read_text().splitlines()) > 1:
        sys.exit("run this under: unshare --map-root-user --net")
    for words in ("link set lo up", "link add switch type bridge", "link set switch up"):
        run(f"ip {words}")
    run("ip address add 10.0.0.1/8 dev switch")


@contextmanager
def process(command: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yields its id and its first line of output, and then kills it."""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as child:
        try:
            assert child.stdout is not None
            yield child.pid, child.stdout.readline()
        finally:
            child.kill()


@contextmanager
def server(*flags: str, mbit: int | None = None) -> Iterator[Server]:
    """With `mbit`, the server has a link of that speed in each direction. Otherwise it is on loopback."""
    if mbit is None:
        with process([*SERVE, "127.0.0.1:0", *flags]) as (pid, line):
            yield Server(line.split()[-1], pid)
        return
    with process(["unshare", "--net", "sh", "-c", "echo; exec sleep 3600"]) as (host, _):
        near, inside = f"to{host}", ["nsenter", "--net", "--target", str(host)]
        address = f"10.{1 + (host >> 16)}.{host >> 8 & 255}.{host & 255}"
        run(f"ip link add {near} master switch type veth peer name own netns {host}")
        run(f"ip address add {address}/8 dev own", inside)
        for device, prefix in ((near, []), ("own", inside)):
            run(f"ip link set {device} up", prefix)
            run(
                f"tc qdisc add dev {device} root tbf rate {mbit}mbit burst 64kb latency 50ms",
                prefix,
            )
        with process([*inside, *SERVE, f"{address}:{PORT}", *flags]) as (pid, _):
            yield Server(f"{address}:{PORT}", pid)
