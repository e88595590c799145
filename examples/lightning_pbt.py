"""A Lightning module on scikit-learn's digits. PBT changes its learning rate as it trains.

python examples/lightning_pbt.py
"""

import argparse
import os

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

import tune
from tune.integration.pytorch_lightning import TuneReportCheckpointCallback
from tune.schedulers import PopulationBasedTraining


class Classifier(lightning.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.lr = lr
        self.layers = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=self.lr, momentum=0.9)

    def training_step(self, batch):
        images, labels = batch
        return nn.functional.cross_entropy(self.layers(images), labels)

    def validation_step(self, batch):
        images, labels = batch
        self.log("accuracy", (self.layers(images).argmax(dim=1) == labels).float().mean())
        self.log("optimizer_lr", self.trainer.optimizers[0].param_groups[0]["lr"])


def train(config, training, validation):
    trainer = lightning.Trainer(
        max_epochs=-1,  # Until `stop` ends it.
        callbacks=[TuneReportCheckpointCallback(filename="model.ckpt")],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    checkpoint = tune.get_checkpoint()
    trainer.fit(
        Classifier(config["lr"]),
        DataLoader(training, batch_size=64, shuffle=True),
        DataLoader(validation, batch_size=512),
        ckpt_path=checkpoint and os.path.join(checkpoint.path, "model.ckpt"),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--population", type=int, default=6)
    parser.add_argument("--epochs", type=int, default=20)
    args = parser.parse_args()

    pixels, digits = load_digits(return_X_y=True)
    data = TensorDataset(torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(digits))
    training, validation = random_split(data, [0.75, 0.25], torch.Generator().manual_seed(0))

    rates = tune.loguniform(1e-3, 0.3)
    analysis = tune.run(
        tune.with_parameters(train, training=training, validation=validation),
        config={"lr": rates},
        metric="accuracy",
        mode="max",
        num_samples=args.population,
        scheduler=PopulationBasedTraining(
            time_attr="training_iteration",
            perturbation_interval=2,
            hyperparam_mutations={"lr": rates},
            synch=True,
        ),
        stop={"training_iteration": args.epochs},
        keep_checkpoints_num=2,
        name="lightning_pbt",
        seed=0,
    )
    print(analysis.pbt_schedule())


if __name__ == "__main__":
    main()
