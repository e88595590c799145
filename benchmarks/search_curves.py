"""Trains small networks over a grid for 27 epochs, and caches their learning curves.

Run it by itself to build the cache; the search benchmark otherwise does so when it first needs them.
"""

import itertools

import numpy as np
from search_problems import CACHE, Table

EPOCHS = 27
DATASETS = ["digits", "breast_cancer", "diabetes", "friedman"]
GRID = {
    "activation": ["relu", "tanh"],
    "batch_size": [16, 48, 144],
    "width": [8, 20, 50],
    "momentum": [0.0, 0.6, 0.9],
    "init_scale": [0.1, 0.5, 2.0],
    "weight_decay": [1e-5, 1e-3, 1e-2, 1e-1],
    "learning_rate": np.logspace(-3, 0, 8).tolist(),
}
_TRAINED_TOGETHER = ["momentum", "init_scale", "weight_decay", "learning_rate"]
_DIVERGED = 1e3


def _dataset(name):
    """Standardised inputs, targets as columns, and whether they are classes."""
    from sklearn import datasets

    if name == "friedman":
        x, y = datasets.make_friedman1(800, noise=0.5, random_state=0)
    else:
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(x))[:800]
    x, y, classes = x[order], y[order], name in ("digits", "breast_cancer")
    targets = np.eye(y.max() + 1)[y] if classes else ((y - y.mean()) / y.std())[:, None]
    return ((x - x.mean(0)) / (x.std(0) + 0.1 * x.std(0).mean())).astype("f4"), targets.astype("f4"), classes


def _forward(weights, x, activation, classes):
    hidden = x @ weights[0] + weights[1]
    hidden = np.maximum(hidden, 0) if activation == "relu" else np.tanh(hidden)
    output = hidden @ weights[2] + weights[3]
    if classes:
        output = np.exp(output - output.max(axis=-1, keepdims=True))
        output /= output.sum(axis=-1, keepdims=True)
    return hidden, output


def _train(data, activation, batch_size, width):
    """The validation loss after each epoch, for a stack of one-layer networks trained side by side by SGD."""
    x, y, classes = data
    settings = np.array(list(itertools.product(*(GRID[name] for name in _TRAINED_TOGETHER))), dtype="f4")
    momentum, scale, decay, rate = settings.T[:, :, None, None]
    generator, models, split = np.random.default_rng(width), len(settings), len(x) * 3 // 5
    weights = []
    for fan_in, fan_out in ((x.shape[1], width), (width, y.shape[1])):
        drawn = generator.standard_normal((models, fan_in, fan_out), dtype="f4")
        weights += [drawn * scale / fan_in**0.5, np.zeros((models, 1, fan_out), dtype="f4")]
    velocities, curves = [np.zeros_like(weight) for weight in weights], []
    for _ in range(EPOCHS):
        for batch in np.array_split(generator.permutation(split), max(1, split // batch_size)):
            hidden, output = _forward(weights, x[batch], activation, classes)
            error = (output - y[batch]) / len(batch)
            back = (error @ weights[2].swapaxes(1, 2)) * (
                hidden > 0 if activation == "relu" else 1 - hidden**2
            )
            gradients = [
                x[batch].T @ back,
                back.sum(1)[:, None],
                hidden.swapaxes(1, 2) @ error,
                error.sum(1)[:, None],
            ]
            for weight, velocity, gradient in zip(weights, velocities, gradients, strict=True):
                velocity *= momentum
                velocity += gradient + decay * weight
                weight -= rate * velocity
        for array in weights + velocities:
            array[np.abs(array) < 1e-12] = 0  # Denormal numbers are very slow.
        output = _forward(weights, x[split:], activation, classes)[1]
        losses = -y[split:] * np.log(output + 1e-12) if classes else (output - y[split:]) ** 2
        curves.append(losses.sum(axis=2).mean(axis=1))
    return np.fmin(np.array(curves).T, _DIVERGED)


def curve_table(name):
    path = CACHE / f"curves-{name}.npy"
    if not path.exists():
        data = _dataset(name)
        shapes = itertools.product(GRID["activation"], GRID["batch_size"], GRID["width"])
        with np.errstate(all="ignore"):
            curves = np.array([_train(data, *shape) for shape in shapes], dtype=float)
        CACHE.mkdir(exist_ok=True)
        np.save(path, curves.reshape(*map(len, GRID.values()), EPOCHS))
    return Table(name, "curves", ["choice"] + ["int"] * (len(GRID) - 1), np.load(path))


if __name__ == "__main__":
    for dataset in DATASETS:
        values = curve_table(dataset).values
        print(
            f"{dataset}: {values.size} curves, best loss {values.min():.4f}, median {np.median(values):.4f}"
        )
