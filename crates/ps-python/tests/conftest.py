import functools
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

import paramserve


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch):
    for variable in (
        "PARAMSERVE_TOKEN",
        "PARAMSERVE_READ_TOKEN",
        "PARAMSERVE_SERVER",
        "PARAMSERVE_SHARED_MEMORY",
        "RAY_ADDRESS",
    ):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def server():
    with paramserve.Server() as server:
        yield server


@pytest.fixture
def client(server):
    return server.connect()


@pytest.fixture(params=["in process", "over TCP", "shared memory", "over two servers"])
def any_client(request, monkeypatch):
    if request.param == "over TCP":
        monkeypatch.setenv("PARAMSERVE_SHARED_MEMORY", "0")
    with paramserve.Server("127.0.0.1:0") as a, paramserve.Server("127.0.0.1:0") as b:
        addresses = dict.fromkeys(["over TCP", "shared memory"], a.address)
        addresses["over two servers"] = [a.address, b.address]
        with (
            paramserve.connect(addresses[request.param])
            if request.param in addresses
            else a.connect() as client
        ):
            is_shared = request.param in ("shared memory", "over two servers")
            assert client.uses_shared_memory == (is_shared and sys.platform == "linux")
            yield client


@pytest.fixture
def python(tmp_path):
    """Runs Python in an empty folder, on a script's text or on arguments. It must succeed."""

    def run(*arguments, script=None, timeout=600, prefix=()):
        if script is not None:
            (tmp_path / "script.py").write_text(textwrap.dedent(script))
            arguments = (*arguments, "script.py")
        done = subprocess.run(
            [*prefix, sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=timeout,
            check=False,
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
        return done

    return run


@pytest.fixture
def offline_python(python, monkeypatch):
    """The same in namespaces with no route out, all of whose processes end with it."""
    isolate = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if (
        not (shutil.which("unshare") and shutil.which("ip"))
        or subprocess.run([*isolate, "true"], check=False).returncode
    ):
        assert "PARAMSERVE_REQUIRE_NAMESPACES" not in os.environ
        pytest.skip("network namespaces need Linux, root and iproute2")
    tests = Path(__file__).parent
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [tests, tests.parent / "examples"])))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    # Ray would look for a token in the home folder, and leave one there.
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    # Ray notes its latest cluster there, and the paths of its sockets must be short.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        monkeypatch.setenv("RAY_TMPDIR", folder)
        yield functools.partial(python, prefix=[*isolate, sys.executable, tests / "hosts.py"])
