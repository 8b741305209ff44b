"""Pushes and pulls with nothing but the `.proto` and grpcio, to show and to check the wire.

Usage: python grpc_client.py PARAMSERVE
It starts that program as a server on loopback, and stops it again.
"""

import importlib
import queue
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from grpc_tools import protoc
from numpy.typing import NDArray

PROTO = Path(__file__).parent.parent / "crates/ps-net/proto"
CHUNK_BYTES = 1 << 18


def generate() -> tuple[Any, Any]:
    """The modules of the messages and of the service."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = [f"--python_out={folder}", f"--grpc_python_out={folder}"]
        protoc.main(["protoc", f"-I{PROTO}", *outputs, "paramserve.proto"])
        sys.path.append(folder)
        messages = importlib.import_module("paramserve_pb2")
        return messages, importlib.import_module("paramserve_pb2_grpc")


class Guest:
    """Makes one call at a time, each with at most one f32 array in either direction."""

    def __init__(self, wire: Any, stub: Any) -> None:
        self.wire = wire
        self.outbox: queue.Queue[Any] = queue.Queue()
        self.frames: Iterator[Any] = stub.Exchange(iter(self.outbox.get, None), timeout=60)
        self.epoch = next(self.frames).hello.epoch

    def call(self, values: NDArray[np.float32] | None, **request: Any) -> tuple[Any, Any]:
        arrays = [] if values is None else [{"dtype": "F32", "shape": values.shape}]
        self.outbox.put(self.wire.ClientFrame(call={"worker": "py", "arrays": arrays, **request}))
        data = b"" if values is None else values.tobytes()
        for start in range(0, len(data), CHUNK_BYTES):
            self.outbox.put(self.wire.ClientFrame(data=data[start : start + CHUNK_BYTES]))

        first = next(self.frames)
        size = sum(4 * int(np.prod(array.shape)) for array in first.answer.arrays)
        received = bytearray(first.data)
        while len(received) < size:
            received += next(self.frames).data
        return first.answer, np.frombuffer(received, np.float32)


def check(guest: Guest) -> None:
    start = np.arange(2_000_000, dtype=np.float32)
    sgd = '{"sgd": {"learning_rate": 0.5}}'
    created, _ = guest.call(start, create_table={"name": "w", "optimizer_json": sgd, "initial": 0})

    update = {"table": "w", "gradients": {"values": 0}, "version": created.version}
    pushed, _ = guest.call(np.full_like(start, 2), push={"updates": [update]})
    pulled, weights = guest.call(None, pull={"reads": [{"table": "w"}]})
    assert pushed.pushed.versions[0].count == pulled.pulled.weights[0].version.count == 1
    assert np.array_equal(weights, start - 1)

    refused, _ = guest.call(start[:5], push={"updates": [update]})
    assert refused.failure.kind == "wrong_length", refused
    print("pushed and pulled", weights.size, "values; then:", refused.failure.message)


if __name__ == "__main__":
    wire, service = generate()
    command = [sys.argv[1], "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            address = server.stdout.readline().split()[-1]
            with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
                check(Guest(wire, service.ParameterServerStub(channel)))
        finally:
            server.terminate()
