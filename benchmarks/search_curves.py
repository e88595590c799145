"""Trains small networks and boosted trees over grids, and caches their learning curves.

Run it by itself to build the cache; the search benchmark otherwise does so when it first needs them.
"""

import itertools

import numpy as np
from search_problems import CACHE, Table

EPOCHS = 27
ROUNDS = 243
REPORTED = ["digits", "breast_cancer", "diabetes", "friedman", "boosting-classes"]
FOR_CHOOSING = ["classes", "wine", "friedman3", "boosting-friedman", "boosting-diabetes"]
GRID = {
    "activation": ["relu", "tanh"],
    "batch_size": [16, 48, 144],
    "width": [8, 20, 50],
    "momentum": [0.0, 0.6, 0.9],
    "init_scale": [0.1, 0.5, 2.0],
    "weight_decay": [1e-5, 1e-3, 1e-2, 1e-1],
    "learning_rate": np.logspace(-3, 0, 8).tolist(),
}
BOOSTING_GRID = {
    "learning_rate": np.logspace(-2, 0, 8).tolist(),
    "num_leaves": [2, 4, 8, 16],
    "min_data_in_leaf": [2, 6, 18, 54],
    "bagging_fraction": [0.4, 0.7, 1.0],
    "feature_fraction": [0.3, 0.6, 1.0],
    "lambda_l2": [0.0, 10.0],
}
_TRAINED_TOGETHER = ["momentum", "init_scale", "weight_decay", "learning_rate"]
_DIVERGED = 1e3


def _dataset(name):
    """Standardised inputs, targets as columns, and whether they are classes."""
    from sklearn import datasets

    if name == "friedman":
        x, y = datasets.make_friedman1(800, noise=0.5, random_state=0)
    elif name == "friedman3":
        x, y = datasets.make_friedman3(800, noise=0.05, random_state=0)
    elif name == "classes":
        x, y = datasets.make_classification(800, 12, n_informative=7, flip_y=0.03, random_state=0)
    else:
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(x))[:800]
    x, y, classes = x[order], y[order], y.dtype.kind == "i"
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


def _network_curves(data):
    shapes = itertools.product(GRID["activation"], GRID["batch_size"], GRID["width"])
    with np.errstate(all="ignore"):
        curves = np.array([_train(data, *shape) for shape in shapes], dtype=float)
    return curves.reshape(*map(len, GRID.values()), EPOCHS)


def _boosting_curves(data):
    """LightGBM's validation loss after each round."""
    import lightgbm

    x, y, classes = data
    split = len(x) * 3 // 5
    fixed = {"objective": "binary" if classes else "l2", "bagging_freq": 1, "num_threads": 1, "verbose": -1}
    binning = {"feature_pre_filter": False, "max_bin": 63, "verbose": -1}
    train = lightgbm.Dataset(x[:split], y[:split, -1], params=binning)
    valid = train.create_valid(x[split:], y[split:, -1], params=binning)
    curves = []
    for values in itertools.product(*BOOSTING_GRID.values()):
        booster = lightgbm.Booster(fixed | dict(zip(BOOSTING_GRID, values, strict=True)), train)
        booster.add_valid(valid, "valid")
        for _ in range(ROUNDS):
            booster.update()
            curves.append(booster.eval_valid()[0][2])
    return np.fmin(curves, _DIVERGED).reshape(*map(len, BOOSTING_GRID.values()), ROUNDS)


def curve_table(name):
    path = CACHE / f"curves-{name}.npy"
    is_boosting = name.startswith("boosting-")
    if not path.exists():
        data = _dataset(name.removeprefix("boosting-"))
        CACHE.mkdir(exist_ok=True)
        np.save(path, _boosting_curves(data) if is_boosting else _network_curves(data))
    kinds = ["int"] * len(BOOSTING_GRID) if is_boosting else ["choice"] + ["int"] * (len(GRID) - 1)
    return Table(name, "curves", kinds, np.load(path))


if __name__ == "__main__":
    for dataset in FOR_CHOOSING + REPORTED:
        values = curve_table(dataset).values
        print(f"{dataset}: {values.size} curves, best {values.min():.4f}, median {np.median(values):.4f}")
