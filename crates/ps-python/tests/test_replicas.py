"""Replicas and failovers between real processes. PARAMSERVE_KILLS sets how often a host is lost.

With `-s`, the tests print how long the workers paused.
"""

import os
import random
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from failover import Process, Workload, etcd, until

import paramserve

KILLS = int(os.environ.get("PARAMSERVE_KILLS", "3"))


@pytest.fixture
def pair(tmp_path):
    servers = [Process(tmp_path / name) for name in "ab"]
    yield servers
    for server in servers:
        server.lose()


@pytest.fixture
def needs_etcd():
    if not shutil.which("etcd"):
        assert "PARAMSERVE_REQUIRE_ETCD" not in os.environ
        pytest.skip("etcd is not installed")


def command(*words):
    return subprocess.run(
        [sys.executable, "-m", "paramserve", *words], capture_output=True, text=True, check=False
    )


def report(what, pauses):
    print(f"{len(pauses)} {what}: median {np.median(pauses):.2f} s, longest {max(pauses):.2f} s")


def test_a_reader_in_python_serves_at_least_the_version_that_was_pushed():
    with (
        paramserve.Server("127.0.0.1:0") as primary,
        primary.connect() as client,
        paramserve.Server(follow=primary.address, shards=3) as replica,
    ):
        reader = replica.connect(role="read")
        version = client.create_rows("items", 2, paramserve.SGD(lr=1))
        for count in range(1, 50):
            version = client.push_rows("items", [count], [[-1, -count]], version)
            assert reader.pull_rows("items", [count], at_least=version)[0].tolist() == [[1, count]]
        with pytest.raises(paramserve.InvalidArgument, match=primary.address):
            replica.connect()
        hasty = replica.connect(role="read", timeout=0.05)
        for table, lack in (("items", "and not 99"), ("other", "has no table")):
            with pytest.raises(paramserve.TimedOut, match=lack):
                hasty.pull_rows(table, [1], at_least=99)
        assert reader.stats()["replication"]["role"] == "reader"
    for options in ({"standby": True}, {"group": "a"}, {"tls_ca": "ca.pem"}):
        pytest.raises(paramserve.InvalidArgument, paramserve.Server, **options)


def test_the_commands_show_the_roles_and_refuse_what_would_lose_changes(pair):
    primary, standby = pair[0].start(), pair[1].start("--follow", pair[0].address)
    standby.connect().close()
    assert f"read replica of {primary.address}" in command("status", standby.address).stdout
    refused = command("promote", standby.address)
    assert refused.returncode == 1 and "would be lost" in refused.stderr
    standby.lose()
    standby.start("--follow", primary.address, "--standby")
    until(lambda: standby.replication()["is_in_step"])
    assert (
        f"  standby {standby.address}"
        in command("status", f"{standby.address}|{primary.address}").stdout
    )
    assert "is the primary, in term 2" in command("promote", standby.address).stdout
    until(lambda: f"replaced by {standby.address}" in command("status", primary.address).stdout)
    assert command("serve", "--follow", "nowhere", "--listen", "127.0.0.1:0").returncode == 1
    assert command("serve", "--etcd", "127.0.0.1:1", "--group", "a").returncode == 2


def test_each_acknowledged_push_outlives_its_primary_and_its_folder_once(pair):
    (primary, standby), pauses, dice = pair, [], random.Random(0)
    primary.start()
    with Workload(f"{primary.address}|{standby.address}") as work:
        for _ in range(KILLS):
            standby.start("--follow", primary.address, "--standby")
            until(lambda: standby.replication()["is_in_step"])  # noqa: B023
            time.sleep(dice.uniform(0, 0.2))
            primary.lose()
            time.sleep(dice.uniform(0, 0.5))
            with standby.connect() as operator:
                start = time.monotonic()
                operator.promote()
            pauses.append(work.resumed_after(start))
            primary, standby = standby, primary
    report("promotions", pauses)


@pytest.mark.usefixtures("needs_etcd")
def test_so_it_does_through_etcd(pair, tmp_path):
    (primary, standby), pauses, dice = pair, [], random.Random(0)
    with etcd(tmp_path / "etcd") as (_, flags):
        primary.start(*flags)
        until(lambda: primary.replication()["role"] == "primary")
        with Workload(f"{primary.address}|{standby.address}") as work:
            for _ in range(KILLS):
                standby.start(*flags)
                until(lambda: standby.replication()["is_in_step"])  # noqa: B023
                time.sleep(dice.uniform(0, 0.5))
                start = time.monotonic()
                primary.lose()
                pauses.append(work.resumed_after(start + 0.1) + 0.1)
                primary, standby = standby, primary
    report("failovers", pauses)


@pytest.mark.usefixtures("needs_etcd")
def test_without_etcd_the_pair_goes_on_and_no_role_changes(pair, tmp_path):
    primary, standby = pair
    with etcd(tmp_path / "etcd") as (arbiter, flags):
        primary.start(*flags)
        until(lambda: primary.replication()["role"] == "primary")
        standby.start(*flags)
        until(lambda: standby.replication()["is_in_step"])
        with Workload(f"{primary.address}|{standby.address}") as work:
            arbiter.send_signal(signal.SIGSTOP)
            work.resumed_after(time.monotonic() + 3)
            primary.process.send_signal(signal.SIGSTOP)
            time.sleep(4)
            assert standby.replication()["role"] == "standby"
            arbiter.send_signal(signal.SIGCONT)
            work.resumed_after(time.monotonic())

            # The old primary comes back as the standby, which the new one drops when it freezes.
            primary.process.send_signal(signal.SIGCONT)
            until(lambda: primary.replication()["is_in_step"])
            primary.process.send_signal(signal.SIGSTOP)
            work.resumed_after(time.monotonic() + 0.1)
            primary.process.send_signal(signal.SIGCONT)
            until(
                lambda: [one["is_awaited"] for one in standby.replication()["replicas"]] == [True]
            )
            time.sleep(0.5)
            standby.process.terminate()
            work.resumed_after(time.monotonic() + 0.1)
            assert primary.replication()["term"] == 3


@pytest.mark.usefixtures("needs_etcd")
def test_a_copy_of_the_folder_of_a_living_primary_does_not_lead_too(pair, tmp_path):
    primary, twin = pair
    with etcd(tmp_path / "etcd") as (_, flags):
        primary.start(*flags)
        until(lambda: primary.replication()["role"] == "primary")
        shutil.copytree(primary.folder, twin.folder)
        twin.start(*flags)
        until(lambda: "replica.json" in (twin.replication()["problem"] or ""))
        assert twin.replication()["role"] == "standby"


@pytest.mark.parametrize("arbiter", ["operator", "etcd"])
def test_a_primary_that_returns_after_a_promotion_answers_nothing(offline_python, request, arbiter):
    if arbiter == "etcd":
        request.getfixturevalue("needs_etcd")
    script = f"""
        import contextlib, pathlib, signal, threading, time, paramserve
        from failover import Process, Workload, etcd, until
        from hosts import FIRST, SECOND, second_host

        def ask_the_old_one(work, client, answers):
            while work.is_running:
                start = time.monotonic()
                with contextlib.suppress(paramserve.Error):
                    client.push("other", [1.0], 0)
                    answers.append(start)
                # Once it is a standby again, it may serve reads that lag.
                with contextlib.suppress(paramserve.Error):
                    start, (weights, _) = time.monotonic(), client.pull("w")
                    if client.stats()["replication"]["role"] != "standby":
                        work.pulls.append((start, time.monotonic(), weights))
                        answers.append(start)
                time.sleep(0.01)

        with second_host(lossy=True) as host:
            for port, fault in enumerate(["freeze", "both", "to", "from"], 50051):
                with contextlib.ExitStack() as stack:
                    old = Process(pathlib.Path(f"old-{{fault}}"), f"{{SECOND}}:{{port}}", host.network_prefix)
                    new = Process(pathlib.Path(f"new-{{fault}}"), f"{{FIRST}}:{{port}}")
                    flags = [], ["--follow", old.address, "--standby"]
                    if {arbiter == "etcd"}:
                        flags = [stack.enter_context(etcd(f"etcd-{{fault}}", f"{{FIRST}}:{{port - 30000}}"))[1]] * 2
                    stack.callback(old.start("--insecure", *flags[0]).lose)
                    until(lambda: not flags[0] or old.replication()["role"] == "primary")
                    old.connect().create_dense("other", [0.0], paramserve.SGD())
                    stack.callback(new.start("--insecure", *flags[1]).lose)
                    until(lambda: new.replication()["is_in_step"])

                    # This client is on the old primary's side of the cut.
                    with host.network():
                        neighbour, answers = old.connect(timeout=0.3), []
                    with Workload(f"{{old.address}}|{{new.address}}") as work:
                        asking = threading.Thread(target=ask_the_old_one, args=[work, neighbour, answers])
                        asking.start()
                        until(lambda: len(answers) > 5)
                        if fault == "freeze":
                            old.process.send_signal(signal.SIGSTOP)
                        else:
                            host.cut = {{"to", "from"}} if fault == "both" else {{fault}}
                        if not {arbiter == "etcd"}:
                            new.connect().promote()
                        until(lambda: new.replication()["role"] == "primary")
                        promoted = time.monotonic()
                        work.resumed_after(promoted)
                        time.sleep(1)
                        old.process.send_signal(signal.SIGCONT)
                        host.cut = set()
                        until(lambda: old.replication()["role"] != "primary")
                        work.resumed_after(time.monotonic() + 0.5)
                    asking.join()
                    assert max(answers) < promoted, fault
                    print(fault, len(work.pulls))
    """
    assert len(offline_python(script=script).stdout.splitlines()) == 4


def test_under_ray_a_sync_job_keeps_its_bits_when_a_whole_node_is_removed(offline_python):
    script = """
        import contextlib, os, subprocess, sys, time, numpy as np, ray, paramserve.ray, pytest
        from concurrent.futures import ThreadPoolExecutor
        from hosts import FIRST, SECOND, second_host

        start = [os.path.join(os.path.dirname(sys.executable), "ray"), "start", "--num-cpus", "1", "--object-store-memory", "100000000"]

        def work(servers, index, disturb):
            with servers.connect(f"worker-{index}", timeout=200) as client:
                client.create_dense("w", np.ones(100_000, "f4"), paramserve.Adam(lr=0.01))
                weights, version = client.pull("w")
                for step in range(40):
                    if (index, step) == (0, 20):
                        disturb()
                    noise = np.random.default_rng([index, step]).standard_normal(100_000, "f4")
                    weights, version = client.push_pull("w", weights + noise, version=version)
                return weights.tobytes()

        def run(folder, nodes, disturb):
            options = {"consistency": "sync", "workers": 2, "shards": 1}
            with paramserve.ray.start(2, dir=folder, standby=True, nodes=nodes, **options) as servers, ThreadPoolExecutor() as pool:
                hosts = [[one.split(":")[0] for one in pair.split("|")] for pair in servers.addresses()]
                assert hosts == [[SECOND, FIRST], [FIRST, SECOND]], hosts
                return list(pool.map(lambda index: work(servers, index, disturb), range(2)))

        with contextlib.ExitStack() as stack:
            host = stack.enter_context(second_host())
            subprocess.run([*start, "--head", "--node-ip-address", FIRST, "--include-dashboard", "false"], check=True, stdout=sys.stderr)
            subprocess.run([*host.prefix, *start, "--address", f"{FIRST}:6379", "--node-ip-address", SECOND], check=True, stdout=sys.stderr)
            ray.init(f"{FIRST}:6379", _node_ip_address=FIRST, log_to_driver=False)
            nodes = [node["NodeID"] for node in sorted(ray.nodes(), key=lambda node: node["NodeManagerAddress"] == FIRST)]
            pytest.raises(ValueError, paramserve.ray.start, standby=True, nodes=nodes[:1])
            calm = run("calm", nodes, lambda: None)
            pytest.raises(ValueError, paramserve.ray.start, 2, dir="calm")
            with paramserve.ray.start(2, dir="calm", standby=True) as servers:
                assert servers.connect(role="read").pull("w")[0].tobytes() == calm[0]
            assert run("disturbed", nodes, stack.close) == calm
            ray.shutdown()
    """
    offline_python(script=script)
