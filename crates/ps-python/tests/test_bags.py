"""`EmbeddingBagCollection` beside `nn.EmbeddingBag`, on the host and by the route to a GPU."""

import copy
import random
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import paramserve
import paramserve.torch as ours
from paramserve import SGD, Adagrad, InvalidArgument
from paramserve.torch import EmbeddingBagCollection, Jagged

ROWS, PADDING = 40, 3
IDS = torch.arange(ROWS)


@pytest.fixture(params=["cpu", "staged", "cuda"])
def device(request, monkeypatch):
    """The mode "staged" sends tensors of the CPU through the copies and the kernels that a GPU's take."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("this machine has no CUDA device")
    if request.param == "staged":
        for name, module in list(sys.modules.items()):
            if name.startswith("paramserve.") and hasattr(module, "is_on_host"):
                monkeypatch.setattr(module, "is_on_host", lambda _: False)
        monkeypatch.setattr(ours._transfer, "_BUCKET_VALUES", 50)
    torch.manual_seed(0)
    return "cuda" if request.param == "cuda" else "cpu"


class Reference(nn.Module):
    """A collection's twin in plain PyTorch, whose features take (ids, offsets, weights)."""

    def __init__(self, bags, features, modes):
        super().__init__()
        self.features, self.modes = features, modes
        self.tables = {
            name: bags.embedding_bags[name].to_module(IDS) for name in bags.embedding_bags
        }
        self.registered = nn.ModuleList(self.tables.values())

    def forward(self, batch):
        pooled = []
        for feature, table in self.features.items():
            module = self.tables[table]
            module.mode = self.modes[feature]
            pooled.append(module(*batch[feature]))
        return torch.cat(pooled, 1)


def random_bags(dice, samples, mode, device):
    """Returns one feature's bags in a random form, and the same as arguments of PyTorch's module."""
    form = dice.choice(["vector", "matrix", "offsets", "lengths"])
    sizes = {"vector": [1] * samples, "matrix": [dice.randrange(4)] * samples}
    lengths = torch.tensor(sizes.get(form, [dice.randrange(5) for _ in range(samples)]), dtype=int)
    ids = torch.randint(ROWS, (int(lengths.sum()),), dtype=dice.choice([torch.int32, torch.int64]))
    ids, lengths = ids.to(device), lengths.to(device)
    offsets, weights = lengths.cumsum(0) - lengths, [None, None]
    if mode == "sum" and form in ("offsets", "lengths") and dice.random() < 0.6:
        weights = [one.requires_grad_() for one in torch.randn(len(ids)).to(device).repeat(2, 1)]
    given = {
        "vector": ids,
        "matrix": ids.view(samples, len(ids) // samples) if form == "matrix" else None,
        "offsets": (ids, offsets) if weights[0] is None else (ids, offsets, weights[0]),
        "lengths": Jagged(ids, lengths=lengths, weights=weights[0]),
    }[form]
    return given, (ids.long(), offsets, weights[1]), weights


@pytest.mark.parametrize("seed", range(12))
def test_every_form_of_bag_gives_pytorchs_outputs_and_rows(client, device, seed):
    dice = random.Random(seed)
    torch.manual_seed(seed)
    widths = {table: dice.choice([1, 3, 8, 8, 32, 125]) for table in ("a", "items", "b.c")}
    features = dict(zip("uvwxy", [*widths, *dice.choices(list(widths), k=2)], strict=True))
    features = dict(dice.sample(list(features.items()), 5))
    choices = ["sum", "sum", "mean", "max"][: 4 if seed % 4 == 0 else 3]
    modes = {feature: dice.choice(choices) for feature in features}
    options = {"lr": 0.1, "initial_accumulator_value": 0.1}
    bags = EmbeddingBagCollection(
        client,
        widths,
        Adagrad(**options),
        mode=modes,
        features=features,
        padding_idx={"items": PADDING},
    ).to(device)
    reference = Reference(bags, features, modes)
    optimizers = [
        ours.Optimizer(bags, client),
        torch.optim.Adagrad(reference.parameters(), **options),
    ]
    for _ in range(6):
        samples = dice.choice([1, 7, 300])
        drawn = {name: random_bags(dice, samples, modes[name], device) for name in features}
        given, plain = ({name: one[side] for name, one in drawn.items()} for side in (0, 1))
        if dice.random() < 0.5:
            ours.fetch({bags: given})
        outputs = [bags(given), reference(plain)]
        assert_close(*outputs, atol=1e-5, rtol=1e-5)
        slope = torch.randn_like(outputs[0]) / samples
        for output, optimizer in zip(outputs, optimizers, strict=True):
            optimizer.zero_grad()
            output.backward(slope)
            optimizer.step()
        for *_, (own, theirs) in drawn.values():
            if own is not None and len(own):
                assert_close(own.grad, theirs.grad, atol=1e-5, rtol=1e-5)
    for table in widths:
        trained = bags.embedding_bags[table].to_module(IDS).weight
        assert_close(trained, reference.tables[table].weight, atol=1e-5, rtol=0)
    assert not client.lookup_rows("items", [PADDING])[1].any()


def small(client, **options):
    return EmbeddingBagCollection(client, {"user": 2, "item": 3}, SGD(lr=0.5), **options)


@pytest.mark.parametrize("set_to_none", [True, False])
def test_a_collection_takes_part_in_scaling_accumulation_and_clipping(client, device, set_to_none):
    bags, head = small(client).to(device), nn.Linear(5, 1).to(device)
    names = {"user": "user", "item": "item"}
    plain = Reference(bags, names, dict.fromkeys(names, "sum"))
    models = [nn.Sequential(bags, head), nn.Sequential(plain, copy.deepcopy(head))]
    optimizers = [
        ours.Optimizer(models[0], client, SGD(lr=0.5)),
        torch.optim.SGD(models[1].parameters(), lr=0.5),
    ]
    steps, norms = torch.randint(ROWS, (5, 3, 2, 8, 2), device=device), [[], []]
    for model, optimizer, seen in zip(models, optimizers, norms, strict=True):
        scaler = torch.amp.GradScaler(device)
        for step, parts in enumerate(steps):
            optimizer.zero_grad(set_to_none)
            for part in parts:
                loss = model({name: (ids, None) for name, ids in zip(names, part, strict=True)})
                scaler.scale(loss.square().mean() * (torch.inf if step == 2 else 1)).backward()
            scaler.unscale_(optimizer)
            seen.append(nn.utils.clip_grad_norm_(model.parameters(), 0.7).nan_to_num(0, 0))
            scaler.step(optimizer)
            scaler.update()
    assert_close(*norms)
    everything = dict.fromkeys(names, (IDS[:, None].to(device), None))
    assert_close(*[model(everything) for model in models])
    assert client.stats()["version"] == 4


def train_a_step(bags, optimizer, batch):
    optimizer.zero_grad()
    bags(batch).square().sum().backward()
    optimizer.step()


def test_a_collection_is_saved_loaded_and_copied_with_its_optimizer(any_client):
    make = lambda client: EmbeddingBagCollection(
        client, {"items": 2, "training": 1, "a.b": 3}, Adagrad(lr=0.1)
    )
    bags, batch = make(any_client), dict.fromkeys(["items", "training", "a.b"], IDS[:9].view(3, 3))
    optimizer = ours.Optimizer(bags, any_client)
    train_a_step(bags, optimizer, batch)
    ours.fetch({bags: batch})
    saved, twin, before = (
        [bags.state_dict(), optimizer.state_dict()],
        copy.deepcopy(bags),
        bags(batch),
    )
    assert "embedding_bags.items.rows" in saved[0]
    train_a_step(bags, optimizer, batch)
    assert torch.equal(twin(batch), before)
    with paramserve.Server() as server:
        resumed = make(client := server.connect())
        other = ours.Optimizer(resumed, client)
        ours.fetch({resumed: batch})
        resumed.load_state_dict(saved[0])
        other.load_state_dict(saved[1])
        train_a_step(resumed, other, batch)
        assert torch.equal(resumed(batch), bags(batch))


def test_a_copy_keeps_the_first_values_of_tables_that_have_swapped_names(client):
    for table in "ab":
        client.create_rows(table, 2, SGD(), init=paramserve.Normal())
    for old, new in ("ac", "ba", "cb"):
        client.rename(old, new)
    bags, batch = EmbeddingBagCollection(client, {"a": 2, "b": 2}), {"a": IDS, "b": IDS}
    assert torch.equal(copy.deepcopy(bags)(batch), bags(batch))


def test_each_step_is_one_pull_of_distinct_rows_and_a_changed_batch_gets_its_own(device):
    with paramserve.Server(consistency="sync", workers=1) as server:
        bags = small(client := server.connect(), init=None).to(device)
        optimizer, ids = ours.Optimizer(bags, client), torch.tensor([5, 5, -9])
        batch, seen = {"user": ids, "item": ids}, []
        for _ in range(3):
            ours.fetch({bags: batch}, steps_ahead=1)
            optimizer.zero_grad()
            seen.append(bags(batch))
            seen[-1].sum().backward()
            optimizer.step()
        assert [one[:, 0].tolist() for one in seen] == [[0, 0, 0], [-1, -1, -0.5], [-2, -2, -1]]
        assert bags({"user": ids[2:], "item": ids[:1]}).tolist() == [[-1.5] * 2 + [-3] * 3]
        stats = client.stats()
        assert (stats["weights_pulled"], stats["bytes_pushed"]) == (4, 3 * 2 * 5 * 4)
        ids[0] = 6
        assert bags(batch)[:, 0].tolist() == [0, -3, -1.5]


def test_results_have_the_same_bits_on_any_number_of_threads(client):
    bags, results = EmbeddingBagCollection(client, {"one": 48}, SGD()), []
    ids, slope, threads = (
        torch.randint(5000, (3000, 9)),
        torch.randn(3000, 48),
        torch.get_num_threads(),
    )
    for count in (1, 2, 5):
        torch.set_num_threads(count)
        bags.zero_grad()
        (pooled := bags({"one": ids})).backward(slope)
        results.append([pooled, bags.embedding_bags["one"].rows.grad])
    torch.set_num_threads(threads)
    assert_close(results[:2], results[1:], atol=0, rtol=0)


def test_frozen_tables_empty_batches_and_gradients_of_weights_alone(client, device):
    client.create_rows("user", 2, SGD(), init=paramserve.Normal())
    bags = EmbeddingBagCollection(client, {"user": 2, "item": 3}, {"user": None, "item": SGD()})
    optimizer, ids = ours.Optimizer(bags.to(device), client), IDS[:4].to(device)
    train_a_step(bags, optimizer, {"user": ids[:0], "item": ids[:0]})
    weights = torch.ones(4, 1, requires_grad=True, device=device)
    pooled = bags({"user": ids, "item": (ids[:, None], None, weights)})
    (slope,) = torch.autograd.grad(pooled.sum(), weights, retain_graph=True)
    assert_close(slope[:, 0], pooled[:, 2:].sum(1))
    assert all(one.grad is None or not one.grad.numel() for one in bags.parameters())
    pooled.sum().backward()
    optimizer.step()
    assert [table["rows"] for table in client.stats()["tables"]] == [0, 4]


@pytest.mark.parametrize(
    ("bags", "message"),
    [
        (IDS[:3], "it has 3 bags, and the first feature has 2"),
        (IDS[:2].float(), "ids must be integers"),
        (IDS[:8].view(2, 2, 2), r"\[batch\] or \[batch, bag\]"),
        ((IDS[:3], torch.tensor([1, 2])), "offsets must start at 0"),
        ((IDS[:3], torch.tensor([0, 4])), "not exceed the number of ids, which is 3"),
        ((IDS[:3], torch.tensor([0, -1])), "cannot be negative"),
        (Jagged(IDS[:3], lengths=torch.tensor([1, 1])), "its bags hold 2 ids, and it has 3"),
        (Jagged(IDS[:3], lengths=torch.tensor([2**40, 1])), r"2\^32"),
        ((IDS[:2], IDS[:2], torch.ones(3)), "weights must be floats of the ids' shape"),
        ((IDS[:2], IDS[:2], torch.ones(2)), "only a sum can take weights"),
        ("text", "expected a tensor of ids"),
    ],
)
def test_bad_bags_are_refused_with_their_features_name(client, bags, message):
    with pytest.raises(InvalidArgument, match=f"feature .item.: .*{message}"):
        small(client, mode="mean")({"user": IDS[:2], "item": bags})


def test_missing_and_unknown_names_are_refused(client):
    for call, message in [
        (lambda: small(client)({"user": IDS}), r"lacks \['item'\]"),
        (lambda: small(client)({"user": IDS, "item": IDS, "x": IDS}), r"also has \['x'\]"),
        (lambda: small(client, features={"a": "user"}), "each table needs a feature"),
        (lambda: small(client, padding_idx={"itme": 0}), r"also has \['itme'\]"),
        (lambda: small(client, mode="median"), "mode must be"),
    ]:
        with pytest.raises(InvalidArgument, match=message):
            call()


def test_a_bag_takes_a_last_offset_as_pytorchs_does(client):
    bag = ours.EmbeddingBag(client, "items", 2, SGD(), include_last_offset=True)
    offsets = torch.tensor([0, 2, 2, 5])
    assert_close(bag(IDS[:5], offsets), bag.to_module(IDS)(IDS[:5], offsets))


def test_text_ids_have_the_keys_of_xxh3_in_the_shape_given():
    # From the reference implementation, through its `xxhash` package.
    expected = np.array(
        [0x2D06800538D394C2, 0xE169A12774E2CAA9, 0x5DA81D070CE09F6E, 0xA5D1B4607DC83554], np.uint64
    ).view(np.int64)
    texts = ["", "u17", "ü", "x" * 300]
    for ids in (texts, np.array(texts), iter(texts), [text.encode() for text in texts]):
        assert (keys := paramserve.hash_ids(ids)).dtype == np.int64 and (keys == expected).all()
    assert (paramserve.hash_ids([texts[:2], texts[2:]]) == expected.reshape(2, 2)).all()
    assert paramserve.hash_ids("u17") == expected[1] and paramserve.hash_ids([]).shape == (0,)
    for bad in ([17], ["a", None], ["\ud800"], [["a"], []]):
        with pytest.raises(InvalidArgument):
            paramserve.hash_ids(bad)
