"""XGBoost on the breast cancer data. Models of the results so far choose configs and stop trials.

python examples/xgboost_search.py
"""

import argparse

import xgboost
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import tune
from tune.integration.xgboost import TuneReportCheckpointCallback


def train(config, training, validation, rounds):
    booster, rounds_left = TuneReportCheckpointCallback.restore(rounds)  # After a pause or an interruption.
    xgboost.train(
        config,
        xgboost.DMatrix(*training),
        num_boost_round=rounds_left,
        xgb_model=booster,
        evals=[(xgboost.DMatrix(*validation), "valid")],
        verbose_eval=False,
        callbacks=[TuneReportCheckpointCallback({"loss": "valid-logloss"})],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=50)
    args = parser.parse_args()

    features, labels = load_breast_cancer(return_X_y=True)
    features, test_features, labels, test_labels = train_test_split(features, labels, random_state=0)
    split = train_test_split(features, labels, random_state=0)

    analysis = tune.run(
        tune.with_parameters(train, training=split[0::2], validation=split[1::2], rounds=args.rounds),
        config={
            "objective": "binary:logistic",
            "eta": tune.loguniform(0.01, 1),
            "max_depth": tune.randint(1, 9),
            "min_child_weight": tune.loguniform(0.1, 10),
            "subsample": tune.uniform(0.5, 1),
        },
        metric="loss",
        mode="min",
        num_samples=args.samples,
        search_alg="auto",
        scheduler="auto",
        name="xgboost_search",
        seed=0,
    )
    booster = TuneReportCheckpointCallback.get_model(analysis.best_checkpoint)
    is_right = (booster.predict(xgboost.DMatrix(test_features)) > 0.5) == test_labels
    print(f"Accuracy on held-out cases: {is_right.mean():.3f}")


if __name__ == "__main__":
    main()
