import importlib
import math

import pytest
from findings_helpers import ASHA, ROOT, noise, run, simulate

import tune
from tune.analysis.edges import edge_notes
from tune.analysis.summary import closing_summary

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def advice_for(analysis):
    return edge_notes(analysis.view)


def run_points(folder, train, space, points):
    searcher = tune.search.BasicVariantGenerator(points_to_evaluate=points)
    return run(folder, train, space, search_alg=searcher, num_samples=len(points))


@pytest.mark.parametrize(
    ("domain", "mode", "advice"),
    [
        (tune.loguniform(1e-4, 1e-2), "max", "upper edge of its range. Try loguniform(0.0001, 0.1)."),
        (tune.loguniform(1e-4, 1e-2), "min", "lower edge of its range. Try loguniform(1e-05, 0.01)."),
        (tune.uniform(-2, 3), "min", "Try uniform(-7.0, 3)."),
        (tune.uniform(0.5, 0.9), "max", "Try uniform(0.5, 0.95)."),
        (tune.randint(1, 5), "max", "Try randint(1, 9)."),
        (tune.qrandint(32, 64, 8), "min", "Try qrandint(8, 64, 8)."),
        (tune.choice([64, 16, 32]), "max", "Try adding 128."),
        (tune.grid_search([0.001, 0.01, 0.1]), "min", "Try adding 0.0001."),
        (tune.grid_search([2, 3, 4]), "max", "Try adding 5."),
        (tune.uniform(0, 0.5), "min", None),
        (tune.uniform(0, 1), "max", None),
        (tune.randint(1, 5), "min", None),
        (tune.choice([1, 2]), "max", None),
        (tune.randn(), "max", None),
    ],
)
def test_a_best_value_at_an_edge_is_flagged_unless_the_edge_is_natural(tmp_path, domain, mode, advice):
    analysis = run(tmp_path, lambda config: config["x"], {"x": domain}, num_samples=30, mode=mode, seed=1)
    summary = closing_summary(analysis.view, has_tensorboard=False)
    assert advice in summary if advice else "edge of" not in summary


def test_inner_optima_and_dummies_are_not_flagged(tmp_path):
    config = {name: tune.uniform(2, 3) for name in ["x", *(f"dummy{number}" for number in range(100))]}
    analysis = run(tmp_path, lambda config: abs(config["x"] - 2.5), config, num_samples=30)
    summary = closing_summary(analysis.view, has_tensorboard=False)
    assert "The best x," not in summary and "edge of" not in summary


@pytest.mark.parametrize("seed", range(10))
def test_equal_scores_give_no_advice(tmp_path, seed):
    space = {"c": tune.loguniform(0.1, 10), "depth": tune.choice([2, 4, 8])}
    assert not advice_for(run(tmp_path, lambda config: 0.5, space, num_samples=10, seed=seed))


def test_the_highest_value_tried_is_not_the_edge(tmp_path):
    points = [{"c": 3.2 * 0.8**power} for power in range(15)]
    assert not advice_for(run_points(tmp_path, lambda c: -c["c"], {"c": tune.loguniform(0.1, 10)}, points))


def test_a_plateau_that_reaches_the_edge_gives_no_advice(tmp_path):
    points = [{"x": 3 - step / 40} for step in range(41)]
    assert not advice_for(
        run_points(tmp_path, lambda c: -min(c["x"], 2.8), {"x": tune.uniform(2, 3)}, points)
    )


def test_a_lucky_best_at_the_edge_gives_no_advice_if_the_trend_turns_before_it(tmp_path):
    def train(config):
        return -1 if config["x"] == 3 else abs(config["x"] - 2.7)

    points = [{"x": 3 - step / 60} for step in range(61)]
    assert not advice_for(run_points(tmp_path, train, {"x": tune.uniform(2, 3)}, points))


def test_a_parameter_that_only_moved_along_with_another_is_not_flagged(tmp_path):
    points = [{"x": 2 + step / 40, "dummy": min(2 + (step + step % 4) / 40, 3)} for step in range(41)]
    space = {"x": tune.uniform(2, 3), "dummy": tune.uniform(2, 3)}
    [note] = advice_for(run_points(tmp_path, lambda config: -config["x"], space, points))
    assert note.startswith("The best x, 3, is at the upper edge")


def test_a_small_effect_is_found_beside_large_ones(tmp_path):
    def train(config):
        return -0.5 * config["x"] + math.log10(config["lr"]) ** 2 + (config["kind"] == "b") + 0.01 * noise()

    space = {"x": [2, 3, 4], "lr": [0.1, 0.3, 1, 3, 10], "kind": ["a", "b"]}
    analysis = run(tmp_path, train, {name: tune.grid_search(values) for name, values in space.items()})
    assert advice_for(analysis) == ["The best x, 4, is at the upper edge of its range. Try adding 5."]


def test_a_conditional_parameter_is_judged_where_it_was_in_use(tmp_path):
    space = {"model": tune.choice([{"c": tune.uniform(2, 3)}, {"depth": tune.uniform(2, 3)}])}
    [note] = advice_for(run(tmp_path, lambda config: config["model"].get("c", 9), space, num_samples=80))
    assert "model/c" in note and "lower edge" in note


def test_early_scores_are_no_evidence(tmp_path):
    def curve(config, step, previous):
        return {"loss": -config["x"] if step < 9 else 1.0}

    assert not advice_for(
        simulate(tmp_path, curve, {"x": tune.uniform(2, 3)}, num_samples=100, scheduler=ASHA)
    )


def ladder(folder, loss):
    """Each trial starts faster than all before it, so ASHA lets them finish, and then stops slow ones."""
    points = [{"x": 2 + step / 15} for step in range(16)] + [{"x": 2 + step / 40} for step in range(30)]
    return simulate(
        folder,
        lambda config, step, previous: {"loss": loss(config["x"] - 2, step)},
        {"x": tune.uniform(2, 3)},
        search_alg=tune.search.BasicVariantGenerator(points_to_evaluate=points),
        num_samples=len(points),
        scheduler=ASHA,
    )


def test_a_lead_that_has_all_but_gone_by_the_end_gives_no_advice(tmp_path):
    analysis = ladder(tmp_path, lambda x, step: math.exp(-(0.1 + x) * step))
    assert analysis.best_config == {"x": 3} and not advice_for(analysis)


def test_a_lead_that_lasts_gives_advice_under_a_scheduler_too(tmp_path):
    [note] = advice_for(ladder(tmp_path, lambda x, step: 1 / step - x))
    assert note.startswith("The best x, 3, is at the upper edge")


@pytest.mark.parametrize("search", ["random search, 30 trials", "TPE, 30 trials"])
def test_advice_is_seldom_false_and_often_given_where_it_is_true(monkeypatch, search):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    problems = importlib.import_module("random_problems")
    rates = problems.advice_rates(25, problems.ADVICE_CASES[search])
    assert max(rates["noise"], rates["none"], rates["inside"]) <= 0.05 and rates["edge"] >= 0.3
