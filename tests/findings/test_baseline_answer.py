"""Did tuning beat the baseline, by how much, and how surely?"""

import html
import json
import math
import statistics
from pathlib import Path

import pytest
from findings_helpers import ASHA, benchmark, noise, run, simulate, three
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import tune
from tune.core.ranking import Objective
from tune.executors import InlineExecutor
from tune.views.verdict import Finalist, Verdict

SIMULATIONS = benchmark()


def line(config):
    return {"loss": config["x"] + 0.05 * noise(config["x"]) + noise(), "size": -config["x"]}


def is_search():
    return int(tune.get_context().trial_id[-5:]) < 4


def answer(folder, trainable, x, capsys, **options):
    """The record, which the summary and a reopened experiment must agree with."""
    options = {"verbose": 1, "raise_on_failed_trial": False, **options}
    analysis = run(folder, trainable, three(), baseline={"x": x}, **options)
    found = analysis.gain_over_baseline
    assert found["summary"] in capsys.readouterr().out
    assert tune.ExperimentAnalysis(analysis.experiment_path).gain_over_baseline == found
    assert found["summary"].split(".")[0] in html.unescape(Path(analysis.report()).read_text())
    return analysis, found


@pytest.mark.parametrize(("mode", "x"), [("min", 9), ("max", -5)])
def test_the_gain_is_paired_by_seed(tmp_path, capsys, mode, x):
    analysis, found = answer(tmp_path, line, x, capsys, confirm={"top": 1}, mode=mode)
    assert found["outcome"] == "better" and found["summary"].startswith("Tuning beat the baseline.")
    assert list(analysis.verdict["is_baseline"]) == [False, True]
    assert (found["tuned_trial"], found["baseline_trial"]) == tuple(analysis.verdict.index)
    fresh = [trial.last_result["loss"] for trial in analysis.trials if trial.role == "confirmation"]
    gains = [abs(first - second) for first, second in zip(fresh[::2], fresh[1::2], strict=True)]
    assert (found["gain"], found["n"]) == (pytest.approx(statistics.mean(gains)), 5)
    assert (found["low"], found["high"]) == pytest.approx(stats.ttest_1samp(gains, 0).confidence_interval())
    gain = abs(analysis.best_config["x"] - x)
    assert gain - 0.2 < found["low"] < gain < found["high"] < gain + 0.2


def test_luck_in_the_search_is_told_from_a_real_gain(tmp_path, capsys):
    def lucky(config):
        return 0.05 * noise(config["x"]) + (config["x"] == 5) * (3 if is_search() else 1)

    _, found = answer(tmp_path, lucky, 5, capsys)
    assert (found["outcome"], found["low"], found["n"]) == ("unconfirmed", None, 0)
    assert "That gain includes luck." in found["summary"] and "confirm=True" in found["summary"]
    _, found = answer(tmp_path, lucky, 5, capsys, confirm=True, resume=True)
    assert (found["search_gain"], found["gain"]) == pytest.approx((3, 1), abs=0.2)
    assert f"of which about {found['search_gain'] - found['gain']:.2f} was luck" in found["summary"]


def test_a_gain_that_was_all_luck_is_a_tie(tmp_path, capsys):
    analysis, found = answer(
        tmp_path,
        lambda config: noise(config["x"]) + 9 * (is_search() and config["x"] == 5),
        5,
        capsys,
        confirm=True,
    )
    assert found["outcome"] == "tied" and found["low"] < 0 < found["high"]
    assert analysis.verdict["tied_with_best"].all() and len(analysis.verdict) == 4


def test_the_baseline_can_win(tmp_path, capsys):
    analysis, found = answer(tmp_path, line, -9, capsys)
    assert found["summary"].startswith("Tuning did not beat the baseline.") and found["gain"] < 0
    analysis, found = answer(tmp_path, line, -9, capsys, confirm=True, resume=True)
    assert found["outcome"] == "worse" and found["high"] < 0
    assert analysis.best_trial.is_baseline and analysis.best_config == {"x": -9}
    assert list(analysis.verdict["is_baseline"]) == [True, False, False]


@pytest.mark.parametrize("confirm", [False, True])
@pytest.mark.parametrize("x", [None, math.nan])
def test_a_baseline_without_a_score_is_named(tmp_path, capsys, x, confirm):
    analysis, found = answer(tmp_path, line, x, capsys, confirm=confirm)
    assert (found["outcome"], found["gain"]) == ("baseline_failed", None)
    assert not analysis.best_trial.is_baseline


@pytest.mark.parametrize("confirm", [False, True])
def test_a_baseline_that_breaks_a_constraint_cannot_win(tmp_path, capsys, confirm):
    analysis, found = answer(tmp_path, line, -9, capsys, confirm=confirm, constraints=["size <= 0"])
    assert found["summary"].startswith("The baseline breaks the constraint size <= 0, so it cannot win.")
    assert found["broken_constraints"] == ["size <= 0"] and found["gain"] < 0
    assert found["tuned_trial"] == analysis.best_trial.trial_id


def test_no_interval_is_claimed_if_the_seed_is_ignored(tmp_path, capsys):
    _, found = answer(tmp_path, lambda config: config["x"], 5, capsys, confirm=True)
    assert (found["outcome"], found["gain"], found["low"]) == ("unconfirmed", 4, None)
    assert "luck was not measured" in found["summary"]


def test_a_config_that_only_equals_it_does_not_displace_it(tmp_path, capsys):
    analysis, found = answer(tmp_path, lambda config: noise(), 5, capsys, confirm=True)
    assert (found["outcome"], found["gain"]) == ("tied", 0) and analysis.best_trial.is_baseline


def test_the_same_config_drawn_again_is_no_rival(tmp_path):
    analysis = run(tmp_path, line, {"x": tune.choice([1, 2])}, baseline={"x": 1}, num_samples=8, confirm=True)
    assert list(analysis.verdict["config/x"]) == [1, 2]
    assert analysis.gain_over_baseline["outcome"] == "worse"


@pytest.mark.parametrize(("x", "outcome"), [(5, "unconfirmed"), (0, "no_rival")])
def test_with_several_objectives_a_rival_must_dominate_it(tmp_path, capsys, x, outcome):
    def both(config):
        return {"loss": config["x"], "size": abs(config["x"] - 3)}

    _, found = answer(tmp_path, both, x, capsys, metric=["loss", "size"], mode=["min", "min"])
    assert found["outcome"] == outcome and "confirm" not in found["summary"]
    assert (found["gain"], found["other_objectives"][0]["gain"]) == ((4, 0) if x else (None, None))


def test_in_the_search_only_seeds_that_both_finished_count(tmp_path, capsys):
    def fails_once(config):
        assert tune.get_context().trial_id != "trial_00000"
        return config["x"] + 100 * noise()

    _, found = answer(tmp_path, fails_once, 5, capsys, seeds_per_config=3)
    assert found["gain"] == pytest.approx(4)


def curve(config, step, previous):
    return {"loss": config["x"] + 1 / step}


def test_an_early_score_is_not_set_against_a_final_one(tmp_path):
    found = simulate(tmp_path, curve, three(), baseline={"x": 0}, scheduler=ASHA).gain_over_baseline
    assert found["outcome"] == "no_rival" and "No other config was trained in full." in found["summary"]
    options = {"stop": {"training_iteration": 9}, "time_budget_s": 3, "name": "cut"}
    found = simulate(tmp_path, curve, three(), baseline={"x": 5}, **options).gain_over_baseline
    assert (found["outcome"], found["gain"]) == ("baseline_unfinished", None)


def test_a_baseline_under_a_lower_limit_is_not_compared(tmp_path):
    def steps(config):
        for step in range(1, 9):
            tune.report({"loss": config["x"] + 1 / step})

    options = {"config": {"x": tune.uniform(0, 0.1)}, "baseline": {"x": 0}, "resume": True}
    found = run(tmp_path, steps, stop={"training_iteration": 1}, **options).gain_over_baseline
    assert found["summary"].startswith("Only the baseline has run.") and "num_samples" in found["summary"]
    found = run(tmp_path, steps, stop={"training_iteration": 5}, num_samples=3, **options).gain_over_baseline
    assert found["outcome"] == "baseline_unfinished" and "lower limit" in found["summary"]


def test_a_baseline_added_later_gets_the_finalists_seeds(tmp_path):
    before = run(tmp_path, line, three(), confirm=True)
    assert "is_baseline" not in before.verdict
    unconfirmed = run(tmp_path, line, three(), baseline={"x": 9}, resume=True).gain_over_baseline
    assert (unconfirmed["outcome"], unconfirmed["tuned_trial"]) == ("unconfirmed", before.best_trial.trial_id)
    after = run(tmp_path, line, three(), baseline={"x": 9}, confirm=True, resume=True)
    assert len(after.trials) == len(before.trials) + 1 + 5
    assert after.gain_over_baseline["outcome"] == "better"
    changed = run(tmp_path, line, three(), baseline={"x": 8}, confirm=True, resume=True).verdict
    assert list(changed["config/x"][changed["is_baseline"]]) == [8]


@pytest.mark.parametrize("depth", [-1, None, "auto", {"a": 1}])
def test_values_outside_the_ranges_mislead_nothing(tmp_path, capsys, depth):
    def fit(config):
        return {"loss": config["x"] + (config["depth"] != depth)}

    space = {"x": tune.uniform(0, 1), "depth": tune.randint(2, 9)}
    options = {"loggers": None, "verbose": 1, "num_samples": 22}
    analysis = run(tmp_path, fit, space, baseline={"x": 0, "depth": depth}, **options)
    assert analysis.best_config["depth"] == depth
    importance = analysis.importance()
    assert importance.attrs["trials"] == 21 and importance.index[0] == "x"
    page = Path(analysis.report()).read_text()
    assert "The baseline lies outside the ranges, so it is not drawn." in page
    assert list(analysis.results_df["is_baseline"]) == [True] + [False] * 21
    assert "Tuning did not beat the baseline" in analysis._repr_html_()


def test_an_export_says_how_it_compares(tmp_path):
    from tune.cli.findings import export_best

    def saves(config):
        tune.report(line(config), checkpoint=tune.Checkpoint.from_dict({}))

    analysis = run(tmp_path, saves, three(), baseline={"x": 9}, confirm=True)
    out = Path(export_best(analysis.experiment_path, tmp_path / "out"))
    assert json.loads((out / "provenance.json").read_text())["baseline"] == analysis.gain_over_baseline


@pytest.mark.parametrize(
    "case", ["10 finalists, the baseline without noise", "2 seeds, the baseline 5 times as noisy"]
)
def test_the_interval_holds_for_the_best_of_several(case):
    holds, plain_holds, claimed = SIMULATIONS.gain_rates(500, **SIMULATIONS.BASELINE_CASES[case])
    assert holds >= 0.94 and claimed <= 0.05
    assert plain_holds < (0.9 if case.startswith("10") else 0.98)


SCORES = st.dictionaries(st.integers(0, 3), st.integers(-5, 5).map(float))


@given(st.lists(SCORES, min_size=2, max_size=4))
def test_ties_agree_with_the_gain(scores):
    finalists = [Finalist(n, 0.0, True, each, 0, 0, [], n == 0) for n, each in enumerate(scores)]
    verdict = Verdict(Objective("loss", "min"), finalists, 4, None)
    low, _ = verdict.gain_intervals[0]
    if not math.isnan(low):
        assert verdict.tied[verdict.finalists.index(verdict.baseline)] == (low <= 0)


def test_a_run_that_is_still_to_confirm_is_not_told_to_pass_confirm(tmp_path):
    analysis = run(tmp_path, line, three(), baseline={"x": 5}, confirm=True)
    journal = Path(analysis.experiment_path) / "journal.jsonl"
    records = journal.read_text().splitlines(keepends=True)
    end_of_search = next(index for index, record in enumerate(records) if '"search_ended"' in record)
    journal.write_text("".join(records[:end_of_search]))
    summary = tune.ExperimentAnalysis(analysis.experiment_path).gain_over_baseline["summary"]
    assert summary.endswith("luck. Before the run finishes, it will measure the real gain on fresh seeds.")
    page = Path(tune.ExperimentAnalysis(analysis.experiment_path).report()).read_text()
    assert "it will train the leaders again" in page and "tune confirm" not in page


class WithoutSeeds(InlineExecutor):
    uses_seeds = False


@pytest.mark.parametrize(
    ("executor", "way"),
    [("local", "run `tune confirm DIR`"), ("inline", "confirm=True and resume=True"), (WithoutSeeds(), "")],
)
def test_only_a_way_to_confirm_that_works_is_advised(tmp_path, executor, way):
    ran = run(tmp_path, lambda config: {"loss": config["x"]}, three(), baseline={"x": 5}, executor=executor)
    analysis = tune.ExperimentAnalysis(ran.experiment_path)
    with pytest.raises(tune.TuneError, match="no verdict") as caught:
        _ = analysis.verdict
    page = Path(analysis.report()).read_text()
    assert ("<code>tune confirm DIR</code>" in page) == (executor == "local")
    page = page.replace("<code>", "`").replace("</code>", "`")
    for text in (analysis.gain_over_baseline["summary"], str(caught.value), page):
        assert way in text
        assert ("tune confirm" in text) == (executor == "local")
        assert ("confirm=True" in text) == bool(way)
