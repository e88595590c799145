"""Population based training of a small network on the digits data, against the same population without it.

python examples/pbt_digits.py --seeds 5
"""

import argparse
import statistics
import warnings

import numpy as np
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import tune
from tune.schedulers import PopulationBasedTraining

INTERVAL = 3
SPACE = {"learning_rate_init": tune.loguniform(1e-4, 1), "alpha": tune.loguniform(1e-5, 1)}


def split_digits():
    """Images and labels to train on, to compare trials on, and to test the winner on."""
    images, labels = load_digits(return_X_y=True)
    x, rest_x, y, rest_y = train_test_split(
        images / 16, labels, test_size=0.5, stratify=labels, random_state=0
    )
    valid_x, test_x, valid_y, test_y = train_test_split(
        rest_x, rest_y, test_size=0.5, stratify=rest_y, random_state=0
    )
    return {"train": (x, y), "valid": (valid_x, valid_y), "test": (test_x, test_y)}


def train(config, data):
    warnings.simplefilter("ignore", ConvergenceWarning)  # Each fit is one epoch.
    if checkpoint := tune.get_checkpoint():
        saved = checkpoint.to_dict()
        model, epoch = saved["model"], saved["epoch"]
    else:
        shuffler = np.random.RandomState(0)
        model = MLPClassifier(
            (64,), solver="sgd", batch_size=64, max_iter=1, warm_start=True, random_state=shuffler
        )
        epoch = 0

    # After loading, not before: a checkpoint holds the donor's learning rate, and the config the mutated one.
    model.set_params(**config)

    while True:
        model.fit(*data["train"])
        epoch += 1
        images, labels = data["valid"]
        result = {
            "loss": log_loss(labels, model.predict_proba(images)),
            "accuracy": model.score(images, labels),
        }
        state = {"model": model, "epoch": epoch}
        tune.report(result, checkpoint=tune.Checkpoint.from_dict(state) if epoch % INTERVAL == 0 else None)


def search(data, seed, *, with_pbt, population=8, epochs=30, **options):
    """One seed gives both kinds of run the same first generation."""
    pbt = PopulationBasedTraining(
        time_attr="training_iteration",
        perturbation_interval=INTERVAL,
        hyperparam_mutations=SPACE,
        synch=True,  # The result then depends on the seed alone.
    )
    return tune.run(
        tune.with_parameters(train, data=data),
        config=SPACE,
        metric="loss",
        mode="min",
        num_samples=population,
        scheduler=pbt if with_pbt else None,
        stop={"training_iteration": epochs},
        keep_checkpoints_num=1,
        seed=seed,
        name=f"digits_{'pbt' if with_pbt else 'fixed'}_seed{seed}",
        **options,
    )


def scores_on_test_set(analysis, data):
    model = analysis.best_checkpoint.to_dict()["model"]
    images, labels = data["test"]
    return log_loss(labels, model.predict_proba(images)), model.score(images, labels)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5, help="how many times to run the comparison")
    parser.add_argument("--storage-path", default="tune_results")
    arguments = parser.parse_args()
    data, rows, pbt_runs = split_digits(), [], []
    line = "{:>4}  {:10.4f} {:9.1%}  {:10.4f} {:9.1%}".format
    print("The winner on the test set\nseed  fixed loss  accuracy    PBT loss  accuracy")
    for seed in range(arguments.seeds):
        fixed, evolved = (
            search(data, seed, with_pbt=with_pbt, storage_path=arguments.storage_path, verbose=0)
            for with_pbt in (False, True)
        )
        pbt_runs.append(evolved)
        rows.append((*scores_on_test_set(fixed, data), *scores_on_test_set(evolved, data)))
        print(line(seed, *rows[-1]), flush=True)
    print(line("mean", *map(statistics.mean, zip(*rows, strict=True))))
    best = min(pbt_runs, key=lambda analysis: analysis.best_result["loss"])
    print(f"\nThe best winner's schedule:\n{best.pbt_schedule().to_string(index=False)}")


if __name__ == "__main__":
    main()
