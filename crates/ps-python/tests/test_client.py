"""The NumPy client, wherever its server is."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import paramserve
from paramserve import SGD, InvalidArgument, Read, Update, _native

MATRIX = np.arange(6, dtype="f4").reshape(2, 3)
TOKEN = "0123456789abcdef"


def test_a_push_and_a_pull_count_versions_and_reuse_the_callers_memory(any_client):
    client = any_client
    assert client.create_dense("w", MATRIX, optimizer=SGD(lr=1)) == 0
    weights, version = client.pull("w")
    version = client.push("w", MATRIX, version=version)
    again, version = client.push_pull(
        "w", MATRIX, version=pickle.loads(pickle.dumps(version)), out=weights
    )
    assert again is weights and (version, repr(version), f"{version}") == (2, "Version(2)", "2")
    assert_array_equal(weights, -MATRIX)
    assert all(epoch is not None and count == 2 for epoch, count in version.servers)
    assert client.push("w", MATRIX, version=2, lr=0) == 3 == client.create_dense("w", MATRIX, SGD())
    assert_array_equal(client.pull("w")[0], -MATRIX)


@pytest.mark.parametrize(
    "gradient",
    [
        MATRIX.tolist(),
        MATRIX.astype("f8"),
        MATRIX.astype("f2"),
        MATRIX.astype(">f4"),
        MATRIX.astype("u8"),
        np.asfortranarray(MATRIX),
        np.repeat(MATRIX, 2, 1)[:, ::2],
        MATRIX[::-1].copy()[::-1],
        np.frombuffer(b"x" + MATRIX.tobytes(), "f4", offset=1),
    ],
)
def test_any_form_of_the_same_numbers_reads_the_same(client, gradient):
    client.create_dense("w", MATRIX, SGD(lr=1))
    assert not client.push_pull("w", gradient, 0)[0].any()


@pytest.mark.parametrize(
    "gradient",
    [
        MATRIX.T,
        MATRIX[:1],
        MATRIX * 1j,
        MATRIX.astype(str),
        MATRIX.astype(object),
        [[1, 2, 3], [4]],
        None,
        MATRIX * np.nan,
        np.full((2, 3), 1e300),
        np.ma.masked_equal(MATRIX, 1),
    ],
)
def test_what_could_be_misread_is_refused_and_changes_nothing(client, gradient):
    client.create_dense("w", MATRIX, SGD())
    with pytest.raises(InvalidArgument, match='table "w"'):
        client.push("w", gradient, 0)
    assert client.pull("w")[1] == 0


def test_out_may_be_strided_or_the_gradient_itself_but_not_of_another_form(any_client):
    client, ones = any_client, np.ones(100_000, "f4")
    client.create_dense("w", ones, SGD(lr=3))
    assert (client.push_pull("w", ones, 0, out=ones)[0] == -2).all()
    wide = np.zeros(200_000, "f4")
    client.pull("w", out=wide[::2])
    assert_array_equal(wide[:3], [-2, 0, -2])
    for out in (wide, ones.astype("f8"), np.broadcast_to(ones, ones.shape), list(ones)):
        with pytest.raises(InvalidArgument, match="out must be"):
            client.pull("w", out=out)


def test_each_read_of_a_request_gets_its_own_out(any_client):
    for name in "abc":
        any_client.create_dense(name, np.full(3, ord(name), "f4"), SGD())
    out = np.zeros(3, "f4")
    answer = any_client.start_pull([Read("a"), Read("b", out=out), Read("c")]).wait()
    assert [weights.values[0] for weights in answer.weights] == [97, 98, 99] and out[0] == 98


def test_dtypes_and_odd_shapes_survive(any_client):
    arrays = [
        np.array(3.0),
        np.zeros((0, 2), "f4"),
        np.array(7, "i8"),
        np.ones(2, "f2"),
        np.ones(2, "u1"),
    ]
    for number, array in enumerate(arrays):
        any_client.create_buffer(str(number), array)
        assert_array_equal(any_client.pull(str(number))[0], array, strict=True)
    for value in (300, 0.5):
        with pytest.raises(InvalidArgument):
            any_client.push("4", [value, 1], 0)


def test_rows_take_any_64_bit_key_and_store_only_what_is_pushed(any_client):
    client = any_client
    client.create_rows("items", dim=2, optimizer=SGD(lr=1))
    version = client.push_rows("items", np.array([-1, 5, -1]), np.ones((3, 2)), version=0)
    rows, found, seen = client.lookup_rows("items", [2**64 - 1, 6, -1, 5])
    assert (rows[:, 0].tolist(), found.tolist(), seen) == (
        [-2, 0, -2, -1],
        [True, False, True, True],
        version,
    )
    assert client.pull_rows("items", np.array([[-1], [5]], "i1"))[0].tolist() == [
        [[-2, -2]],
        [[-1, -1]],
    ]
    assert client.lookup_rows("items", [])[0].shape == (0, 2)
    client.assign_rows("items", [9], [[4, 4]])
    client.delete_rows("items", [5])
    assert sorted(key for keys, _ in client.scan("items", 1) for key in keys) == [-1, 9]
    for keys in ([1.0], np.array([1.0]), [True], [2**64], ["1"], [[1], [2, 3]]):
        with pytest.raises(InvalidArgument, match="key"):
            client.pull_rows("items", keys)


def test_a_push_of_several_tables_is_whole_and_can_be_clipped(client):
    client.create_dense("w", [0.0], SGD(lr=1))
    client.create_rows("rows", 1, SGD(lr=1))
    with pytest.raises(ValueError, match="rows"):
        client.start_push([Update("w", [1], 0), Update("rows", [[np.inf]], 0, keys=[1])]).wait()
    updates = [Update("w", [3], 0), Update("rows", [[4]], 0, keys=[1])]
    answer = client.start_push(updates, [Read("w"), Read("rows", [1])], max_norm=1).wait()
    assert_allclose([weights.values.item() for weights in answer.weights], [-0.6, -0.8], 1e-5)


def test_errors_that_python_finds_have_the_servers_kinds():
    with paramserve.Server() as server:
        client = server.connect()
        client.create_rows("rows", 1, SGD())
        for kind, call in {
            "wrong_kind": lambda: client.pull("rows"),
            "unknown_table": lambda: client.pull("none"),
            "bad_value": lambda: paramserve.average([{"w": np.array([np.nan])}]),
        }.items():
            with pytest.raises(InvalidArgument) as raised:
                call()
            assert raised.value.kind == kind
        assert client.push_rows("rows", [1], [[1.0]], version=paramserve.Version(0)) == 1
        with pytest.raises(AttributeError):
            client.timeout = 1


def test_errors_are_pythons_own_kinds_too_and_can_be_pickled():
    with paramserve.Server("127.0.0.1:0", consistency="sync", workers=2) as server:
        idle, client = server.connect("idle"), server.connect("busy", timeout=0.05)
        client.create_dense("w", [0.0], SGD())
        with pytest.raises(TimeoutError, match=idle.worker) as timed_out:
            client.push("w", [1.0], 0)
        with pytest.raises(ValueError, match="exists as"):
            client.create_dense("w", [0.0], paramserve.Adam())
        with pytest.raises(paramserve.Error, match="reader"):
            server.connect(role="read").push("w", [1.0], 0)
    assert pickle.loads(pickle.dumps(timed_out.value)).kind == "timed_out"
    with pytest.raises(ConnectionError, match=server.address):
        paramserve.connect(server.address)
    with pytest.raises(InvalidArgument, match="closed"):
        client.pull("w")


@pytest.mark.parametrize(
    "options",
    [
        {"workers": 2},
        {"consistency": "sync"},
        {"consistency": "fast"},
        {"journal": True},
        {"token": TOKEN},
        {"strategy": "median"},
        {"adapter": "x"},
        {"seed": 0},
        {"lease": -1},
        {"shards": -1},
        {"limits": {"typo": 1}},
        {"listen": "0.0.0.0:0"},
    ],
)
def test_options_that_are_wrong_or_would_do_nothing_are_refused(options):
    with pytest.raises(InvalidArgument):
        paramserve.Server(**options)


def test_a_misspelt_keyword_is_refused_as_by_a_plain_signature():
    with pytest.raises(TypeError, match="sharts"):
        paramserve.Server(sharts=2)
    with paramserve.Server() as server, pytest.raises(TypeError, match="expire_afer"):
        server.connect().create_rows("rows", 1, SGD(), expire_afer=3)
    with paramserve.Server() as server, pytest.raises(InvalidArgument, match="expire_after"):
        server.connect().create_rows("rows", 1, SGD(), expire_after=-1)


def test_threads_share_a_sync_step_since_waits_release_the_interpreter():
    with paramserve.Server(consistency="sync", workers=2) as server, ThreadPoolExecutor() as pool:
        a, b = server.connect(), server.connect()
        a.create_dense("w", [0.0], SGD(lr=1))
        first = pool.submit(a.push, "w", [2.0], 0)
        assert b.push_pull("w", [4.0], 0)[0] == -3 and first.result() == 1


def test_a_journal_and_an_export_restore_and_two_servers_become_one(tmp_path):
    a, b, one = (tmp_path / name for name in ("a", "b", "one"))
    with (
        paramserve.Server("127.0.0.1:0", dir=a, journal=True) as first,
        paramserve.Server("127.0.0.1:0", dir=b, journal=True) as second,
        paramserve.connect(f"{first.address},{second.address}", compression="f16") as client,
    ):
        client.create_rows("items", 3, SGD(lr=1), init=paramserve.Uniform(0.5))
        client.push_rows("items", [1, 2], MATRIX, 0)
        expected = client.pull_rows("items", [1, 2, 3])[0]
        assert client.checkpoint().step == 1 and client.stats()["bytes_saved"] == 12
        client.export(tmp_path / "export")
    paramserve.reshard([a, b], [one])
    for _ in range(2):
        with paramserve.Server(dir=one) as server:
            client = server.connect()
            assert_array_equal(client.pull_rows("items", [1, 2, 3])[0], expected)
            client.clear("items")
            assert client.load(tmp_path / "export") == ["items"]


def test_tokens_and_tls_keep_strangers_out(tmp_path):
    certificate, key = _native.self_signed("ours")
    (tmp_path / "cert.pem").write_text(certificate)
    secrets = {
        "token": TOKEN,
        "read_token": TOKEN[::-1],
        "tls_cert": tmp_path / "cert.pem",
        "tls_key": key,
    }
    with paramserve.Server("127.0.0.1:0", **secrets) as server:
        good = {"token": TOKEN, "tls_ca": certificate, "server_name": "ours"}
        for bad in (
            {"token": TOKEN * 2},
            {"server_name": "theirs"},
            {"tls_ca": _native.self_signed("ours")[0]},
        ):
            with pytest.raises(ConnectionError):
                paramserve.connect(server.address, **good | bad)
        paramserve.connect(server.address, **good).create_dense("w", [1.0], SGD())
        assert (
            paramserve.connect(server.address, role="read", **good | {"token": TOKEN[::-1]}).pull(
                "w"
            )[0]
            == 1
        )


def test_the_gpu_takes_the_same_step(monkeypatch):
    monkeypatch.setenv("NODEVICE_SELECT", "1")
    try:
        server = paramserve.Server(device="gpu")
    except paramserve.Error as error:
        assert "PARAMSERVE_REQUIRE_GPU" not in os.environ
        pytest.skip(str(error))
    with server, server.connect() as client:
        client.create_dense("w", MATRIX, SGD(lr=0.5))
        assert_array_equal(client.push_pull("w", MATRIX, 0)[0], MATRIX / 2)


def test_average_follows_numpy_and_keeps_dtypes_and_shapes():
    values = np.random.default_rng(0).normal(size=(5, 4, 3)).astype("f4")
    values[4] += 100
    models = [
        {"w": own.T, "count": np.array(number), "mask": np.array([True])}
        for number, own in enumerate(values)
    ]
    for options, expected in [
        ({"weights": [1, 2, 3, 4, 5]}, np.average(values, 0, [1, 2, 3, 4, 5])),
        ({"strategy": "median"}, np.median(values, 0)),
        ({"strategy": "trimmed_mean", "trim": 0.2}, np.sort(values, 0)[1:4].mean(0)),
        ({"strategy": "multi_krum", "faulty": 1, "keep": 4}, values[:4].mean(0)),
    ]:
        merged = paramserve.average(models, **options)
        assert_allclose(merged["w"], expected.T.astype("f4"), atol=1e-5, strict=True)
        assert merged["count"].shape == () and merged["count"] >= 3 and merged["mask"].dtype == bool
    assert abs(paramserve.average(models, strategy="krum", faulty=1)["w"]).max() < 9
    for other, message in [
        ({"v": [1.0]}, "'v'"),
        ({"w": [1.0, 2.0]}, "'w' is"),
        ({"w": [np.nan]}, "'w' of model 1"),
    ]:
        with pytest.raises(InvalidArgument, match=message):
            paramserve.average([{"w": [1.0]}, other])
    with pytest.raises(InvalidArgument, match="no options"):
        paramserve.average(models, trim=0.1)


def test_average_copies_no_input(python):
    script = """
        import resource, numpy as np, paramserve
        models = [{"w": np.full(2**23, number, "f4")} for number in range(8)]
        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        before = peak()
        assert paramserve.average(models, strategy="median")["w"][0] == 3.5
        print((peak() - before) / before)
    """
    assert float(python(script=script).stdout) < 0.2  # The result is an eighth of the inputs.
