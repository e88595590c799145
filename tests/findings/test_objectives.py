import math
import statistics

import pytest
from findings_helpers import ASHA, noise, run, simulate

import tune

BOTH = {"metric": ["error", "size"], "mode": ["min", "min"]}
SPACE = {"width": tune.uniform(0, 1), "waste": tune.uniform(0, 1)}


def trade_off(config, step=1, previous=None):
    return {"error": (1 - config["width"]) ** 2 + config["waste"] + 1 / step, "size": config["width"]}


def undominated(trials):
    points = {trial: (trial.last_result["error"], trial.last_result["size"]) for trial in trials}
    return {
        trial
        for trial, (error, size) in points.items()
        if not any(
            other != (error, size) and other[0] <= error and other[1] <= size for other in points.values()
        )
    }


@pytest.mark.parametrize("search_alg", [None, "tpe", "auto"])
@pytest.mark.parametrize("scheduler", [None, ASHA])
def test_the_front_is_the_undominated_trials(tmp_path, search_alg, scheduler):
    given = {name: value for name, value in (("search_alg", search_alg), ("scheduler", scheduler)) if value}
    space = {**SPACE, "luck": tune.uniform(0, 1)}

    def uneven(config, step, previous):
        """Without luck, a good searcher leaves the scheduler nothing to stop."""
        scores = trade_off(config, step)
        return {**scores, "error": scores["error"] + (config["luck"] * 7919) % 0.2}

    analysis = simulate(
        tmp_path, uneven, space, num_samples=30, stop={"training_iteration": 9}, **BOTH, **given
    )
    front = analysis.pareto_front
    assert set(front) == undominated(analysis.trials) and len(front) > 1
    assert front == sorted(front, key=lambda trial: trial.last_result["error"])
    assert any(trial.stop_reason == "scheduler" for trial in analysis.trials) == bool(scheduler)


def test_the_front_leaves_out_what_failed_diverged_or_breaks_a_constraint(tmp_path, capsys):
    rows = [(0.9, 5), (0.8, 2), (0.7, 3), (0.99, 50), (math.nan, 0), (1.0, 1), (0.8, 2)]

    def train(config):
        tune.report(dict(zip(("accuracy", "size"), rows[config["row"]], strict=True)))
        assert config["row"] != 5

    goal = {"metric": ["accuracy", "size"], "mode": ["max", "min"], "constraints": ["size <= 10"]}
    analysis = run(
        tmp_path, train, {"row": tune.grid_search(range(7))}, raise_on_failed_trial=False, verbose=1, **goal
    )
    assert [trial.config["row"] for trial in analysis.pareto_front] == [0, 1, 6]
    assert "has 3 trials.\n  trial_00000: accuracy=0.9, size=5 with row=0" in capsys.readouterr().out


def test_the_front_of_replicated_configs_is_by_their_means(tmp_path):
    errors = iter([1, 1, 0, 9])
    config = {"x": tune.grid_search([1, 2])}
    analysis = run(tmp_path, lambda _: {"error": next(errors), "size": 1}, config, seeds_per_config=2, **BOTH)
    assert [trial.config for trial in analysis.pareto_front] == [{"x": 1}]


def test_the_fronts_checkpoints_outlast_retention(tmp_path):
    def train(config):
        for step in (9, 2, 1):  # The first is the best by the first metric.
            tune.report(trade_off(config, step), checkpoint=tune.Checkpoint.from_dict({"step": step}))

    analysis = run(tmp_path, train, SPACE, num_samples=6, keep_checkpoints_num=1, **BOTH)
    assert {trial.checkpoint.to_dict()["step"] for trial in analysis.pareto_front} == {1}


def test_what_needs_one_objective_refuses_and_so_does_the_front_of_one(tmp_path):
    analysis = run(tmp_path, trade_off, SPACE, num_samples=4, **BOTH)
    for name in ("best_trial", "best_config", "best_result", "best_checkpoint"):
        with pytest.raises(tune.ConfigError, match="Use pareto_front"):
            getattr(analysis, name)
    assert analysis.get_best_trial("size") == analysis.pareto_front[-1]
    with pytest.raises(tune.ConfigError, match="single metric"):
        run(tmp_path, trade_off, SPACE, confirm=True, **BOTH)
    with pytest.raises(tune.ConfigError, match="single objective"):
        run(tmp_path, trade_off, SPACE, scheduler="median", **BOTH)
    with pytest.raises(tune.ConfigError, match="use best_trial"):
        _ = run(tmp_path, trade_off, SPACE, metric="error").pareto_front


def test_a_trial_that_breaks_a_constraint_is_neither_best_nor_a_finalist(tmp_path):
    def train(config):
        return {"loss": -config["size"] + 0.01 * noise(), "size": config["size"]}

    config = {"size": tune.grid_search([1, 2, 3])}
    analysis = run(tmp_path, train, config, constraints=["size <= 2"], confirm=True)
    assert analysis.best_config == {"size": 2} and list(analysis.verdict["config/size"]) == [2, 1]
    with pytest.warns(UserWarning, match="No trial meets the constraints"):
        assert run(tmp_path, train, config, constraints=["size < 1"], confirm=True).best_trial is None


@pytest.mark.parametrize("search_alg", ["tpe", "auto"])
def test_constraints_steer_the_search(tmp_path, search_alg):
    def usual_size(**options):
        analysis = run(
            tmp_path, trade_off, SPACE, metric="error", num_samples=40, search_alg=search_alg, **options
        )
        return statistics.median(trial.last_result["size"] for trial in analysis.trials[20:])

    assert usual_size(constraints=["size <= 0.3"]) < 0.35 and usual_size() > 0.6


@pytest.mark.parametrize("search_alg", ["tpe", "auto"])
def test_the_searcher_sees_the_mean_over_seeds(tmp_path, search_alg):
    seeds = []

    def train(config):
        """Either seed alone points far from the optimum of their mean, at 0.5."""
        seeds.append(tune.get_context().seed)
        return (config["x"] - 0.5) ** 2 + (3 if seeds[-1] == seeds[0] else -3) * config["x"]

    analysis = run(
        tmp_path, train, {"x": tune.uniform(0, 1)}, num_samples=30, seeds_per_config=2, search_alg=search_alg
    )
    assert len(analysis.trials) == 60 and analysis.best_config["x"] == pytest.approx(0.5, abs=0.05)
    assert sum(abs(trial.config["x"] - 0.5) < 0.2 for trial in analysis.trials[30:]) >= 18
