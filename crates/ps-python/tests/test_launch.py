"""Jobs of several processes, and the examples that need no Ray."""

import os
import random
import re
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
TORCHRUN = (
    "-m",
    "torch.distributed.run",
    "--nproc-per-node",
    "2",
    "--rdzv-backend",
    "c10d",
    "--rdzv-endpoint",
    "127.0.0.1:0",
    "--local-addr",
    "127.0.0.1",
)


def test_two_sync_processes_follow_ddp_also_with_only_their_embeddings_on_the_server(python):
    script = """
        import copy, torch, paramserve, paramserve.torch as ours
        from torch import nn
        from torch.nn.parallel import DistributedDataParallel as DDP

        torch.distributed.init_process_group("gloo")
        client, ids = ours.connect(), torch.arange(30)
        torch.manual_seed(torch.distributed.get_rank())

        def follows(model, optimizers, reference, theirs, make_batch):
            for batch in [make_batch() for _ in range(25)]:
                for one, own in ((model, optimizers), (reference, [theirs])):
                    one.zero_grad()
                    (one(batch) - 1).square().mean().backward()
                    for optimizer in own:
                        optimizer.step()

        # DDP copies rank 0's statistics where the server averages them, so only parameters compare.
        dense = nn.Sequential(nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 1))
        optimizer = ours.Optimizer(dense, client, paramserve.AdamW(lr=0.01))
        reference = DDP(copy.deepcopy(dense))
        follows(dense, [optimizer], reference, torch.optim.AdamW(reference.parameters(), lr=0.01), lambda: torch.randn(16, 4))
        torch.testing.assert_close(list(dense.parameters()), list(reference.parameters()), atol=1e-4, rtol=0)

        model = nn.Sequential(ours.Embedding(client, "items", 4, paramserve.Adagrad(lr=0.1)), nn.Linear(4, 1))
        local = torch.optim.Adagrad(ours.exclude_from_ddp(model), lr=0.1)
        hybrid = DDP(model)
        reference = DDP(nn.Sequential(model[0].to_module(ids), copy.deepcopy(model[1])))
        optimizers = [ours.Optimizer(model, client, params=[]), local]
        follows(hybrid, optimizers, reference, torch.optim.Adagrad(reference.parameters(), lr=0.1), lambda: torch.randint(30, (8,)))
        torch.testing.assert_close([model[0](ids), *model[1].parameters()], list(reference.parameters()), atol=1e-4, rtol=0)
        torch.distributed.destroy_process_group()
    """
    python(*TORCHRUN, script=script)


def test_rank_0s_server_outlives_it_until_the_others_have_left(python):
    script = """
        import os, time, paramserve, paramserve.torch
        client = paramserve.torch.connect()
        version = client.create_dense("w", [0.0], paramserve.SGD())
        for _ in range(1 + 200 * int(os.environ["RANK"])):
            version = client.push("w", [1.0], version)
        print(f"reached {version}\\n", end="")
    """
    assert sorted(re.findall(r"reached (\d+)", python(*TORCHRUN, script=script).stdout)) == [
        "1",
        "201",
    ]


def test_the_torchrun_example_learns(python):
    output = python(*TORCHRUN, EXAMPLES / "torchrun_classifier.py").stdout
    assert float(re.search(r"accuracy (\S+)", output)[1]) > 0.95


def test_the_recommender_example_resumes_under_torchrun_and_learns(python, tmp_path):
    # Each user has 20 of the 30 items of one club, so every held-out item can be in the top 20.
    dice = random.Random(0)
    lines = (
        " ".join([f"ü{user}", *(f"{user % 20}-{item}" for item in dice.sample(range(30), 20))])
        for user in range(400)
    )
    (tmp_path / "clicks.txt").write_text("\n".join(lines), "utf-8-sig", newline="\r\n")
    command = EXAMPLES / "recommender.py", "clicks.txt", "--batch", 256, "--negatives", 64
    assert re.findall(r"epoch (\d+)", python(*command, "--epochs", 2).stdout) == ["1", "2"]
    output = python(*TORCHRUN, *command, "--epochs", 5).stdout
    assert re.findall(r"epoch (\d+)", output) == ["3", "4", "5"]
    assert float(re.search(r"Recall@20 (\S+)", output)[1]) > 0.95


def test_the_federated_example_halves_each_sites_loss(python):
    try:
        python(
            "-c",
            "import transformers as t; t.AutoConfig.from_pretrained('distilbert/distilgpt2')",
            timeout=300,
        )
    except AssertionError:
        assert "PARAMSERVE_REQUIRE_MODEL" not in os.environ
        pytest.skip("the model cannot be downloaded")
    losses = re.findall(
        r"loss (\S+) before, (\S+) after", python(EXAMPLES / "federated_gpt2.py").stdout
    )
    assert len(losses) == 2 and all(float(after) < float(before) / 2 for before, after in losses)


def test_spawned_ranks_share_the_server_of_their_process_group_and_each_loads_a_state_dict(python):
    script = """
        import os, torch, paramserve, paramserve.torch as ours
        from torch import distributed, nn

        def run(rank):
            distributed.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
            client = ours.connect()
            model = nn.Sequential(ours.Embedding(client, "items", 2, paramserve.Adam(lr=0.1)), nn.Linear(2, 1))
            optimizer = ours.Optimizer(model, client, paramserve.Adam(lr=0.1))

            def train(steps):
                for step in steps:
                    optimizer.zero_grad()
                    model(torch.arange(4) + step + rank).square().mean().backward()
                    optimizer.step()
                return model.state_dict()

            torch.save([train(range(3)), optimizer.state_dict()], f"{rank}.pt")
            whole = train(range(3, 6))
            distributed.barrier()
            for target, state in zip([model, optimizer], torch.load("0.pt")):
                target.load_state_dict(state)
            torch.testing.assert_close(train(range(3, 6)), whole, atol=0, rtol=0)
            assert (len(client.stats()["workers"]), optimizer.refused) == (2, 0)
            distributed.barrier()
            client.close()
            distributed.destroy_process_group()

        if __name__ == "__main__":
            os.environ["GLOO_SOCKET_IFNAME"] = "lo"
            torch.multiprocessing.spawn(run, nprocs=2)
    """
    python(script=script)
