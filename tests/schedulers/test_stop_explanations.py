import math
import re
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scheduler_helpers import scripted, simulate

import tune
from tune.plugins import Reported
from tune.schedulers import (
    ASHAScheduler,
    Decision,
    HyperBandScheduler,
    MedianStoppingRule,
    Stop,
    TrialScheduler,
)
from tune.testing import SimulatedExecutor

STEPS = "training_iteration"


def explanations(run):
    return [trial.stop_explanation for trial in run.trials]


def flat(*losses, steps=4):
    return scripted(*([loss] * steps for loss in losses))


def test_asha_gives_the_rank_and_the_score_that_it_took_to_go_on(tmp_path):
    run = simulate(tmp_path, ASHAScheduler(max_t=4, reduction_factor=2), **flat(0.3, 0.1, 0.5, 0.4, math.nan))
    assert explanations(run) == [
        None,
        None,
        "At step 1 its loss was 0.5, which ranked 3rd of 3 trials. "
        "ASHA lets the best 1 in 2 go on, which took 0.1 or lower.",
        "At step 1 its loss was 0.4, which ranked 3rd of 4 trials. "
        "ASHA lets the best 1 in 2 go on, which took 0.3 or lower.",
        "At step 1 its loss was nan, so it had diverged.",
    ]


def test_a_maximised_metric_keeps_its_sign_and_a_clock_its_unit(tmp_path):
    scheduler = ASHAScheduler("time_total_s", grace_period=100)
    executor = SimulatedExecutor(1, step_time=65)
    run = simulate(tmp_path, scheduler, **flat(0.9, 0.7), mode="max", executor=executor)
    assert explanations(run)[1] == (
        "At 2 min 10 s of training its loss was 0.7, which ranked 2nd of 2 trials. "
        "ASHA lets the best 1 in 4 go on, which took 0.9 or higher."
    )


def test_asha_names_every_objective(tmp_path):
    def model(config, step, previous):
        return {"loss": config["x"], "size": 10 * config["x"]}

    goals = {"metric": ["loss", "size"], "mode": ["min", "min"]}
    run = simulate(tmp_path, ASHAScheduler(max_t=2), model, config={"x": tune.grid_search([1, 2])}, **goals)
    assert explanations(run)[1] == (
        "At step 1 its loss was 2 and its size was 20, which ranked 2nd of 2 trials. "
        "ASHA lets the best 1 in 4 go on."
    )


def test_a_trial_that_was_never_promoted_has_its_last_rank_until_a_resume_promotes_it(tmp_path):
    def run_with(*losses):
        scheduler = ASHAScheduler(max_t=2, reduction_factor=2, promote=True)
        config = {"x": tune.grid_search(losses)}
        return explanations(simulate(tmp_path, scheduler, config=config, resume=True))

    sentence = "At step 1 its loss was {}, which ranked {} of 3 trials. ASHA promotes the best 1 in 2."
    assert run_with(2, 1, 3) == [sentence.format(2, "2nd"), None, sentence.format(3, "3rd")]
    assert run_with(2, 1, 3, 4)[:2] == [None, None]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(-6, 6).map(lambda n: n / 4), min_size=4, max_size=14), st.sampled_from([2, 3]))
def test_ashas_figures_are_those_of_the_scores_so_far(losses, factor):
    with tempfile.TemporaryDirectory() as folder:
        run = simulate(folder, ASHAScheduler(max_t=2, reduction_factor=factor), **flat(*losses))
    for number, sentence in enumerate(explanations(run)):
        before = sorted(losses[:number])
        ahead = sum(loss < losses[number] for loss in before)
        places = max((number + 1) // factor, 1)
        assert (sentence is None) == (ahead < places)
        if sentence:
            found = re.search(r"was (\S+), which ranked (\d+).. of (\d+) .* took (\S+) or", sentence)
            assert [*map(float, found.groups())] == [
                losses[number],
                ahead + 1,
                number + 1,
                before[places - 1],
            ]


@pytest.mark.parametrize("checkpoint_every", [None, 0])
def test_hyperband_gives_the_rank_in_the_bracket(tmp_path, checkpoint_every):
    executor = SimulatedExecutor(3, checkpoint_every=checkpoint_every)
    run = simulate(tmp_path, HyperBandScheduler(max_t=3), **flat(0.2, 0.2, 0.7), executor=executor)
    rule = "of 3 trials in its bracket. HyperBand kept the best 1, which took 0.2 or lower."
    assert explanations(run) == [
        None,
        f"At step 1 its loss was 0.2, which ranked 2nd {rule} Ties go to the earlier trial.",
        f"At step 1 its loss was 0.7, which ranked 3rd {rule}",
    ]


def test_the_median_rule_gives_the_best_value_and_the_median(tmp_path):
    scheduler = MedianStoppingRule(STEPS, grace_period=2, min_samples_required=2)
    run = simulate(tmp_path, scheduler, **scripted([3, 1, 1], [4, 2, 2], [5, 6, 6], [math.nan] * 3))
    assert explanations(run)[2:] == [
        "Up to step 2 its best loss was 5. "
        "The median rule asks for 2.5, the median of the running means of 2 other trials.",
        "Up to step 2 its loss was always NaN or infinite, so it had diverged.",
    ]


@pytest.mark.parametrize("base", [ASHAScheduler, HyperBandScheduler, MedianStoppingRule])
def test_a_subclass_that_stops_for_its_own_reason_is_not_given_a_false_one(tmp_path, base):
    class Strict(base):
        def decide(self, trial, result):
            return Decision.STOP

    assert explanations(simulate(tmp_path, Strict(), **flat(3, 2, 1))) == [None] * 3


class Saying(TrialScheduler):
    def __init__(self, sentence):
        super().__init__()
        self.sentence = sentence

    def decide(self, trial, result):
        return Decision.STOP if result[STEPS] == 2 else Decision.CONTINUE

    def explain(self, trial, result):
        return self.sentence


class StopsThePaused(TrialScheduler):
    def setup(self, context):
        super().setup(context)
        self.paused = None

    def decide(self, trial, result):
        return Decision.PAUSE

    def observe(self, event, trial):
        if trial is not None:
            self.paused = trial.trial_id if trial.status == "PAUSED" else None

    def next_work(self, can_start):
        return Stop(self.paused, "It waited too long.") if self.paused else super().next_work(can_start)


def test_the_reason_of_a_stop_order_is_kept(tmp_path):
    path = simulate(tmp_path, StopsThePaused()).analysis.experiment_path
    assert tune.ExperimentAnalysis(path).trials[0].stop_explanation == "It waited too long."


def test_a_crash_between_the_result_and_the_end_keeps_the_sentence(tmp_path):
    simulate(tmp_path, Saying("It was behind."))
    journal = tmp_path / "run" / "journal.jsonl"
    lines = journal.read_bytes().splitlines(keepends=True)
    [stop] = [
        number for number, line in enumerate(lines) if b"It was behind." in line and b'"result"' in line
    ]
    journal.write_bytes(b"".join(lines[: stop + 1]))
    scheduler = Saying("It was behind.")
    scheduler.explain = lambda trial, result: "It was asked again."
    run = simulate(tmp_path, scheduler, resume=True)
    assert explanations(run) == ["It was behind."] and len(run.events(Reported)) == 2


def test_a_trial_that_fails_while_it_stops_has_the_sentence_only_once_it_is_retried(tmp_path):
    def train(config):
        try:
            for step in range(3):
                tune.report({"loss": 1}, checkpoint=tune.Checkpoint.from_dict({"step": step}))
        finally:
            raise OSError("while cleaning up")

    options = {"executor": "inline", "storage_path": str(tmp_path), "name": "run", "verbose": 0}
    options |= {"scheduler": Saying("It was behind."), "raise_on_failed_trial": False}
    [failed] = tune.run(train, **options).trials
    assert (failed.stop_reason, failed.stop_explanation) == ("error", None)
    [retried] = tune.run(train, resume="errored", **options).trials
    assert (retried.stop_reason, retried.stop_explanation) == ("scheduler", "It was behind.")


def test_a_sentence_becomes_one_line_without_passwords(tmp_path):
    scheduler = Saying("Behind\n  db://me:secret@host \udcff")
    assert explanations(simulate(tmp_path, scheduler)) == ["Behind db://<hidden>@host \\udcff"]


def test_an_explanation_that_is_no_text_is_refused(tmp_path):
    with pytest.raises(tune.TuneError, match=r"Saying explained a stop with 3\. Give a sentence, or None"):
        simulate(tmp_path, Saying(3))
