"""A small scikit-learn network on the digits data, which digits.yaml tunes.

tune run examples/digits.yaml
python examples/digits.py tune_results/digits    # reloads the best checkpoint and scores it again
"""

import sys

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import tune

EPOCHS_PER_STEP = 2


def digits():
    """Training images, validation images, and the labels of each."""
    images, labels = load_digits(return_X_y=True)
    return train_test_split(images / 16, labels, test_size=0.25, stratify=labels, random_state=0)


def train(config):
    images, validation_images, labels, validation_labels = digits()
    if checkpoint := tune.get_checkpoint():
        model = checkpoint.to_dict()["model"]
    else:
        model = MLPClassifier(
            hidden_layer_sizes=[config["width"]] * config["depth"],
            activation=config["activation"],
            learning_rate_init=config["lr"],
            alpha=config["weight_decay"],
            batch_size=config["batch_size"],
        )  # It draws from numpy's global generator, which is seeded for each trial.
    while True:  # The scheduler or `stop` ends the trial.
        for _ in range(EPOCHS_PER_STEP):
            model.partial_fit(images, labels, classes=range(10))
        tune.report(
            {"accuracy": model.score(validation_images, validation_labels), "loss": model.loss_},
            checkpoint=tune.Checkpoint.from_dict({"model": model}),
        )


def check_best(experiment):
    checkpoint = tune.ExperimentAnalysis(experiment).best_checkpoint
    _, validation_images, _, validation_labels = digits()
    accuracy = checkpoint.to_dict()["model"].score(validation_images, validation_labels)
    reported = checkpoint.metrics["accuracy"]
    print(f"Reloaded {checkpoint.path}\nValidation accuracy: {accuracy:.2%} (reported: {reported:.2%})")
    if accuracy != reported:
        sys.exit("The checkpoint does not give the score that was reported with it.")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    check_best(sys.argv[1])
