"""Server processes that fail over, the workers that use them, and a check of what those were told."""

import contextlib
import shutil
import socket
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import paramserve

LEASE = 2


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(paramserve.ConnectionFailed):
            if found := condition():
                return found
        time.sleep(0.01)
    raise TimeoutError


@dataclass
class Process:
    """A server with a folder, on the host that `prefix` runs commands on."""

    folder: Path
    address: str = field(default_factory=free_address)
    prefix: tuple = ()

    def start(self, *flags):
        serve = [sys.executable, "-m", "paramserve", "serve", "--shards", "1"]
        command = [*self.prefix, *serve, "--listen", self.address, "--dir", self.folder, *flags]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE)
        assert self.process.stdout.readline()
        return self

    def lose(self):
        """Kills the server, and deletes its folder."""
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def connect(self, **options):
        return paramserve.connect(self.address, role="guest", **options)

    def replication(self):
        with self.connect() as client:
            return client.stats()["replication"]


@contextlib.contextmanager
def etcd(folder, address=None):
    """Yields the process of a one-member cluster, and the flags that have a server use it."""
    url, peers = f"http://{address or free_address()}", f"http://{free_address()}"
    command = ["etcd", "--data-dir", folder, "--initial-cluster", f"default={peers}"]
    command += ["--listen-client-urls", url, "--advertise-client-urls", url]
    command += ["--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield process, ["--etcd", url, "--group", "test", "--etcd-lease", str(LEASE)]
        finally:
            process.kill()


class Workload:
    """Workers that each raise their own weight, and pull after each push. All calls are recorded."""

    def __init__(self, address, workers=2):
        self.clients = [paramserve.connect(address, timeout=120) for _ in range(workers)]
        self.clients[0].create_dense("w", np.zeros(workers, "f8"), paramserve.SGD(lr=1))
        #: When each worker's pushes began and ended, and each pull's start, end and weights.
        self.pushes, self.pulls = [[] for _ in range(workers)], []
        self.is_running, self.errors = True, []
        self.threads = [threading.Thread(target=self._work, args=[one]) for one in range(workers)]

    def _work(self, index):
        client, gradient = self.clients[index], -np.eye(len(self.clients))[index]
        try:
            while self.is_running:
                start = time.monotonic()
                client.push("w", gradient, 0)
                self.pushes[index].append((start, time.monotonic()))
                self.pull(client)
                time.sleep(0.002)
        except paramserve.Error as error:
            self.errors.append(error)

    def pull(self, client):
        start = time.monotonic()
        weights, version = client.pull("w")
        assert weights.sum() == version
        self.pulls.append((start, time.monotonic(), weights))

    def resumed_after(self, moment):
        """Waits until each worker has had a push acknowledged that it began after `moment`."""

        def first(pushes):
            return next((end for start, end in pushes[-5000:] if start > moment), None)

        until(lambda: self.errors or all(map(first, self.pushes)))
        assert not self.errors, self.errors
        return max(map(first, self.pushes)) - moment

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, kind, *_):
        """Checks that each pull shows each push once that ended before it, and none that began later."""
        self.is_running = False
        for thread in self.threads:
            thread.join()
        if kind is not None:
            return
        assert not self.errors, self.errors
        self.pull(self.clients[0])
        starts, ends, weights = map(np.array, zip(*self.pulls, strict=True))
        for pushes, counts in zip(self.pushes, weights.T, strict=True):
            begun, acknowledged = np.array(pushes).T
            assert (counts >= np.searchsorted(acknowledged, starts)).all()
            assert (counts <= np.searchsorted(begun, ends)).all()
        for client in self.clients:
            client.close()
