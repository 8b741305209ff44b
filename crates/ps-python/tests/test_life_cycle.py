"""Dropping, renaming and altering tables, and loading files, on every kind of server."""

import os

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file

import paramserve as ps
from paramserve.ray._folders import Survey, place
from paramserve.torch._state import write_state


@pytest.fixture(params=["cpu", "gpu"])
def device_client(request):
    try:
        server = ps.Server(device=request.param, shards=2)
    except ps.Error:
        assert "PARAMSERVE_REQUIRE_GPU" not in os.environ
        pytest.skip("there is no GPU adapter")
    with server:
        yield server.connect()


def state(client, table):
    (found,) = client._native.states([table], True)
    return {name: ps._base.arrays.from_output(moment) for name, moment in found["moments"]}


def test_state_carries_over_where_it_means_the_same_and_a_restore_brings_it_back(device_client):
    client, ones = device_client, np.ones(70_001, np.float32)
    client.push("w", ones, client.create_dense("w", 0 * ones, ps.Adam(lr=1)))
    client.push_rows("r", [1], [[1, 1]], client.create_rows("r", 2, ps.Adam(lr=1)))
    client.snapshot("adam")
    for table, keys, values in [("w", None, 5 * ones), ("r", [1], [[5, 5]])]:
        client._overwrite(table, keys, values)
        client.alter(table, ps.AdamW(amsgrad=True))
        for name, value in {"exp_avg": 0.1, "exp_avg_sq": 0.001, "max_exp_avg_sq": 0}.items():
            assert_allclose(state(client, table)[name], value, rtol=1e-4)
        client.alter(table, ps.Adagrad(initial_accumulator_value=2))
        assert (state(client, table)["sum"] == 2).all()
        assert (client.start_pull([ps.Read(table, keys)]).wait().weights[0].values == 5).all()
    client.restore("adam")
    client.push("w", ones, 0)
    client.push_rows("r", [1], [[1, 1]], 0)
    assert_allclose(client.pull("w")[0], -2, rtol=1e-4)
    assert_allclose(client.pull_rows("r", [1])[0], -2, rtol=1e-4)

    for table, keys in [("w", {}), ("r", {"keys": torch.tensor([1, 2])})]:
        moment = torch.rand(70_001) if table == "w" else torch.rand(2, 2)
        write_state(
            client, client._tables()[table], {"exp_avg": moment, "exp_avg_sq": 2 * moment, **keys}
        )
        assert_array_equal(state(client, table)["exp_avg_sq"], 2 * moment)
    assert_allclose(client.pull_rows("r", [1, 2])[0], [[-2, -2], [0, 0]], rtol=1e-4)
    client.drop("w")
    client.drop("r")
    assert client.snapshots() == ["adam"] and not client.stats()["tables"]


def test_other_options_are_refused_by_name_until_the_table_is_altered(any_client):
    client = any_client
    client.push_rows("r", [1], [[1]], client.create_rows("r", 1, ps.Adam()))
    client.create_rows("r", 1, ps.Adam(lr=1, betas=(0.5, 0.999), weight_decay=1))
    client.reader().create_rows("r", 1, ps.SGD(), expire_after=1)
    options = {"init": ps.Normal(), "expire_after": 2}
    with pytest.raises(ps.InvalidArgument, match="epsilon 1.0, init .*, expire_after 2; .* alter"):
        client.create_rows("r", 1, ps.Adam(eps=1), **options)
    client.alter("r", optimizer=ps.Adam(eps=1), **options)
    client.create_rows("r", 1, ps.Adam(eps=1), **options)
    for key in (2, 3):
        assert client.lookup_rows("r", [1])[1].all()
        client.push_rows("r", [key], [[1]], 0)
    assert client.lookup_rows("r", [1, 2, 3])[1].tolist() == [False, True, True]


def test_a_renamed_table_reads_as_before_and_its_old_name_is_free(any_client):
    client = any_client
    client.create_rows("a", 2, ps.SGD(), init=ps.Normal())
    unseen = client.pull_rows("a", [5])[0]
    client.rename("a", "b")
    assert_array_equal(client.pull_rows("b", [5])[0], unseen)
    reader = client.reader()
    for values in ([1.0], [2.0, 3.0]):
        client.create_dense("a", values, ps.SGD())
        assert reader.pull("a")[0].tolist() == values
        with pytest.raises(ps.InvalidArgument, match="exists"):
            client.rename("b", "a")
        client.drop("a")
    with pytest.raises(ps.InvalidArgument, match="does not exist"):
        client.drop("a")


def test_an_export_brings_back_its_rows_and_no_others(any_client, tmp_path):
    client = any_client
    client.push_rows("r", [1], [[1]], client.create_rows("r", 1, ps.SGD(lr=1)))
    client.export(tmp_path)
    client.push_rows("r", [1, 2], [[5], [5]], 0)
    client.load(tmp_path)
    assert client.pull_rows("r", [1, 2])[0].tolist() == [[-1], [0]]


@pytest.mark.parametrize(("ours", "theirs"), [("model.", ""), ("", "model.")])
def test_a_models_file_may_have_a_prefix_tied_weights_and_masks(client, tmp_path, ours, theirs):
    for name in (f"{ours}embed", f"{ours}bias", "lacking"):
        client.create_dense(name, [0.0], ps.SGD())
    tensors = {
        "head": np.ones(1, "f2"),
        f"{theirs}bias": np.full(1, 2.0),
        f"{theirs}mask": np.ones(1, bool),
    }
    save_file(tensors, tmp_path / "model.safetensors", metadata={f"{theirs}embed": "head"})
    with pytest.warns(UserWarning, match="mask"):
        loaded = client.load(tmp_path)
    assert (loaded, loaded.unused) == ([f"{ours}embed", f"{ours}bias"], [f"{theirs}mask"])
    assert [client.pull(name)[0].item() for name in [*loaded, "lacking"]] == [1, 2, 0]


def test_one_checkpoint_is_not_served_as_a_folder(tmp_path):
    with ps.Server(dir=tmp_path) as server:
        server.connect().create_dense("w", [7.0], ps.SGD())
    (checkpoint,) = tmp_path.glob("checkpoint-*")
    files = sorted(checkpoint.iterdir())
    with pytest.raises(ps.Error, match="reshard"):
        ps.Server(dir=checkpoint)
    assert sorted(checkpoint.iterdir()) == files


def test_a_job_finds_its_servers_folders_on_any_node_or_is_refused():
    empty, lost = Survey(None, {}), Survey(2, {})
    holders = {"a": Survey(2, {(1, 0): [("x", 1)]}), "b": Survey(2, {(0, 0): [("y", 1)]})}
    assert place("d", [["a"], ["b"]], {"a": empty, "b": empty}, is_chosen=False) == [["a"], ["b"]]
    assert place("d", [["c"], ["a"]], {**holders, "c": empty}, is_chosen=False) == [["b"], ["a"]]
    only_a_standby = {"a": Survey(1, {(0, 1): [("x", 1)]}), "b": empty}
    assert place("d", [["a", "b"]], only_a_standby, is_chosen=False) == [["b", "a"]]
    for wanted, surveys, cause in [
        ([["a"]], holders, "2 servers"),
        ([["a"]], only_a_standby, "standby=True"),
        ([["a"], ["b"]], {**holders, "b": lost}, "no node that is alive"),
        ([["a"], ["b"]], {**holders, "c": Survey(2, {(0, 0): [("y", 2)]})}, "nodes="),
    ]:
        with pytest.raises(ps.InvalidArgument, match=cause):
            place("d", wanted, surveys, is_chosen=False)
