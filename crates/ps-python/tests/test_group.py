"""Groups of server processes, of which some are killed. PARAMSERVE_KILLS sets how often."""

import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import paramserve

TENSORS, KEYS = {"split": 200_000, "small": 3, "other": 3}, np.arange(50)
TOKEN, READ_TOKEN = "the-token-of-the-writers", "the-token-of-the-readers"


class Group:
    def __init__(self, root, count, *flags):
        self.root, self.flags = root, flags
        self.processes, self.addresses = [None] * count, ["127.0.0.1:0"] * count
        for index in range(count):
            self.start(index)

    def start(self, index):
        where = "--listen", self.addresses[index], "--dir", self.root / f"server-{index}"
        process = self.processes[index] = subprocess.Popen(
            [sys.executable, "-m", "paramserve", "serve", *where, *self.flags],
            env={**os.environ, "PARAMSERVE_TOKEN": TOKEN, "PARAMSERVE_READ_TOKEN": READ_TOKEN},
            stdout=subprocess.PIPE,
            text=True,
        )
        self.addresses[index] = process.stdout.readline().split()[-1]

    def kill(self, index):
        self.processes[index].kill()
        self.processes[index].communicate()

    def connect(self, **options):
        return paramserve.connect(self.addresses, **{"token": TOKEN, **options})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for index in range(len(self.processes)):
            self.kill(index)


def create(client, optimizer):
    for name, size in TENSORS.items():
        client.create_dense(name, np.zeros(size, np.float32), optimizer)
    client.create_rows("rows", 2, optimizer)


def pull(client):
    reads = [*map(paramserve.Read, TENSORS), paramserve.Read("rows", KEYS)]
    weights = client.start_pull(reads).wait().weights
    return {read.table: one[0] for read, one in zip(reads, weights, strict=True)}, weights[0][1]


def push(client, version, values):
    updates = [paramserve.Update(name, values(size), version) for name, size in TENSORS.items()]
    rows = paramserve.Update("rows", values((len(KEYS), 2)), version, keys=KEYS)
    client.start_push([*updates, rows]).wait()


def test_a_reader_sees_whole_pushes_while_clients_and_servers_are_killed(tmp_path):
    dice, acknowledged, is_done = random.Random(0), 0, False

    def read(reader):
        versions = set()
        while not is_done:
            tables, version = pull(reader)
            assert all((values == version).all() for values in tables.values())
            versions.add(int(version))
        return versions

    with Group(tmp_path, 3) as group, group.connect() as client, ThreadPoolExecutor() as pool:
        create(client, paramserve.SGD(lr=1))
        reading = pool.submit(read, group.connect(token=READ_TOKEN, role="read"))
        try:
            for _ in range(int(os.environ.get("PARAMSERVE_KILLS", "8")) // 2):
                command = [sys.executable, __file__, *group.addresses]
                with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as worker:
                    try:
                        assert worker.stdout.readline()
                        time.sleep(dice.uniform(0, 0.05))
                        group.kill(victim := dice.randrange(3))
                        group.start(victim)
                        time.sleep(dice.uniform(0, 0.2))
                    finally:
                        worker.kill()
                    acknowledged += 1 + len(worker.stdout.readlines())
                assert pull(client)[1] >= acknowledged
        finally:
            is_done = True
        assert len(reading.result()) > 1


def test_three_sync_servers_give_the_bits_of_one_although_each_is_killed_within_a_step(tmp_path):
    def train(root, count):
        root.mkdir()
        with (
            Group(root, count, "--consistency", "sync", "--workers", "2") as group,
            ThreadPoolExecutor() as pool,
        ):
            clients = [group.connect(worker=name) for name in "ab"]
            create(clients[0], paramserve.Adam())
            for step in range(4):
                version, noise = (
                    pull(clients[0])[1],
                    [np.random.default_rng([step, one]) for one in range(2)],
                )
                values = [
                    lambda size, dice=dice: dice.standard_normal(size, np.float32) for dice in noise
                ]
                held = pool.submit(push, clients[0], version, values[0])
                if count > 1:
                    time.sleep(0.1)
                    group.kill(step % count)
                    group.start(step % count)
                push(clients[1], pull(clients[1])[1], values[1])
                held.result()
            return {name: values.tobytes() for name, values in pull(clients[0])[0].items()}

    assert train(tmp_path / "three", 3) == train(tmp_path / "one", 1)


def test_a_server_that_is_down_is_named_and_one_that_lost_changes_is_rewound(tmp_path, python):
    ones = lambda size: np.full(size, -1, np.float32)
    with Group(tmp_path, 2, "--no-journal") as group:
        with group.connect(timeout=1) as client:
            create(client, paramserve.SGD(lr=1))
            push(client, 0, ones)
            client.checkpoint()
            push(client, 0, ones)
            pull(client)
            group.kill(1)
            with pytest.raises(paramserve.ConnectionFailed, match=group.addresses[1]):
                push(client, 0, ones)
        group.start(1)
        with pytest.raises(paramserve.Error, match=r"server 2 .*paramserve rewind"):
            group.connect()
    assert "step 1" in python("-m", "paramserve", "rewind", "server-0", "server-1").stdout
    with Group(tmp_path, 2) as group, group.connect() as client:
        assert all((values == 1).all() for values in pull(client)[0].values())


if __name__ == "__main__":
    with paramserve.connect(sys.argv[1:], token=TOKEN) as pusher:
        while True:
            push(pusher, 0, lambda size: np.full(size, -1, np.float32))
            print(flush=True)
