"""`paramserve.torch` beside PyTorch's own optimizers and embeddings."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import paramserve
import paramserve.torch as ours
from paramserve import SGD, Adagrad, InvalidArgument

IDS = torch.arange(20)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Awkward(nn.Module):
    """It has no bias before its batch norm: that one's gradient is pure noise."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.frozen, self.unused = (
            nn.Linear(6, 6, bias=False) for _ in range(4)
        )
        self.norm, self.scale = nn.BatchNorm1d(6), nn.Parameter(torch.tensor(1.0))
        self.second.weight = self.first.weight
        self.frozen.requires_grad_(False)
        self.register_buffer("mask", torch.full((6, 6), -torch.inf).triu(1))
        self.register_buffer("constant", torch.ones(6))

    def forward(self, inputs):
        hidden = self.frozen(self.second(self.norm(self.first(inputs)).relu()))
        return self.scale * hidden @ self.mask.softmax(1) * self.constant


def tables(client):
    return {table["name"]: table for table in client.stats()["tables"]}


def test_tied_frozen_and_unused_parameters_and_batch_norm_follow_adamw_under_one_cycle(any_client):
    model = Awkward()
    reference = copy.deepcopy(model)
    groups = lambda of: [
        {"params": [one for one in of.parameters() if one.ndim == 2]},
        {
            "params": [one for one in of.parameters() if one.ndim < 2],
            "weight_decay": 0,
            "eps": 1e-3,
        },
    ]
    optimizers = [
        ours.Optimizer(model, any_client, paramserve.AdamW(weight_decay=0.1), params=groups(model)),
        torch.optim.AdamW(groups(reference), weight_decay=0.1),
    ]
    schedules = [torch.optim.lr_scheduler.OneCycleLR(one, [0.05, 0.01], 100) for one in optimizers]
    for inputs in torch.randn(100, 16, 6):
        for one, optimizer, schedule in zip([model, reference], optimizers, schedules, strict=True):
            optimizer.zero_grad()
            (one(inputs) - inputs.sin()).square().mean().backward()
            optimizer.step()
            schedule.step()
    assert_close(model.state_dict(), reference.state_dict(), atol=1e-4, rtol=0)
    assert model.second.weight is model.first.weight
    assert not tables(any_client).keys() & {"second.weight", "frozen.weight", "mask", "constant"}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("Adam", {"amsgrad": True}),
        ("AdamW", {}),
        ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.1}),
        ("RMSprop", {"centered": True, "momentum": 0.5}),
    ],
)
def test_each_optimizer_has_pytorchs_defaults_and_follows_a_warm_up_from_zero(
    client, name, options
):
    model = nn.Linear(4, 2)
    reference = copy.deepcopy(model)
    optimizers = [
        ours.Optimizer(model, client, getattr(paramserve, name)(**options)),
        getattr(torch.optim, name)(reference.parameters(), **options),
    ]
    assert optimizers[0].defaults.items() <= optimizers[1].defaults.items()
    for one, optimizer in zip([model, reference], optimizers, strict=True):
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step)
        for _ in range(5):
            optimizer.step(
                lambda one=one: one.zero_grad() or one(torch.ones(4)).square().sum().backward()
            )
            schedule.step()
    assert_close(model.state_dict(), reference.state_dict())


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize("mode", [None, "sum", "mean"])
def test_a_model_of_embeddings_alone_follows_sparse_adagrad(any_client, mode):
    kind, options = ("Embedding", {}) if mode is None else ("EmbeddingBag", {"mode": mode})
    reference = getattr(nn, kind)(20, 3, padding_idx=4, sparse=True, **options)
    model = getattr(ours, kind)(any_client, "items", 3, Adagrad(lr=0.1), padding_idx=4, **options)
    model.load_rows(reference.weight)
    optimizers = [
        ours.Optimizer(model, any_client),
        torch.optim.Adagrad(reference.parameters(), lr=0.1),
    ]
    for ids in torch.randint(20, (30, 5, 3)):
        for one, optimizer in zip([model, reference], optimizers, strict=True):
            optimizer.zero_grad()
            (one(ids) - 1).square().sum().backward()
            optimizer.step()
    plain = model.to_module(IDS)
    assert type(plain) is type(reference) and plain.padding_idx == 4
    assert_close(plain.weight, reference.weight)
    assert_close(plain(ids), model(ids))
    assert (
        not model(torch.full((2, 2), 4)).any()
        and model(torch.zeros(0, 2, dtype=torch.int32)).numel() == 0
    )


@pytest.mark.parametrize("set_to_none", [True, False])
def test_rows_take_part_in_scaling_accumulation_clipping_clearing_and_skipped_steps(
    client, set_to_none
):
    items = ours.Embedding(client, "items", 3, SGD(lr=0.5))
    model = nn.Sequential(items, nn.Linear(3, 1))
    reference = nn.Sequential(items.to_module(IDS), copy.deepcopy(model[1]))
    optimizers = [
        ours.Optimizer(model, client, SGD(lr=0.5)),
        torch.optim.SGD(reference.parameters(), lr=0.5),
    ]
    batches, norms = torch.randint(20, (6, 3, 8)), [[], []]
    for one, optimizer, seen in zip([model, reference], optimizers, norms, strict=True):
        scaler = torch.amp.GradScaler("cpu")
        for step, parts in enumerate(batches):
            one(IDS).sum().backward()
            (one if step % 2 else optimizer).zero_grad(set_to_none)
            for ids in parts:
                scaler.scale(one(ids).square().mean() * (torch.inf if step == 2 else 1)).backward()
            scaler.unscale_(optimizer)
            seen.append(nn.utils.clip_grad_norm_(one.parameters(), 0.7).nan_to_num(0, 0))
            scaler.step(optimizer)
            scaler.update()
    assert_close(*norms)
    assert_close([items(IDS), model[1].weight], [reference[0].weight, reference[1].weight])
    assert client.stats()["version"] == 5


def test_any_id_has_a_row_only_distinct_ones_travel_and_evaluation_stores_none():
    with paramserve.Server(consistency="sync", workers=1) as server:
        client, ids = server.connect(), torch.tensor([-(2**63), 2**63 - 1, -1, -1, -1])
        items = ours.Embedding(client, "items", 2, SGD(lr=1), init=None)
        evaluator = ours.Embedding(server.connect(role="read"), "items", 2)
        optimizer = ours.Optimizer(items, client)
        assert not evaluator(IDS).any()
        items(ids).sum().backward()
        optimizer.step()
        assert evaluator(ids)[:, 0].tolist() == [-1, -1, -3, -3, -3]
        assert (client.stats()["bytes_pushed"], tables(client)["items"]["rows"]) == (24, 3)


@pytest.mark.parametrize("options", [{}, {"consistency": "sync", "workers": 1}])
def test_several_tables_are_fetched_in_one_request_and_ahead(options):
    with paramserve.Server(**options) as server:
        client = server.connect()
        model = nn.ModuleList(
            ours.Embedding(client, name, 1, SGD(lr=1), init=None) for name in "ab"
        )
        optimizer, seen = ours.Optimizer(model, client), []
        ours.fetch({model[0]: IDS, model[1]: IDS})
        for _ in range(3):
            ours.fetch({model[0]: IDS, model[1]: IDS}, steps_ahead=1)
            seen.append(model[0](IDS[3]) + model[1](IDS[5:7]).sum())
            optimizer.zero_grad()
            seen[-1].backward()
            optimizer.step()
        assert (client.stats()["weights_pulled"], optimizer.refused) == (4, 0)
        assert torch.cat(seen).tolist() == ([0, -3, -6] if options else [0, 0, -3])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_steps_too_small_for_the_models_dtype_add_up_in_the_masters(client, dtype):
    model = nn.Sequential(ours.Embedding(client, "items", 1, SGD()), nn.Linear(1, 1)).to(dtype)
    nn.init.ones_(model[1].bias)
    optimizer = ours.Optimizer(model, client, SGD(lr=2**-13))
    for _ in range(128):
        optimizer.zero_grad()
        model(IDS[0]).backward()
        optimizer.step()
    assert model[1].bias.dtype == dtype and model[1].bias == 1 - 2**-6


def test_every_worker_starts_from_the_first_ones_weights_and_a_stale_step_is_dropped():
    with paramserve.Server(max_staleness=0) as server:
        models = [Awkward(), Awkward(), Awkward()]
        optimizers = [ours.Optimizer(model, server.connect(), SGD(lr=0.1)) for model in models[:2]]
        assert_close(models[0].first.weight, models[1].first.weight)
        for model, optimizer in zip(models, optimizers, strict=False):
            model(torch.randn(4, 6)).sum().backward()
            optimizer.step()
        ours.load(models[2], server.connect(role="read"))
        assert [optimizer.refused for optimizer in optimizers] == [0, 1]
        for model in models[1:]:
            assert_close(
                [model.first.weight, model.norm.running_var],
                [models[0].first.weight, models[0].norm.running_var],
            )


def test_a_parameter_that_is_unfrozen_later_trains_and_fixed_options_cannot_change(client):
    model = nn.Linear(1, 1)
    bias = model.bias.requires_grad_(False).item()
    optimizer = ours.Optimizer(model, client, paramserve.Adam(lr=0.5))
    model.requires_grad_()(torch.ones(1)).backward()
    optimizer.step()
    assert model.bias.item() == pytest.approx(bias - 0.5)
    optimizer.param_groups[0]["betas"] = (0.9, 0.5)
    with pytest.raises(InvalidArgument, match="betas"):
        optimizer.step()


def test_a_forked_data_loader_does_no_harm(any_client):
    items = ours.Embedding(any_client, "items", 1, SGD(lr=1), init=None)
    optimizer = ours.Optimizer(items, any_client)
    for _ in range(2):
        for ids in torch.utils.data.DataLoader(
            IDS, 5, num_workers=2, multiprocessing_context="fork"
        ):
            optimizer.zero_grad()
            items(ids).sum().backward()
            optimizer.step()
    assert (items(IDS) == -2).all()


def test_rounds_merge_by_weight_and_never_step_buffers():
    def site(number):
        model = nn.BatchNorm1d(1)
        rounds = ours.Rounds(model, server.connect(str(number)), outer=SGD(lr=2), compression="f16")
        for _ in rounds:
            with torch.no_grad():
                model.bias += 4 * number
                model.running_var.fill_(4.0 * number)
                model.num_batches_tracked += 1 + number
            result = rounds.sync(weight=1 + 2 * number)
        return result, model.bias.item(), model.running_var.item(), model.num_batches_tracked.item()

    with (
        paramserve.Server(consistency="rounds", workers=2, rounds=1) as server,
        ThreadPoolExecutor() as pool,
    ):
        assert list(pool.map(site, [0, 1])) == [((0, ["0", "1"], True), 6, 3, 2)] * 2


def test_a_bfloat16_site_that_changes_nothing_leaves_the_model_and_a_late_one_catches_up():
    with paramserve.Server(consistency="rounds", workers=2, deadline=0) as server:
        models, clients = (
            [nn.Linear(8, 8), nn.Linear(8, 8).bfloat16()],
            [server.connect(), server.connect()],
        )
        first = models[0].weight.detach().clone()
        late, narrow = map(ours.Rounds, models, clients)
        assert all(narrow.sync().accepted for _ in range(3))
        nn.init.zeros_(models[0].weight)
        assert (late.sync(), late.round) == ((0, [], False), 3)
        assert models[0].weight.equal(first)


def test_a_groups_options_reach_its_embeddings_and_an_integer_that_falls_stays_local(client):
    model = nn.Sequential(ours.Embedding(client, "items", 1, SGD(lr=1), init=None), nn.Linear(1, 1))
    model.register_buffer("pointer", torch.tensor(0))
    optimizer = ours.Optimizer(
        model, client, SGD(), [{"params": model.named_parameters(), "lr": 0}]
    )
    for step in range(1, 8):
        model.pointer.add_(1).remainder_(3)
        model(IDS).sum().backward()
        optimizer.step()
        assert model.pointer == step % 3 and not model[0](IDS).any()


def test_a_frozen_parameter_loads_its_table_and_a_readers_fetch_serves_once(server, client):
    trained, later = nn.Linear(2, 1), nn.Linear(2, 1)
    ours.Optimizer(trained, client, SGD())
    later.weight.requires_grad_(False)
    ours.Optimizer(later, server.connect(), SGD())
    assert later.weight.equal(trained.weight)

    client.create_rows("items", 1, SGD())
    evaluator = ours.Embedding(client.reader(), "items", 1)
    ours.fetch({evaluator: IDS})
    client.assign_rows("items", [0], [[5]])
    assert [evaluator(IDS[0]).item() for _ in range(2)] == [0, 5]
