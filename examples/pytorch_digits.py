"""A PyTorch network on scikit-learn's digits, with DataLoader workers. Weak trials are stopped early.

python examples/pytorch_digits.py
"""

import argparse

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tune


def network(width):
    return nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10))


def accuracy(model, images, labels):
    with torch.no_grad():
        return (model(images).argmax(dim=1) == labels).float().mean().item()


def train(config, training, validation):
    model = network(config["width"])
    optimizer = torch.optim.Adam(model.parameters(), lr=config["lr"])
    if checkpoint := tune.get_checkpoint():  # After an interruption or a failure.
        state = checkpoint.to_dict()
        model.load_state_dict(state["model"])
        # Only the "state": the rest holds the old learning rate, which PBT may have changed.
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state["optimizer"]["state"]})
    # The workers are children of the trial, and end with it.
    batches = DataLoader(training, config["batch_size"], shuffle=True, num_workers=2, persistent_workers=True)
    while True:  # Until the scheduler or `stop` ends it.
        for images, labels in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        score = accuracy(model, *validation.tensors)
        tune.report({"accuracy": score}, checkpoint=tune.Checkpoint.from_dict(state))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=20)
    parser.add_argument("--epochs", type=int, default=27)
    args = parser.parse_args()

    pixels, digits = load_digits(return_X_y=True)
    images, labels = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(digits)
    parts = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0)).split(1200)
    training = TensorDataset(images[parts[0]], labels[parts[0]])
    validation, test = (TensorDataset(images[part], labels[part]) for part in parts[1].chunk(2))

    analysis = tune.run(
        tune.with_parameters(train, training=training, validation=validation),
        config={
            "lr": tune.loguniform(1e-4, 1e-1),
            "width": tune.choice([32, 64, 128]),
            "batch_size": tune.choice([32, 64]),
        },
        metric="accuracy",
        mode="max",
        num_samples=args.samples,
        search_alg="auto",
        scheduler="auto",
        stop={"training_iteration": args.epochs},
        keep_checkpoints_num=1,
        name="pytorch_digits",
        seed=0,
    )
    best = network(analysis.best_config["width"])
    best.load_state_dict(analysis.best_checkpoint.to_dict()["model"])
    print(f"Accuracy on held-out digits: {accuracy(best, *test.tensors):.3f}")


if __name__ == "__main__":
    main()
