"""Hosts of our own: network namespaces that reach each other and nothing else.

    unshare --net python hosts.py COMMAND...

runs COMMAND as the first of them. Importing it there gives `second_host`.
"""

import ctypes
import fcntl
import os
import random
import select
import struct
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Collection
from contextlib import contextmanager
from dataclasses import dataclass

FIRST, SECOND = "10.77.0.1", "10.77.0.2"
QUEUE_SECONDS = 0.3


def ip(words, prefix=()):
    subprocess.run([*prefix, "ip", *words.split()], check=True)


def tunnel(name):
    """A network device whose packets this process reads and writes."""
    set_interface, tunnel_without_header = 0x400454CA, 0x1001
    descriptor = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(
        descriptor, set_interface, struct.pack("16sH22x", name.encode(), tunnel_without_header)
    )
    return descriptor


@dataclass
class Host:
    """`prefix` runs a command on it. A lossy link to it drops the share `loss` of all packets.

    It also drops all that go "to" it or come "from" it, if `cut` has that word. In each direction
    it carries `bits_per_second`, and delays each packet by `delay` seconds.
    """

    prefix: list[str]
    loss: float = 0.0
    dropped: int = 0
    cut: Collection[str] = ()
    bits_per_second: float = float("inf")
    delay: float = 0.0

    @property
    def network_prefix(self):
        """Like `prefix`, but the command's process is this one's child, and so takes its signals."""
        return self.prefix[:4]

    @contextmanager
    def network(self):
        """Has this thread, and the threads that it starts meanwhile, use the host's network."""
        with open("/proc/thread-self/ns/net") as own, open(f"/proc/{self.prefix[2]}/ns/net") as its:
            assert ctypes.CDLL(None).setns(its.fileno(), 0) == 0
            try:
                yield
            finally:
                ctypes.CDLL(None).setns(own.fileno(), 0)

    def relay(self, near, far):
        chance, on_the_way, busy_until = random.Random(0), {near: deque(), far: deque()}, {}
        while True:
            arrivals = [queue[0][0] for queue in on_the_way.values() if queue]
            wait = max(0, min(arrivals) - time.monotonic()) if arrivals else None
            for source in select.select([near, far], [], [], wait)[0]:
                packet, now = os.read(source, 1 << 16), time.monotonic()
                start = max(now, busy_until.get(source, 0))
                is_cut = ("to" if source == near else "from") in self.cut
                if chance.random() < self.loss or is_cut or start - now > QUEUE_SECONDS:
                    self.dropped += 1
                else:
                    busy_until[source] = start + 8 * len(packet) / self.bits_per_second
                    on_the_way[near + far - source].append(
                        (busy_until[source] + self.delay, packet)
                    )
            for target, queue in on_the_way.items():
                while queue and queue[0][0] <= time.monotonic():
                    os.write(target, queue.popleft()[1])


@contextmanager
def second_host(lossy=False):
    """It ends with all its processes."""
    command = [
        "unshare",
        "--net",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
        "sh",
        "-c",
        "echo; exec cat",
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        keeper.stdout.readline()
        with open(f"/proc/{keeper.pid}/task/{keeper.pid}/children") as children:
            inside = children.read().strip()
        host = Host(
            ["nsenter", "--target", inside, "--net", "--pid", "--mount", f"--wd={os.getcwd()}"]
        )
        ends = [tunnel("near"), tunnel("far")] if lossy else ip("link add near type veth peer far")
        ip(f"link set far netns {inside}")
        for device, address, prefix in (("near", FIRST, ()), ("far", SECOND, host.prefix)):
            for words in (
                f"address add {address}/24 dev {device}",
                f"link set {device} up",
                "link set lo up",
            ):
                ip(words, prefix)
        ip(f"address replace {FIRST}/32 dev lo")  # The link's own address ends with the link.
        if lossy:
            threading.Thread(target=host.relay, args=ends, daemon=True).start()
        yield host


if __name__ == "__main__":
    ip("link set lo up")
    os.execvp(sys.argv[1], sys.argv[1:])
