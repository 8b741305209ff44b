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
