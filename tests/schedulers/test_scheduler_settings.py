import math

import numpy as np
import pandas as pd
import pytest
from scheduler_helpers import simulate

from tune.core.errors import ConfigError
from tune.schedulers import (
    PB2,
    ASHAScheduler,
    HyperBandScheduler,
    MedianStoppingRule,
    PopulationBasedTraining,
    PopulationBasedTrainingReplay,
    TrialScheduler,
)

STEPS = "training_iteration"


def pbt(**settings):
    return PopulationBasedTraining(**{"hyperparam_mutations": {"x": [0.1, 0.2]}, **settings})


@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (ASHAScheduler, {"reduction_factor": 1}, "reduction_factor must be a number above 1, not 1"),
        (ASHAScheduler, {"grace_period": 11, "max_t": 10}, r"grace_period \(11\) is above max_t \(10\)"),
        (ASHAScheduler, {"grace_period": 0}, "grace_period must be a number above 0"),
        (ASHAScheduler, {"max_t": math.inf}, "max_t"),
        (ASHAScheduler, {"max_t": "100"}, "max_t"),
        (ASHAScheduler, {"brackets": 1.5}, "brackets must be a whole number"),
        (ASHAScheduler, {"promote": "no"}, "promote must be True or False"),
        (ASHAScheduler, {"time_attr": None}, "time_attr"),
        (ASHAScheduler, {"mode": "mx"}, "Did you mean 'max'"),
        (HyperBandScheduler, {"reduction_factor": 0.5}, "reduction_factor"),
        (HyperBandScheduler, {"max_t": 0}, "max_t"),
        (MedianStoppingRule, {"min_samples_required": 0}, "min_samples_required"),
        (MedianStoppingRule, {"grace_period": math.nan}, "grace_period"),
        (pbt, {"hyperparam_mutations": None}, "nothing to change"),
        (pbt, {"hyperparam_mutations": ["lr"]}, "hyperparam_mutations must be a dict"),
        (
            pbt,
            {"hyperparam_mutations": {"a": {"b": 0.1}}},
            r"hyperparam_mutations\['a'\]\['b'\] must be a list",
        ),
        (pbt, {"hyperparam_mutations": {"a": []}}, r"hyperparam_mutations\['a'\]"),
        (pbt, {"quantile_fraction": 0.6}, "quantile_fraction must be a number of at least 0 and at most 0.5"),
        (pbt, {"resample_probability": 2}, "resample_probability"),
        (pbt, {"perturbation_interval": 0}, "perturbation_interval"),
        (pbt, {"perturbation_factors": 1.2}, "perturbation_factors"),
        (pbt, {"perturbation_factors": (1.2, -1)}, "perturbation_factors"),
        (pbt, {"custom_explore_fn": "explore"}, "custom_explore_fn"),
        (PB2, {}, "hyperparam_bounds"),
        (
            PB2,
            {"hyperparam_bounds": {"a": [2, 1]}},
            r"upper bound of hyperparam_bounds\['a'\] must be a number of at least 2",
        ),
        (PB2, {"hyperparam_bounds": {"a": [1, 2, 3]}}, "use PopulationBasedTraining"),
        (PopulationBasedTrainingReplay, {"source": 3}, "source must be"),
        (PopulationBasedTrainingReplay, {"source": pd.DataFrame({"step": [0]})}, "last_step"),
    ],
)
def test_a_bad_setting_is_refused_by_name(make, settings, message):
    with pytest.raises(ConfigError, match=message):
        make(**settings)


@pytest.mark.parametrize(
    ("scheduler", "options", "message"),
    [
        ("asha", {"metric": None, "mode": None}, "needs metric= and mode="),
        ({"type": "asha", "metric": "size"}, {}, "'size' is not a metric of the run.* its own mode="),
        ("hyperband", {"metric": ["loss", "size"], "mode": ["min", "min"]}, "needs a single objective"),
        (pbt(), {"num_samples": -1, "time_budget_s": 5}, "size of PopulationBasedTraining's population"),
        (pbt(hyperparam_mutations={"x": {"lr": [1, 2]}}), {}, "Give both the same nesting"),
    ],
)
def test_a_run_that_cannot_be_scheduled_starts_no_trial(tmp_path, scheduler, options, message):
    steps = []
    with pytest.raises(ConfigError, match=message):
        simulate(tmp_path, scheduler, lambda config, step, previous: steps.append(step), **options)
    assert not steps


def test_an_explore_function_must_return_the_config(tmp_path):
    scheduler = pbt(time_attr=STEPS, perturbation_interval=1, custom_explore_fn=lambda config: None)
    with pytest.raises(ConfigError, match="custom_explore_fn must return the new config"):
        simulate(tmp_path, scheduler, num_samples=2, stop={STEPS: 3})


def test_numpy_settings_become_plain_numbers():
    described = ASHAScheduler(max_t=np.int64(9), reduction_factor=np.float32(3)).describe()
    assert (type(described["max_t"]), type(described["reduction_factor"])) == (int, float)


@pytest.mark.parametrize(
    ("scheduler", "notice"),
    [
        (
            ASHAScheduler("training_iterations"),
            "'training_iterations' is missing. Did you mean 'training_iteration'?",
        ),
        (ASHAScheduler(max_t=4, brackets=5), "ASHA runs 2 brackets, not 5"),
        (ASHAScheduler(max_t=16, promote=True), "it takes 16 trials"),
        (ASHAScheduler(grace_period=5), "reaches 5. Lower grace_period."),
        (MedianStoppingRule(), "reaches 60. Lower grace_period, or count steps"),
        (pbt(), "reaches 60. Lower perturbation_interval"),
        (pbt(log_config=False), "log_config=False has no effect"),
        (pbt(time_attr="epoch"), "'epoch' is missing"),
    ],
)
def test_a_setting_that_cannot_take_effect_is_announced_once(tmp_path, capsys, scheduler, notice):
    simulate(tmp_path, scheduler, num_samples=3, stop={STEPS: 3}, verbose=1)
    assert " ".join("".join(capsys.readouterr()).split()).count(notice) == 1


def test_require_attrs_false_silences_the_notice(tmp_path, capsys):
    simulate(tmp_path, pbt(time_attr="epoch", require_attrs=False), stop={STEPS: 3}, verbose=1)
    assert "is missing" not in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("scheduler", "enough", "notice"),
    [(pbt(), 2, "population of one"), (MedianStoppingRule(STEPS, grace_period=1), 4, "needs 4 trials")],
)
def test_too_few_trials_to_compare_are_announced(tmp_path, capsys, scheduler, enough, notice):
    for count in (enough - 1, enough):
        simulate(tmp_path, scheduler, num_samples=count, stop={STEPS: 3})
        assert capsys.readouterr().err.count(notice) == (count < enough)


def test_a_schedulers_own_metric_is_one_name():
    with pytest.raises(ConfigError, match="takes a single metric"):
        ASHAScheduler(metric=["error", "size"], mode="min")


def test_secrets_among_a_schedulers_settings_stay_out_of_the_journal(tmp_path):
    class Remote(TrialScheduler):
        def __init__(self, api_key, servers, headers, tokenizer):
            super().__init__()
            self.api_key, self.servers, self.headers, self.tokenizer = api_key, servers, headers, tokenizer

    for secret in ("hunter2", "hunter3"):
        scheduler = Remote(secret, [f"db://me:{secret}@host/runs"], {"X-Auth-Token": secret}, "bert")
        simulate(tmp_path, scheduler, stop={STEPS: 1}, resume=True)
    journal = (tmp_path / "run" / "journal.jsonl").read_text()
    assert "hunter" not in journal and "@host/runs" in journal and "bert" in journal
