"""Tables that keep growing: their options, the disk tier, and exports of changes."""

import copy

import numpy as np
import pytest
import torch

import paramserve
import paramserve.torch


def push(client, keys, width=1):
    version = client.pull_rows("t", [])[1]
    client.push_rows("t", keys, -np.ones((len(keys), width), "f4"), version)


def test_policies_are_set_altered_and_counted():
    with paramserve.Server() as server, server.connect() as client:
        client.create_rows("t", 1, paramserve.SGD(lr=1), admit_after=2, max_rows=3, evict="lfu")
        for keys in ([1, 2, 3, 4, 5], [1, 2, 3], [1, 2, 4]):
            push(client, keys)
        [table] = client.stats()["tables"]
        assert (table["rows"], table["admitted"], table["evicted"]) == (3, 4, 1)
        client.alter("t", admit_after=None, max_rows=2, dtype="bfloat16")
        assert client.pull_rows("t", [1, 2, 3, 4])[0].ravel().tolist() == [2, 2, 0, 0]


@pytest.mark.parametrize(
    "option",
    [{"evict": "fifo"}, {"dtype": "int8"}, {"max_rows": 1e6}, {"admit_after": True}, {"evict": 1}],
)
def test_a_wrong_option_is_refused_by_name(option):
    with (
        paramserve.Server() as server,
        server.connect() as client,
        pytest.raises(paramserve.InvalidArgument, match=next(iter(option))),
    ):
        client.create_rows("t", 1, paramserve.SGD(), **option)


def test_a_table_beyond_memory_is_exported_whole_and_then_by_its_changes(tmp_path):
    limits = {"memory_bytes": 2 << 20}
    with paramserve.Server(dir=tmp_path / "server", limits=limits) as server:
        client = server.connect()
        client.create_rows("t", 256, paramserve.SGD(lr=1))
        for start in range(0, 10_000, 1000):
            push(client, np.arange(start, start + 1000), 256)
        assert client.stats()["tables"][0]["disk_bytes"] > 8e6
        full = client.export(tmp_path / "full")
        push(client, [5, 20_000], 256)
        client.delete_rows("t", [6])
        changes = client.export(tmp_path / "changes", since=full)
    assert changes.stat().st_size < 5000
    with paramserve.Server() as server, server.connect() as client:
        client.create_rows("t", 256, paramserve.SGD())
        client.load(full)
        client.load(changes)
        assert client.pull_rows("t", [4, 5, 6, 20_000])[0][:, 0].tolist() == [1, 2, 0, 1]


def test_an_embedding_takes_the_options_and_its_copy_reads_the_same():
    with paramserve.Server() as server, server.connect() as client:
        module = paramserve.torch.Embedding(
            client, "t", 4, paramserve.SGD(lr=0.1), dtype="bfloat16", max_rows=5
        )
        optimizer = paramserve.torch.Optimizer(module, client)
        module(torch.arange(8)).sum().backward()
        optimizer.step()
        assert len(module.state_dict()["keys"]) == 5
        rows = module(torch.arange(20))
        assert torch.equal(rows, rows.bfloat16().float())
        assert torch.equal(rows, copy.deepcopy(module)(torch.arange(20)))
        with pytest.raises(paramserve.InvalidArgument, match="max_rows"):
            module.load_state_dict({"weight": torch.ones(6, 4)})


def test_the_tables_of_a_collection_take_options_of_their_own():
    with paramserve.Server().connect() as client:
        paramserve.torch.EmbeddingBagCollection(
            client, {"x": 2, "y": 2}, paramserve.SGD(), max_rows={"x": 10}, admit_after=2
        )
        tables = client.stats()["tables"]
        assert [(one.get("max_rows"), one["admit_after"]) for one in tables] == [(10, 2), (None, 2)]
