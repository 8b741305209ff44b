"""A 784-128-10 network in NumPy, and Fashion-MNIST dealt to sites with skewed labels."""

import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

BATCH, RATE, CLASSES = 32, 0.1, 10
Model = dict[str, NDArray[np.float32]]


class Images(NamedTuple):
    pixels: NDArray[np.float32]
    labels: NDArray[np.uint8]

    def pick(self, places: NDArray[np.intp] | slice) -> "Images":
        return Images(self.pixels[places], self.labels[places])


def read(folder: Path, split: str) -> Images:
    def values(name: str, header: int) -> NDArray[np.uint8]:
        packed = (folder / f"{split}-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    pixels = values("images-idx3", 16).reshape(-1, 784).astype(np.float32)
    return Images(pixels / np.float32(255) - np.float32(0.29), values("labels-idx1", 8))


def deal(images: Images, sites: int, random: np.random.Generator) -> list[Images]:
    """Deals each class to the sites in shares drawn from Dirichlet(0.5)."""
    limits = random.dirichlet([0.5] * sites, CLASSES).cumsum(axis=1)[images.labels]
    owners = (random.random((len(limits), 1)) > limits[:, :-1]).sum(axis=1)
    return [images.pick(np.flatnonzero(owners == site)) for site in range(sites)]


def first_model(random: np.random.Generator) -> Model:
    model = {}
    for layer, (inputs, outputs) in {"hidden": (784, 128), "output": (128, CLASSES)}.items():
        weight = random.uniform(-1, 1, (inputs, outputs)) / inputs**0.5
        model[layer], model[f"{layer}.bias"] = weight.astype("f4"), np.zeros(outputs, "f4")
    return model


def forward(
    model: Model, pixels: NDArray[np.float32]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    hidden = np.maximum(pixels @ model["hidden"] + model["hidden.bias"], 0)
    return hidden, hidden @ model["output"] + model["output.bias"]


def accuracy(model: Model, images: Images) -> float:
    return float(100 * (forward(model, images.pixels)[1].argmax(axis=1) == images.labels).mean())


def change_after_an_epoch(loaded: Model, images: Images, random: np.random.Generator) -> Model:
    """Trains a copy of `loaded` by SGD, and returns `loaded - trained`."""
    model = {name: values.copy() for name, values in loaded.items()}
    order = random.permutation(len(images.labels))
    for start in range(0, len(order) - BATCH + 1, BATCH):
        pixels, labels = images.pick(order[start : start + BATCH])
        hidden, scores = forward(model, pixels)
        error = np.exp(scores - scores.max(axis=1, keepdims=True))
        error /= error.sum(axis=1, keepdims=True)
        error[np.arange(BATCH), labels] -= 1
        error *= RATE / BATCH
        back = error @ model["output"].T * (hidden > 0)
        for layer, inputs, gradient in (("output", hidden, error), ("hidden", pixels, back)):
            model[layer] -= inputs.T @ gradient
            model[f"{layer}.bias"] -= gradient.sum(axis=0)
    return {name: loaded[name] - values for name, values in model.items()}
