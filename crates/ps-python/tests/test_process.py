"""The package in its interpreter: signals, forks, exit, the command, its stubs and its docs."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
GUIDES = [
    ROOT / "docs/src" / name
    for name in ("tutorial.md", "pytorch.md", "federation.md", "deployment.md", "serving.md")
]
PAGES = [
    page
    for page in (
        ROOT / "README.md",
        ROOT / "crates/ps-python/README.md",
        *sorted(ROOT.glob("docs/src/*.md")),
    )
    if page not in GUIDES and "```python\n" in page.read_text(encoding="utf-8")
]


def code_blocks(language, text):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def test_ctrl_c_interrupts_a_wait_that_can_be_taken_up_again(python):
    script = """
        import signal, paramserve
        server = paramserve.Server(consistency="sync", workers=2)
        a, b = server.connect(timeout=3600), server.connect()
        a.create_dense("w", [0.0], paramserve.SGD())
        ticket = a.start_push([paramserve.Update("w", [1.0], 0)])
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for wait in (ticket.wait, lambda: paramserve.connect("127.0.0.1:0", wait=3600)):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.2)
                wait()
            except KeyboardInterrupt:
                print("interrupted")
        b.close()
        print(ticket.wait().versions)
    """
    assert python(script=script).stdout.split() == ["interrupted", "interrupted", "[Version(1)]"]


def test_a_forked_child_gets_a_clear_error_and_its_exit_does_no_harm(python):
    script = """
        import os, sys, paramserve
        server = paramserve.Server("127.0.0.1:0", dir="state")
        clients = [server.connect(), paramserve.connect(server.address)]
        clients[0].create_dense("w", [0.0], paramserve.SGD())
        if os.fork() == 0:
            for client in clients:
                try:
                    client.pull("w")
                except paramserve.Error as error:
                    print(error)
            sys.exit()
        assert os.wait()[1] == 0
        assert [client.push("w", [1.0], 0) for client in clients] == [1, 2]
    """
    assert python(script=script).stdout.count("the process that forked this one") == 2


def test_the_interpreter_exits_cleanly_with_calls_waiting_and_saves(python):
    script = """
        import threading, paramserve
        server = paramserve.Server("127.0.0.1:0", consistency="sync", workers=3, dir="state")
        clients = [server.connect(timeout=3600), paramserve.connect(server.address, timeout=3600)]
        clients[0].create_dense("w", [0.0], paramserve.SGD())
        def wait(ticket):
            try:
                ticket.wait()
            except paramserve.Error:
                pass
        for client in clients:
            ticket = client.start_push([paramserve.Update("w", [1.0], 0)])
            threading.Thread(target=wait, args=[ticket], daemon=True).start()
    """
    assert python(script=script).stderr == ""
    assert (
        len(
            json.loads(python("-m", "paramserve", "inspect", "state", "--json").stdout)[
                "checkpoints"
            ]
        )
        == 1
    )


def test_it_imports_neither_torch_nor_ray(python):
    python("-c", "import sys; sys.modules.update(torch=None, ray=None); import paramserve")


def test_the_command_is_installed(tmp_path):
    command = [
        Path(sys.executable).with_name("paramserve"),
        "train",
        "--epochs",
        "2",
        "--dim",
        "32",
        "--json",
    ]
    trained = json.loads(
        subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    )
    assert trained["test"]["mrr"] > 5 * trained["untrained"]["mrr"]
    assert (
        subprocess.run([command[0], "--nonsense"], capture_output=True, check=False).returncode == 2
    )


def test_the_stubs_match_the_native_module(python):
    python("-m", "mypy.stubtest", "paramserve._native")


def test_the_packages_own_sample_runs(python):
    python(
        "-c",
        "import doctest, paramserve; r = doctest.testmod(paramserve); assert r.attempted and not r.failed",
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_samples_of_a_page_run_one_after_another(page, python, request):
    script = "\n".join(code_blocks("python", page.read_text(encoding="utf-8")))
    (request.getfixturevalue("offline_python") if "import ray" in script else python)(script=script)


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.name)
def test_a_guide_runs_as_one_shell_session(guide, tmp_path):
    """Each Python block is saved under the file name in its first line, for the session to run."""
    text = guide.read_text(encoding="utf-8")
    # Another program may be listening on the ports that the guides name.
    with contextlib.ExitStack() as stack:
        for port in (50051, 50052, 50053, 8080):
            probe = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            text = re.sub(rf"(?<=127.0.0.1):{port}", f":{probe.getsockname()[1]}", text)
    session = "\n".join(code_blocks("sh", text))
    assert session
    for program in code_blocks("python", text):
        name = program.splitlines()[0].removeprefix("# ")
        assert f"python {name}" in session
        (tmp_path / name).write_text(program, encoding="utf-8")

    environment = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        # These keep curl and torchrun on loopback.
        "no_proxy": "127.0.0.1",
        "PET_LOCAL_ADDR": "127.0.0.1",
    }
    log = tmp_path / "session.log"
    with log.open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-euo", "pipefail", "-c", session],
            cwd=tmp_path,
            env=environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        assert shell.wait(timeout=300) == 0, log.read_text(encoding="utf-8")[-6000:]
    finally:
        # A session that fails leaves its server running.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
