"""Federations of sites that have only their own tokens."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import paramserve
from paramserve.torch import Rounds, create

TOKEN = "the-token-of-the-server"


def site_token(name):
    command = [sys.executable, "-m", "paramserve", "token", name]
    return subprocess.check_output(command, env={"PARAMSERVE_TOKEN": TOKEN}, text=True).strip()


def model(*widths):
    return nn.Sequential(*(nn.Linear(2, width) for width in widths))


@pytest.mark.parametrize("count", [1, 2])
def test_a_bad_round_costs_one_site_one_round_and_the_history_survives_a_restart(tmp_path, count):
    options = {
        "consistency": "rounds",
        "workers": 4,
        "strategy": "krum",
        "strategy_options": {"faulty": 0},
        "token": TOKEN,
    }
    folders = [tmp_path / str(index) for index in range(count)]
    servers = [paramserve.Server("127.0.0.1:0", dir=folder, **options) for folder in folders]
    addresses = [server.address for server in servers]

    def network():
        return nn.Sequential(nn.Linear(300, 300), nn.BatchNorm1d(300))

    with paramserve.connect(addresses, role="guest", token=TOKEN) as operator:
        create(network(), operator)

    def take_part(name):
        own, results = network(), []
        with paramserve.connect(
            addresses, name, token=site_token(name) if count == 1 else TOKEN
        ) as client:
            rounds = Rounds(own, client)
            for _ in range(2):
                with torch.no_grad():
                    own[1].bias += {"nan": float("nan") if not results else 1, "far": 50}.get(
                        name, 1
                    )
                    own[1].num_batches_tracked += 10**9 if name == "far" else 1
                try:
                    results.append(
                        rounds.sync(0)
                        if (name, rounds.round) == ("good", 1)
                        else rounds.sync(2, {"loss": len(name)})
                    )
                except paramserve.InvalidArgument as error:
                    results.append(error.kind)
                rounds.evaluate({"bias": own[1].bias[0].item()})
        assert (own[1].bias[0], own[1].num_batches_tracked) == (2, 2)
        return results

    with ThreadPoolExecutor(4) as pool:
        nan, _, good, _ = pool.map(take_part, ["nan", "far", "good", "ok"])
    assert nan == ["bad_value", (1, ["far", "nan", "ok"], True)]
    assert good == [(0, ["far", "good", "ok"], True), (1, ["far", "nan", "ok"], False)]
    assert good[0].metrics == {"loss": 3}

    history = paramserve.connect(addresses, role="read", token=TOKEN).stats()["rounds"]
    assert [
        ("far" in one["left_out"], list(one["refused"]), one["sat_out"], one["evaluation"])
        for one in history
    ] == [
        (True, ["nan"], [], {"bias": 1}),
        (True, [], ["good"], {"bias": 2}),
    ]
    only_the_journal = shutil.copytree(folders[0], tmp_path / "crashed")
    for server in servers:
        server.close()
    for folder in (only_the_journal, folders[0]):
        with paramserve.Server("127.0.0.1:0", dir=folder, **options) as server:
            command = [sys.executable, "-m", "paramserve", "status", server.address, "--json"]
            assert (
                json.loads(subprocess.check_output(command, env={"PARAMSERVE_TOKEN": TOKEN}))[
                    "rounds"
                ]
                == history
            )


@pytest.mark.parametrize(
    ("other", "cause"), [((3,), "has '1"), ((3, 3, 3), "lacks '2"), ((3, 4), "shape")]
)
def test_a_site_with_another_model_is_told_as_it_joins(other, cause):
    with paramserve.Server(consistency="rounds", workers=2) as server:
        Rounds(model(3, 3), server.connect())
        with pytest.raises(paramserve.InvalidArgument, match=cause):
            Rounds(model(*other), server.connect())
        assert len(server.connect().stats()["tables"]) == 4


def test_buffered_rounds_end_without_the_slowest_site():
    with paramserve.Server(consistency="rounds", workers=3, buffer=2, rounds=3) as server:
        slow = Rounds(model(1), server.connect("slow"))

        def take_part(rounds):
            return [rounds.sync().participants for _ in rounds]

        with ThreadPoolExecutor(2) as pool:
            ends = pool.map(take_part, [Rounds(model(1), server.connect(name)) for name in "ab"])
            assert list(ends) == [[["a", "b"]] * 3] * 2
        assert not slow.sync().accepted


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_sites_that_compress_load_one_model_which_stays_near_the_servers(count, dtype):
    options = {"consistency": "rounds", "workers": 3, "rounds": 20}
    servers = [paramserve.Server("127.0.0.1:0", **options) for _ in range(count)]
    addresses = [server.address for server in servers]

    def take_part(codec):
        own, loaded = nn.Linear(100, 100, dtype=dtype), []
        # In the server's own process, nothing is packed.
        is_local = codec == "f16" and count == 1
        with servers[0].connect() if is_local else paramserve.connect(addresses) as client:
            rounds = Rounds(own, client, compression=codec)
            for number in rounds:
                with torch.no_grad():
                    own.weight += 0.01 * torch.randn_like(own.weight)
                rounds.sync(0 if (codec, number % 3) == ("int8", 1) else 1)
                loaded.append(own.weight.detach().clone())
            return torch.stack(loaded), own.bias.detach()

    with ThreadPoolExecutor(3) as pool:
        (first, bias), *others = pool.map(take_part, ["topk:0.1", "int8", "f16"])
    assert all(torch.equal(first, other) for other, _ in others)
    exact = nn.Linear(100, 100, dtype=dtype)
    with paramserve.connect(addresses, role="read", compression="int8") as reader:
        paramserve.torch.load(exact, reader)
    assert 0 < (first[-1] - exact.weight).norm() < 0.01 * exact.weight.norm()
    assert torch.equal(bias, exact.bias)
    for server in servers:
        server.close()


def test_a_federation_on_a_slow_link_that_is_cut_in_every_round_ends_with_the_same_bits(
    offline_python,
):
    script = """
        import contextlib, os, socket, subprocess, sys, threading, time
        import torch, paramserve, paramserve.torch
        from concurrent.futures import ThreadPoolExecutor
        from hosts import SECOND, second_host

        ROUNDS = int(os.environ.get("PARAMSERVE_CUT_ROUNDS", 3))

        def close_connections():
            for descriptor in map(int, os.listdir("/proc/self/fd")):
                with contextlib.suppress(OSError):
                    # `fromfd` would leak its duplicate of anything else, and so keep pipes open.
                    if os.readlink(f"/proc/self/fd/{descriptor}").startswith("socket:"):
                        with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as one:
                            if one.getpeername()[:1] == (SECOND,):
                                one.shutdown(socket.SHUT_RDWR)

        def cut(host, number):
            time.sleep(0.15 + 0.25 * (number % 4))
            if number % 3 == 1:  # Long enough for the clients to give their connections up.
                host.cut = ("to", "from")
                time.sleep(7)
                host.cut = ()
            else:
                close_connections()

        def run(host, port, is_disturbed):
            flags = f"--listen {SECOND}:{port} --insecure --consistency rounds --workers 3 --rounds {ROUNDS} --lease 60"
            subprocess.Popen([*host.prefix, sys.executable, "-m", "paramserve", "serve", *flags.split()], stdout=subprocess.DEVNULL)
            connect = lambda name, **options: paramserve.connect(f"{SECOND}:{port}", name, wait=60, timeout=300, **options)
            torch.manual_seed(0)
            models, operator = [torch.nn.Linear(320, 320) for _ in range(4)], connect("operator", role="guest")
            paramserve.torch.create(models[3], operator)
            if is_disturbed:
                host.bits_per_second, host.delay = 4e6, 0.1

            def take_part(site):
                model, random = models[site], torch.Generator().manual_seed(site)
                rounds = paramserve.torch.Rounds(model, connect(f"site-{site}"), compression="int8")
                for number in rounds:
                    with torch.no_grad():
                        model.weight += 0.01 * (torch.randn(320, 320, generator=random) - model.weight)
                    if is_disturbed and site == 0:
                        threading.Thread(target=cut, args=(host, number)).start()
                    assert len(rounds.sync(site + 1).participants) == 3

            with ThreadPoolExecutor(3) as pool:
                list(pool.map(take_part, range(3)))
            paramserve.torch.load(models[3], operator)
            return torch.stack([model.weight for model in models])

        with second_host(lossy=True) as host:
            calm, start = run(host, 50051, False), time.monotonic()
            assert torch.equal(calm, run(host, 50052, True)) and host.dropped > 0
            print("the same bits after", ROUNDS, "rounds in", time.monotonic() - start)
    """
    output = offline_python(script=script).stdout
    print(output)
    assert "the same bits" in output
