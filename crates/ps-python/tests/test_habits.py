"""What people do around a training loop, to our model and to a twin in plain PyTorch."""

import copy
import io
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.nn.utils import parametrize, prune
from torch.testing import assert_close

import paramserve as ps
import paramserve.torch as ours

IDS = torch.arange(12)
RATE = 0.02


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Net(nn.Module):
    """Two embeddings of one table, tied layers, and buffers that change."""

    def __init__(self, client=None, rows=None):
        super().__init__()
        if client is None:
            self.item, self.history = nn.Embedding(len(IDS), 4), nn.EmbeddingBag(len(IDS), 4)
            self.history.weight = self.item.weight
        else:
            rows = rows or ps.Adam(lr=RATE)
            self.item, self.history = (
                kind(client, "items", 4, rows) for kind in (ours.Embedding, ours.EmbeddingBag)
            )
        self.first, self.second = nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False)
        self.second.weight = self.first.weight
        self.norm, self.head = nn.BatchNorm1d(4), nn.Linear(4, 1)

    def forward(self, bags):
        # Every row has a gradient, so the server's Adam steps the same rows as PyTorch's.
        hidden = self.norm(self.first(self.item(IDS) + self.history(bags)))
        return self.head(self.second(hidden.tanh()))


class Halved(nn.Module):
    def forward(self, weight):
        return weight / 2


def through_a_file(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


class Run:
    """A model with its optimizer: ours, or with a `reference` to copy, plain PyTorch's."""

    def __init__(self, servers, reference=None):
        self.servers, self.saved, self.changes = servers, None, []
        self.client = None if reference else servers().connect()
        self.model = Net(self.client)
        if reference:
            weights = {"item.weight": reference.item(IDS), "history.weight": reference.item(IDS)}
            self.model.load_state_dict({**reference.state_dict(), **weights}, strict=False)
        self.new_optimizer()

    def new_optimizer(self, _=None):
        self.optimizer = (
            ours.Optimizer(self.model, self.client, ps.Adam(lr=RATE))
            if self.client
            else torch.optim.Adam(self.model.parameters(), lr=RATE)
        )

    def backward(self, seed):
        bags = torch.randint(len(IDS), (len(IDS), 3), generator=torch.Generator().manual_seed(seed))
        (self.model(bags) - IDS[:, None].sin()).square().mean().backward()

    def step(self, seed):
        self.optimizer.zero_grad()
        self.step_without_clearing(seed)

    def step_without_clearing(self, seed):
        self.backward(seed)
        self.optimizer.step()

    def accumulate_and_clip(self, seed):
        self.model.zero_grad(set_to_none=seed % 2 == 0)
        self.backward(seed)
        self.backward(seed + 1)
        nn.utils.clip_grad_norm_(self.model.parameters(), 0.1)
        self.optimizer.step()

    def clamp(self, seed):
        (self.model.first.weight.data if seed % 2 else self.model.first.weight.detach()).clamp_(
            -0.3, 0.3
        )

    def reinitialize(self, seed):
        torch.manual_seed(seed)
        self.model.head.bias.data = torch.randn(1)
        self.model.norm.reset_parameters() if seed % 2 else nn.init.normal_(self.model.norm.weight)

    def change_the_rate(self, seed):
        for group in self.optimizer.param_groups:
            group["lr"] = RATE * (seed % 3)

    def freeze(self, seed):
        self.model.head.bias.requires_grad_(seed % 2 == 0)

    def reparametrize(self, seed):
        if not self.changes and not self.saved:
            halve = lambda head: parametrize.register_parametrization(head, "weight", Halved())
            self.changes = [
                halve if seed % 2 else lambda head: prune.l1_unstructured(head, "weight", 1)
            ]
            self.changes[0](self.model.head)

    def save(self, _):
        self.saved = through_a_file([self.model.state_dict(), self.optimizer.state_dict()])

    def load_the_model(self, _):
        if self.saved:
            self.model.load_state_dict(self.saved[0])

    def load_both(self, seed):
        pairs = list(
            zip([self.model, self.optimizer], copy.deepcopy(self.saved or []), strict=False)
        )
        for target, state in pairs[:: 1 if seed % 2 else -1]:
            target.load_state_dict(state)

    def resume_elsewhere(self, seed):
        if not self.changes:
            self.save(seed)
            self.client = self.client and self.servers().connect()
            self.model = Net(self.client)
            self.new_optimizer()
            self.load_both(seed)

    def detour(self, seed):
        """Trains, and then goes back to a snapshot."""
        if self.client:
            self.client.snapshot("before")
            self.step(seed)
            self.client.restore("before")
        self.optimizer.zero_grad()

    def keep_a_copy(self, seed):
        if not self.changes:
            best = copy.deepcopy(self.model)
            self.step(seed)
            self.model.load_state_dict(best.state_dict())

    def weights(self):
        model = self.model
        return [
            model.item(IDS),
            model.first.weight,
            model.head.bias,
            *model.norm.state_dict().values(),
        ]


HABITS = [
    name for name in vars(Run) if not name.startswith("_") and name not in ("backward", "weights")
]


@pytest.fixture
def servers():
    started = []
    yield lambda: started.append(ps.Server(shards=2)) or started[-1]
    for server in started:
        server.close()


@pytest.mark.parametrize("seed", range(40))
def test_any_sequence_of_habits_gives_pytorchs_weights(servers, seed):
    dice, run = random.Random(seed), Run(servers)
    twin, done = Run(servers, run.model), []
    for habit in [
        "step",
        *(dice.choice([habit, "step"]) for habit in dice.choices(HABITS, k=30)),
        "step",
    ]:
        done.append((habit, dice.randrange(1000)))
        for one in (run, twin):
            getattr(one, habit)(done[-1][1])
        assert_close(
            run.weights(), twin.weights(), atol=2e-4, rtol=0, msg=lambda text: f"{done}: {text}"
        )
    assert run.optimizer.refused == 0


@pytest.mark.parametrize("habit", ["resume_elsewhere", "detour"])
@pytest.mark.parametrize("order", [0, 1])
def test_a_resumed_run_has_the_bits_of_an_uninterrupted_one(servers, habit, order):
    ends = []
    for is_interrupted in (False, True):
        torch.manual_seed(0)
        run = Run(servers)
        for step in range(20):
            run.step(step)
            if is_interrupted and step == 9:
                getattr(run, habit)(order)
        ends.append(run.weights())
    assert_close(*ends, atol=0, rtol=0)


def test_state_dicts_are_plain_tensors_that_torchs_own_optimizer_takes_and_gives(any_client):
    model = nn.Linear(4, 2)
    twin = copy.deepcopy(model)
    optimizer, theirs = (
        ours.Optimizer(model, any_client, ps.Adam(lr=0.1)),
        torch.optim.Adam(twin.parameters(), lr=0.1, eps=0.01),
    )
    for source, target in [
        ((twin, theirs), (model, optimizer)),
        ((model, optimizer), (twin, theirs)),
    ]:
        for step in range(6):
            for one, own in [source, target][: 1 + (step > 2)]:
                own.zero_grad()
                one(torch.ones(4)).square().sum().backward()
                own.step()
            if step == 2:
                for saved, loaded in zip(source, target, strict=True):
                    loaded.load_state_dict(through_a_file(saved.state_dict()))
        assert_close(model.state_dict(), twin.state_dict())
    assert safetensors.torch.save(optimizer.state_dict()["state"][0])
    assert safetensors.torch.save(
        nn.Sequential(ours.Embedding(any_client, "e", 2, ps.SGD())).state_dict()
    )


def test_loading_removes_later_rows_and_large_tables_point_to_snapshots(any_client):
    items = ours.Embedding(any_client, "items", 2, ps.RowwiseAdagrad())
    optimizer = ours.Optimizer(items, any_client)
    saved = []
    for ids in (torch.tensor([-5, 10**15]), IDS):
        items(ids).sum().backward()
        optimizer.step()
        saved.append((items.state_dict(), optimizer.state_dict()))
    optimizer.load_state_dict(saved[0][1])
    items.load_state_dict(saved[0][0])
    assert_close(
        (items.state_dict(), optimizer.state_dict()["state"]), (saved[0][0], saved[0][1]["state"])
    )
    assert saved[0][0]["keys"].tolist() == [-5, 10**15]
    items.max_state_bytes = 31
    for save in (items.state_dict, optimizer.state_dict, lambda: copy.deepcopy(items)):
        with pytest.raises(ps.Error, match="snapshot"):
            save()


def test_files_without_rows_or_moments_load_and_leave_the_servers(client):
    model = nn.Sequential(ours.Embedding(client, "items", 1, ps.SGD()), nn.Linear(1, 1))
    optimizer = ours.Optimizer(model, client, ps.Adam())
    model(IDS).sum().backward()
    optimizer.step()
    before = optimizer.state_dict()
    with pytest.warns(UserWarning, match="no rows"):
        model.load_state_dict({"1.weight": torch.ones(1, 1), "1.bias": torch.ones(1)})
    optimizer.load_state_dict({**before, "state": {}})
    assert client.pull("1.bias")[0] == 1 and len(model.state_dict()["0.keys"]) == len(IDS)
    assert_close(optimizer.state_dict()["state"][0]["exp_avg"], before["state"][0]["exp_avg"])


def test_workers_may_make_the_same_change_in_place_but_not_different_ones():
    def work(rank):
        model = nn.Linear(1, 1, bias=False)
        with server.connect(timeout=20) as client:
            optimizer = ours.Optimizer(model, client, ps.SGD(lr=1))
            model.weight.sum().backward()
            for value in (3, 3 + rank):
                model.weight.data.fill_(value + 10)
                try:
                    optimizer.step()
                except ps.InvalidArgument as error:
                    return str(error)
                assert model.weight == value + 9
        return ""

    with ps.Server(consistency="sync", workers=2) as server, ThreadPoolExecutor() as pool:
        assert "changed in place" in "".join(pool.map(work, [0, 1]))


def test_another_worker_drops_its_step_after_a_restore_and_loads_the_snapshot(server, client):
    model = nn.Linear(1, 1, bias=False)
    optimizer, first = ours.Optimizer(model, server.connect(), ps.SGD(lr=1)), model.weight.item()
    client.snapshot("start")
    model.weight.sum().backward()
    optimizer.step()
    client.restore("start")
    optimizer.step()
    assert (optimizer.refused, model.weight.item()) == (1, first)


WRAPPERS = {
    "_orig_mod.0.weight": lambda model: torch.compile(model, backend="eager"),
    "module.0.weight": nn.DataParallel,
    "0._checkpoint_wrapped_module.weight": lambda model: nn.Sequential(
        checkpoint_wrapper(model[0])
    ),
    "0.weight_orig": lambda model: prune.identity(model[0], "weight") and model,
    "0.parametrizations.weight.original": lambda model: (
        parametrize.register_parametrization(model[0], "weight", Halved()) and model
    ),
}


@pytest.mark.parametrize("stored", ["0.weight", *WRAPPERS])
def test_a_table_is_found_under_any_wrapper_whatever_wrapped_it_before(client, stored):
    client.create_dense(stored, [[7.0]], ps.SGD())
    for wrap in [lambda model: model, *WRAPPERS.values()]:
        model = wrap(nn.Sequential(nn.Linear(1, 1, bias=False)))
        assert ours.load(model, client) == [stored]
        ours.Optimizer(model, client, ps.SGD())
        assert next(model.parameters()) == 7 and len(client.stats()["tables"]) == 1


def test_what_cannot_work_is_an_error_that_says_what_to_do(client):
    def refused(advice, habit):
        with pytest.raises(ps.Error, match=advice):
            habit()

    model = nn.Sequential(ours.Embedding(client, "items", 2, ps.SGD()), nn.Linear(2, 1))
    refused("strict=False", lambda: ours.load(model, client))
    assert ours.load(model, client, strict=False) == []
    refused(
        "module's output", lambda: torch.autograd.grad(model(IDS).sum(), list(model.parameters()))
    )
    assert model[0].rows.grad is None
    model(IDS).sum().backward()
    refused("exclude_from_ddp", torch.optim.Adam(model.parameters()).step)
    refused("weight_decay", sum(one.square().sum() for one in model.parameters()).backward)

    optimizer, other = (
        ours.Optimizer(model, client, ps.SGD()),
        nn.Sequential(nn.ReLU(), nn.Linear(2, 1)),
    )
    ours.Optimizer(other, client, ps.SGD())
    refused("prefix=", optimizer.step)
    refused("alter", lambda: ours.Optimizer(other, client, ps.Adam()))
    nn.init.zeros_(model[0].rows)
    refused("load_rows", lambda: model(IDS))
    model[0].rows.register_hook(lambda gradient: gradient)
    refused("hook", lambda: model(IDS))


def test_rows_are_stepped_once_beside_other_optimizers_and_never_forgotten(client):
    items = ours.Embedding(client, "items", 1, ps.SGD(lr=1), init=None)
    model = nn.ModuleList([items, *(nn.Linear(1, 1) for _ in range(3))])
    local = torch.optim.SGD(model[3].parameters())
    with pytest.raises(ps.Error, match="params="):
        for _ in range(30):
            items(IDS).sum().backward()
            local.step()
    optimizers = [ours.Optimizer(model, client, ps.SGD(), part.parameters()) for part in model[1:3]]
    for _ in range(30):
        model.zero_grad()
        items(IDS).sum().backward()
        for optimizer in [local, *optimizers]:
            optimizer.step()
    assert (items(IDS) == -30).all()


def test_initializing_all_parameters_does_not_pass_the_rows_by(client):
    items = ours.Embedding(client, "items", 2, ps.SGD())
    items.rows.data.uniform_()
    with pytest.raises(ps.Error, match="init="):
        items(IDS)


@pytest.mark.parametrize("is_another", [False, True])
def test_a_restore_takes_back_layers_and_buffers_that_were_first_trained_after_it(
    server, client, is_another
):
    model = nn.Sequential(nn.Linear(2, 2).requires_grad_(False), nn.BatchNorm1d(2))
    optimizer, first = (
        ours.Optimizer(model, client, ps.SGD(lr=1)),
        copy.deepcopy(model.state_dict()),
    )
    operator = server.connect(role="guest") if is_another else client
    operator.snapshot("start")
    model.requires_grad_()(torch.randn(4, 2)).sin().sum().backward()
    optimizer.step()
    operator.restore("start")
    if is_another:
        optimizer.step()
    assert_close(model.state_dict(), first)
    optimizer.step()
    assert optimizer.refused == is_another


def test_a_model_that_is_loaded_before_its_optimizer_is_made_resumes_on_a_used_server(servers):
    run = Run(servers)
    run.step(0)
    run.save(0)
    expected = copy.deepcopy([one.detach() for one in run.weights()])
    run.step(1)
    run.model = Net(run.client)
    run.load_the_model(0)
    run.new_optimizer()
    run.optimizer.load_state_dict(run.saved[1])
    assert_close(run.weights(), expected)


def test_a_step_that_one_workers_scaler_skips_is_the_others_alone():
    def work(rank):
        model, scaler = nn.Linear(1, 1, bias=False), torch.amp.GradScaler("cpu")
        nn.init.zeros_(model.weight)
        optimizer = ours.Optimizer(model, clients[rank], ps.SGD(lr=1))
        for step in range(3):
            optimizer.zero_grad()
            scaler.scale(
                model.weight.sum() * (torch.inf if (rank, step) == (1, 1) else 1)
            ).backward()
            scaler.step(optimizer)
            scaler.update()
        return model.weight.item()

    with ps.Server(consistency="sync", workers=2) as server, ThreadPoolExecutor() as pool:
        clients = [server.connect(timeout=20) for _ in range(2)]
        assert list(pool.map(work, [0, 1])) == [-3, -3]


def test_a_new_optimizer_keeps_a_replaced_head_and_the_weights_that_came_with_loaded_rows(servers):
    run = Run(servers)
    run.step(0)
    run.save(0)
    run.model.head = nn.Linear(4, 1)
    for prepare in (
        lambda: None,
        lambda: setattr(run, "model", Net(run.client)) or run.load_the_model(0),
    ):
        prepare()
        expected = copy.deepcopy(run.model.state_dict())
        run.new_optimizer()
        assert_close(run.model.state_dict(), expected)
        run.step(1)


def test_an_export_with_buffers_loads_into_a_new_model_on_a_new_server(servers, tmp_path):
    trained, new = Run(servers), Run(servers)
    trained.step(0)
    new.client.load(trained.client.export(tmp_path))
    assert_close(new.weights(), trained.weights())


def test_rows_that_are_changed_in_a_state_dict_must_be_loaded(client):
    items = ours.Embedding(client, "items", 1, ps.SGD())
    items.load_rows(torch.ones(len(IDS), 1))
    items.state_dict()["rows"].mul_(2)
    with pytest.raises(ps.Error, match="load_state_dict"):
        items(IDS)
    (state := items.state_dict())["rows"].mul_(2)
    items.load_state_dict(state)
    assert (items(IDS) == 2).all()
    for whole in (items, ours.Optimizer(items, client)):
        with pytest.raises(ps.Error, match="state_dict"):
            torch.save(whole, io.BytesIO())
