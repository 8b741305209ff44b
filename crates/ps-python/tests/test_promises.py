"""The caller's arrays after each way that a call can end, lost state, and diverged rows."""

import signal

import numpy as np
import pytest

import paramserve as ps

SIZE = 100_000


@pytest.fixture(params=["in process", "remote"])
def pair(request):
    """Two workers of a sync server, so that the first one's push is held."""
    with ps.Server("127.0.0.1:0", consistency="sync", workers=2) as server:
        is_remote = request.param == "remote"
        first = ps.connect(server.address, "a") if is_remote else server.connect("a")
        with first, server.connect("b") as second:
            first.create_dense("w", np.zeros(SIZE, "f4"), ps.SGD(lr=1.0))
            yield first, second


def interrupt_soon():
    def interrupt(*_):
        raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.2)


@pytest.mark.parametrize("ending", ["dropped ticket", "interrupted call", "interrupted wait"])
def test_a_request_that_outlives_its_call_has_let_go_of_the_callers_arrays(pair, ending):
    first, second = pair
    gradient, out = np.ones(SIZE, "f4"), np.zeros(SIZE, "f4")
    if ending == "interrupted call":
        interrupt_soon()
        with pytest.raises(KeyboardInterrupt):
            first.push_pull("w", gradient, 0, out=out)
    else:
        ticket = first.start_push([ps.Update("w", gradient, 0)], [ps.Read("w", out=out)])
        if ending == "dropped ticket":
            del ticket
        else:
            interrupt_soon()
            with pytest.raises(KeyboardInterrupt):
                ticket.wait()
    gradient[:], out[:] = 1000, 7

    weights, _ = second.push_pull("w", np.full(SIZE, 3, "f4"), 0)
    first.pull("w")
    assert (weights == -2).all()
    assert (out == 7).all()
    if ending == "interrupted wait":
        assert ticket.wait().weights[0].values is out
        assert (out == -2).all()


@pytest.mark.parametrize("role", ["work", "guest", "read"])
def test_lost_state_fails_every_call_until_the_client_rejoins(role):
    with ps.Server("127.0.0.1:0") as server:
        server.connect().create_dense("w", [1.0], ps.SGD())
        client = ps.connect(server.address, role=role)
        client.pull("w")
    with ps.Server(server.address) as server, client:
        server.connect().create_dense("w", [2.0, 3.0], ps.SGD())
        while not client.server_restarts:
            with pytest.raises(ps.Error):
                client.pull("w")
        for call in (client.stats, lambda: client.pull("w")):
            with pytest.raises(ps.StateLost) as caught:
                call()
            assert caught.value.kind == "state_lost"
        client.rejoin()
        assert client.pull("w")[0].tolist() == [2, 3]


@pytest.mark.parametrize(("options", "has_journal"), [({}, True), ({"journal": False}, False)])
def test_a_folder_has_a_journal_by_default(tmp_path, options, has_journal):
    with ps.Server(dir=tmp_path, **options) as server:
        server.connect().create_dense("w", [1.0], ps.SGD())
        assert (tmp_path / "journal").exists() == has_journal


def test_diverged_rows_can_be_found_and_repaired():
    with ps.Server() as server:
        client = server.connect()
        version = client.create_rows("rows", 1, ps.Adagrad())
        for _ in range(4):
            client.push_rows("rows", [1, -2, 3], [[1.0], [1e19], [1e19]], version)
        assert sorted(client.diverged_rows("rows")) == [-2, 3]
        client.delete_rows("rows", client.diverged_rows("rows"))
        assert not client.start_pull([ps.Read("rows", [1])]).wait().weights[0].diverged
