"""Servers and workers on hosts of their own, in network namespaces."""

import json
import re
import textwrap
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_each_push_applies_once_through_packet_loss_and_a_partition(offline_python):
    script = """
        import subprocess, sys, threading, time, numpy as np, paramserve
        from concurrent.futures import ThreadPoolExecutor
        from hosts import SECOND, second_host

        with second_host(lossy=True) as host, ThreadPoolExecutor() as pool:
            serve = ["-m", "paramserve", "serve", "--listen", f"{SECOND}:50051", "--insecure", "--lease", "600"]
            subprocess.Popen([*host.prefix, sys.executable, *serve], stdout=subprocess.DEVNULL)
            connect = lambda **options: paramserve.connect(f"{SECOND}:50051", wait=60, **options)
            patient, hasty = [connect(timeout=300) for _ in range(3)], connect(timeout=2, role="read")
            patient[0].create_dense("w", np.zeros(2000, "f4"), paramserve.SGD(lr=1))
            hasty.pull("w")
            host.loss, some_done = 0.05, threading.Semaphore(0)

            def work(client):
                for _ in range(40):
                    client.push("w", np.full(2000, -1, "f4"), 0)
                    some_done.release()

            workers = [pool.submit(work, client) for client in patient]
            for _ in range(30):
                some_done.acquire()
            host.loss, start = 1.0, time.monotonic()
            try:
                hasty.pull("w")
            except paramserve.ConnectionFailed:
                print("ended after", time.monotonic() - start)
            while any(client._link.states()[0][0] for client in patient):
                time.sleep(0.1)
            host.loss = 0.05
            [worker.result() for worker in workers]
            weights, version = patient[0].pull("w")
            assert version == 120 and (weights == 120).all() and host.dropped > 50
    """
    assert "ended after" in offline_python(script=script).stdout


def test_the_recommender_keeps_its_loss_on_two_ray_nodes_although_a_worker_and_a_server_are_killed(
    offline_python,
):
    script = """
        import json, os, signal, subprocess, sys, time, ray, paramserve.ray
        from hosts import FIRST, SECOND, second_host
        import ray_recommender as example

        start = [os.path.join(os.path.dirname(sys.executable), "ray"), "start", "--num-cpus", "1", "--object-store-memory", "100000000"]
        die = lambda *_: os.kill(os.getpid(), signal.SIGKILL)

        def run(folder, disturb):
            with paramserve.ray.start(2, dir=folder) as servers, servers.connect(role="read") as reader:
                assert [address.split(":")[0] for address in servers.addresses()] == [FIRST, SECOND]
                tasks = [example.train.remote(servers, task) for task in range(20)]
                disturb(servers, reader)
                ray.get(tasks)
                return example.held_out_loss(servers), reader.stats()["version"], reader.server_restarts

        def kill_both(servers, reader):
            def members_after(step):
                while True:
                    stats = reader.stats()
                    members = [one for one in stats["workers"] if one["presence"] == "member" and 5 < one["pushes"] < 30]
                    if stats["version"] > step and members:
                        return [int(member["worker"].split("-")[-2]) for member in members]
                    time.sleep(0.005)
            ours = lambda pid: os.path.exists(f"/proc/{pid}") and b"ray::train" in open(f"/proc/{pid}/cmdline", "rb").read()
            while not (victims := list(filter(ours, members_after(100)))):
                pass
            os.kill(victims[0], signal.SIGKILL)
            members_after(300)
            ray.kill(servers.actors[1], no_restart=False)

        with second_host() as host:
            subprocess.run([*start, "--head", "--node-ip-address", FIRST, "--include-dashboard", "false"], check=True, stdout=sys.stderr)
            subprocess.run([*host.prefix, *start, "--address", f"{FIRST}:6379", "--node-ip-address", SECOND], check=True, stdout=sys.stderr)
            ray.init(f"{FIRST}:6379", _node_ip_address=FIRST, log_to_driver=False)
            print(json.dumps([run("calm", lambda *_: None), run("disturbed", kill_both)]))
            ray.shutdown()
    """
    output = offline_python(script=script).stdout
    (calm, steps, _), (disturbed, more_steps, restarts) = json.loads(output.splitlines()[-1])
    print(output)
    assert calm < 0.56 and disturbed == pytest.approx(calm, rel=0.01)  # Chance is 0.69.
    assert (steps, restarts) == (1000, 1) and more_steps > steps


def test_ray_train_workers_connect_through_the_handle_and_strangers_do_not(offline_python):
    script = """
        import os, ray, ray.train.torch, torch, paramserve.ray, paramserve.torch, pytest

        def loop(config):
            with config["servers"].connect() as client:
                model = torch.nn.Linear(1, 1, bias=False)
                torch.nn.init.zeros_(model.weight)
                optimizer = paramserve.torch.Optimizer(model, client, paramserve.SGD(lr=1))
                model(torch.tensor([1.0 + ray.train.get_context().get_world_rank()])).backward()
                optimizer.step()

        ray.init(num_cpus=3, include_dashboard=False, _node_ip_address="127.0.0.1")
        with paramserve.ray.start(2, consistency="sync", workers=2) as servers:
            pytest.raises(ConnectionError, paramserve.connect, servers.addresses())
            settings = {"scaling_config": ray.train.ScalingConfig(num_workers=2), "run_config": ray.train.RunConfig(storage_path=os.getcwd())}
            ray.train.torch.TorchTrainer(loop, train_loop_config={"servers": servers}, **settings).fit()
            assert servers.connect(role="read").pull("weight")[0] == -1.5
            assert "token" not in repr(servers)
    """
    offline_python(script=script)


def test_the_ray_example_runs_on_its_own(offline_python):
    assert (
        float(
            re.search(
                r"held-out loss (\S+)", offline_python(EXAMPLES / "ray_recommender.py").stdout
            )[1]
        )
        < 0.56
    )


@pytest.mark.parametrize("token", [None, "a-token-of-the-jobs-own"])
def test_torchrun_on_two_hosts_needs_no_certificate_and_goes_on_after_a_rank_is_killed(
    offline_python, tmp_path, monkeypatch, token
):
    (tmp_path / "train.py").write_text(
        textwrap.dedent("""
        import os, signal, time, torch, paramserve, paramserve.torch as ours

        client, model = ours.connect(dir="state", timeout=120), torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.zeros_(model.weight)
        optimizer = ours.Optimizer(model, client, paramserve.SGD(lr=1))
        while client.step < 20:
            if (os.environ["RANK"], client.step) == ("0", 10) and not os.path.exists("waited"):
                open("waited", "w").close()
                time.sleep(600)  # Alone, it would finish before its launcher restarts it.
            if (os.environ["RANK"], client.step) == ("1", 10) and not os.path.exists("killed"):
                open("killed", "w").close()
                os.kill(os.getpid(), signal.SIGKILL)
            optimizer.zero_grad()
            model.weight.sum().backward()
            optimizer.step()
        open(f"rank-{os.environ['RANK']}", "w").write(str(model.weight.item()))
    """)
    )
    if token:
        monkeypatch.setenv("PARAMSERVE_TOKEN", token)
    script = """
        import subprocess, sys
        from hosts import FIRST, SECOND, second_host

        with second_host() as host:
            run = [sys.executable, "-m", "torch.distributed.run", "--nnodes", "2", "--max-restarts", "2", "--rdzv-backend", "c10d", "--rdzv-endpoint", f"{FIRST}:29500"]
            agents = [
                subprocess.Popen([*prefix, *run, "--local-addr", address, "--rdzv-conf", f"is_host={int(not prefix)}", "train.py"])
                for prefix, address in [([], FIRST), (host.prefix, SECOND)]
            ]
            assert [agent.wait() for agent in agents] == [0, 0]
    """
    offline_python(script=script, timeout=400)
    assert {(tmp_path / f"rank-{rank}").read_text() for rank in (0, 1)} == {"-20.0"}
    assert (tmp_path / "killed").exists()


def test_shared_memory_needs_no_dev_shm_stays_on_its_host_and_leaves_nothing(offline_python):
    script = """
        import os, pathlib, subprocess, sys, time, numpy as np, paramserve
        from hosts import FIRST, second_host

        subprocess.run("mount -t tmpfs -o size=4k tmpfs /dev/shm".split(), check=True)
        serve = ["-m", "paramserve", "serve", "--listen", "0.0.0.0:50051", "--insecure"]
        server = subprocess.Popen([sys.executable, *serve], stdout=subprocess.DEVNULL)
        rings = lambda pid: pathlib.Path(f"/proc/{pid}/maps").read_text().count("memfd:paramserve")
        worker = f'''if True:
            import os, numpy as np, paramserve
            client, ones = paramserve.connect("{FIRST}:50051", wait=60), np.ones(1 << 22, "f4")
            client.create_dense("w", ones, paramserve.SGD(lr=1))
            print(client.uses_shared_memory, client.push_pull("w", ones, 0)[0].mean(), flush=True)
            os.kill(os.getpid(), 9)
        '''
        with second_host() as host:
            for prefix in ([], host.prefix, ["env", "PARAMSERVE_SHARED_MEMORY=0"]):
                subprocess.run([*prefix, sys.executable, "-c", worker])
            client = paramserve.connect("127.0.0.1:50051", timeout=0.1)
            while rings(server.pid) > 1:
                time.sleep(0.01)
            print(rings(os.getpid()))
            server.kill()
            while rings(os.getpid()) > 0:
                time.sleep(0.01)
        print(os.listdir("/dev/shm"), "paramserve" in pathlib.Path("/proc/net/unix").read_text())
    """
    lines = offline_python(script=script, timeout=120).stdout.splitlines()
    assert lines == ["True 0.0", "False -1.0", "False -2.0", "1", "[] False"]
