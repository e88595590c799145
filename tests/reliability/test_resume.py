import json
import os
import random
import shutil
import signal

import pytest

import tune
from tune.schedulers import ASHAScheduler
from tune.search import Searcher
from tune.stopper import MaximumIterationStopper

LOSS = {"metric": "loss", "mode": "min"}
SPACE = {"x": tune.uniform(0, 1)}


def train(config):
    checkpoint = tune.get_checkpoint()
    for step in range(checkpoint.to_dict()["step"] + 1 if checkpoint else 1, config.get("epochs", 99) + 1):
        saved = tune.Checkpoint.from_dict({"step": step}) if config.get("saves", True) else None
        tune.report(loss=config.get("x", 1) / step, step=step, checkpoint=saved)


@pytest.fixture
def resume(run_here):
    def run(trainable=train, **options):
        defaults = {"config": SPACE, "stop": {"step": 2}, "executor": "inline", "resume": True, **LOSS}
        return run_here(trainable, **{**defaults, **options})

    return run


def configs(analysis):
    return [trial.config for trial in analysis.trials]


def steps(analysis):
    return [list(frame["step"]) for frame in analysis.trial_dataframes.values()]


KILLS_ITS_DRIVER = """
    import os, signal, sys, tune
    driver, every = os.getpid(), int(sys.argv[1])
    def train(config):
        checkpoint = tune.get_checkpoint()
        for step in range(checkpoint.to_dict()["step"] + 1 if checkpoint else 1, 6):
            tune.report(loss=config["x"], step=step, checkpoint=tune.Checkpoint.from_dict({"step": step}) if step % every == 0 else None)
            if (tune.get_context().trial_id, step) == ("trial_00002", 3) and not os.path.exists("killed"):
                open("killed", "w").close()
                os.kill(driver, signal.SIGKILL)
                signal.pause()
    tune.run(train, config={"x": tune.uniform(0, 1)}, metric="loss", mode="min", num_samples=5, name="exp", resume=True)
    """


@pytest.mark.parametrize(("every", "trained_after"), [(1, 2), (2, 3), (99, 5)])
def test_a_killed_driver_loses_nothing_and_counts_nothing_twice(run_script, tmp_path, every, trained_after):
    run_script(KILLS_ITS_DRIVER, every, code=-signal.SIGKILL)
    before = tune.ExperimentAnalysis(tmp_path / "tune_results/exp")
    assert before.trials[2].last_result["step"] == 3

    assert "Resuming 5 trials" in run_script(KILLS_ITS_DRIVER, every)

    after = tune.ExperimentAnalysis(before.experiment_path)
    assert steps(after) == [[1, 2, 3, 4, 5]] * 5
    assert configs(after)[: len(before.trials)] == configs(before)
    assert after.trials[2].last_result["iterations_since_restore"] == trained_after
    for trial in after.trials:
        with open(f"{trial.path}/result.json") as file:
            assert [json.loads(line)["training_iteration"] for line in file] == [1, 2, 3, 4, 5]


def test_a_resumed_search_gives_the_configs_of_an_unbroken_one(resume):
    first = resume(num_samples=25, seed=3, stop={"step": 1})
    grown = resume(num_samples=50, stop={"step": 1})
    assert configs(grown) == configs(resume(num_samples=50, seed=3, stop={"step": 1}, name="whole"))
    assert [trial.last_result for trial in grown.trials[:25]] == [trial.last_result for trial in first.trials]


def test_a_finished_run_resumes_to_itself(resume, capsys):
    first = resume(num_samples=3, scheduler=ASHAScheduler())
    again = resume(num_samples=3, scheduler=ASHAScheduler())
    assert [(trial.attempt, trial.last_result) for trial in again.trials] == [
        (1, trial.last_result) for trial in first.trials
    ]
    assert capsys.readouterr().err == ""


def test_a_moved_folder_works(resume, tmp_path):
    resume(config={"x": 1, "f": tune.choice([len])})
    moved = shutil.move(tmp_path / "exp", tmp_path / "else where" / "renamed")
    assert tune.ExperimentAnalysis(moved).best_checkpoint.to_dict() == {"step": 2}
    analysis = resume(
        config={"x": 1, "f": tune.choice([len])},
        storage_path=tmp_path / "else where",
        name="renamed",
        stop={"step": 3},
    )
    assert (steps(analysis), analysis.best_config["f"]) == ([[1, 2, 3]], len)


def test_asha_remembers_its_rungs(resume):
    options = {"stop": None, "scheduler": {"type": "asha", "max_t": 4, "reduction_factor": 2}}
    resume(config={"x": tune.grid_search([1])}, **options)
    assert steps(resume(config={"x": tune.grid_search([1, 5])}, **options)) == [[1, 2, 3, 4], [1]]


def test_a_new_grid_value_runs_only_the_new_points(resume, capsys):
    resume(config={"x": tune.grid_search([1, 3]), "y": "a"}, num_samples=2)
    grown = resume(
        config={"y": tune.grid_search(["b", "a"]), "x": tune.grid_search([3, 2, 1])}, num_samples=2
    )
    assert sorted((each["x"], each["y"]) for each in configs(grown)) == sorted(
        [(x, y) for x in (1, 2, 3) for y in "ab"] * 2
    )
    assert "config/x: grid_search([1, 3]) -> grid_search([3, 2, 1])" in capsys.readouterr().err


def test_an_edited_space_keeps_its_history_and_is_used_from_then_on(resume, capsys):
    first = resume(config={"x": tune.uniform(0, 1), "act": tune.choice(["relu"])}, num_samples=2)
    grown = resume(
        config={"x": tune.uniform(5, 6), "act": tune.choice(["tanh"]), "new": tune.randint(7, 8)},
        num_samples=4,
    )
    assert configs(grown)[:2] == configs(first)
    assert [(int(each["x"]), each["act"], each["new"]) for each in configs(grown)[2:]] == [(5, "tanh", 7)] * 2
    said = capsys.readouterr().err
    assert all(
        line in said
        for line in [
            "num_samples: 2 -> 4",
            "config/x: uniform(0, 1) -> uniform(5, 6)",
            "config/new: not set -> randint(7, 8)",
        ]
    )


def test_the_searcher_can_change_and_change_back(resume, capsys):
    for count, searcher in [(3, "random"), (6, "tpe"), (9, "random")]:
        analysis = resume(num_samples=count, search_alg=searcher)
        assert len({each["x"] for each in configs(analysis)}) == len(analysis.trials) == count
    assert "search_alg: 'BasicVariantGenerator' -> 'TPESearch'" in capsys.readouterr().err


@pytest.mark.parametrize(
    "limit",
    [
        lambda steps: {"stop": {"step": steps}},
        lambda steps: {"stop": MaximumIterationStopper(steps)},
        lambda steps: {"stop": lambda trial_id, result: result["step"] >= steps},
        lambda steps: {
            "stop": None,
            "scheduler": ASHAScheduler(max_t=steps, grace_period=2, reduction_factor=9),
        },
    ],
)
def test_a_higher_limit_continues_trials_and_lists_those_that_cannot(resume, capsys, limit):
    config = {"saves": tune.grid_search([True, False])}
    resume(config=config, keep_checkpoints_num=1, **limit(2))
    grown = resume(config=config, keep_checkpoints_num=1, **limit(4))
    assert steps(grown) == [[1, 2, 3, 4], [1, 2]]
    assert grown.trials[0].last_result["iterations_since_restore"] == 2
    assert "have no checkpoint stay as they are: trial_00001" in capsys.readouterr().err


def test_continued_trials_take_new_parameters_and_edited_constants(resume):
    [before] = configs(resume(config={**SPACE, "epochs": 2}))
    grown = resume(
        config={"x": tune.uniform(5, 6), "epochs": 3, "new": tune.randint(7, 8)},
        stop={"step": 3},
        on_change="keep",
    )
    assert (steps(grown), configs(grown)) == ([[1, 2, 3]], [{"x": before["x"], "epochs": 3, "new": 7}])
    assert configs(tune.ExperimentAnalysis(grown.experiment_path)) == configs(grown)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"metric": "step"}, "metric changed from 'loss' to 'step'"),
        ({"mode": "max"}, "mode changed from 'min' to 'max'"),
        ({"seed": 2}, "seed changed from 1 to 2"),
        ({"seeds_per_config": 2}, "seeds_per_config changed"),
        ({"scheduler": "fifo"}, "scheduler changed from .* to 'FIFOScheduler'"),
        ({"scheduler": ASHAScheduler(max_t=9, reduction_factor=2)}, "reduction_factor changed from 4 to 2"),
        ({"scheduler": ASHAScheduler(max_t=3)}, "max_t changed from 9 to 3"),
    ],
)
def test_a_change_that_cannot_be_honoured_is_refused_by_name(resume, tmp_path, change, message):
    options = {"seed": 1, "scheduler": {"type": "asha", "max_t": 9}}
    resume(**options)
    before = (tmp_path / "exp/journal.jsonl").read_bytes()
    with pytest.raises(tune.TuneError, match=message):
        resume(**{**options, **change})
    assert (tmp_path / "exp/journal.jsonl").read_bytes() == before


def test_errored_trials_are_retried_only_on_request(resume, monkeypatch):
    def fragile(config):
        if not tune.get_checkpoint():
            tune.report(loss=1, step=1, checkpoint=tune.Checkpoint.from_dict({}))
        tune.report(loss=1 / int(os.environ["DIVISOR"]), step=2)

    for divisor, how, status in [(0, True, "ERROR"), (1, True, "ERROR"), (1, "errored", "TERMINATED")]:
        monkeypatch.setenv("DIVISOR", str(divisor))
        analysis = resume(fragile, resume=how, raise_on_failed_trial=False)
        assert analysis.trials[0].status == status
    assert (steps(analysis), analysis.trials[0].error) == ([[1, 2]], None)


def test_trials_that_a_budget_cut_short_go_on(resume):
    class AfterOne(tune.Stopper):
        seen = False

        def __call__(self, trial_id, result):
            self.seen = True
            return False

        def stop_all(self):
            return self.seen

    [trial] = resume(config={"epochs": 4}, stop=AfterOne()).trials
    assert (trial.stop_reason, trial.last_result["step"] < 4) == ("stop_all", True)
    assert steps(resume(config={"epochs": 4}, stop=None)) == [[1, 2, 3, 4]]


def test_a_checkpoint_deleted_by_hand_sends_its_trial_further_back(resume, capsys):
    shutil.rmtree(resume().best_checkpoint.path)
    analysis = resume(stop={"step": 3})
    assert (steps(analysis), analysis.best_result["iterations_since_restore"]) == ([[1, 2, 3]], 2)
    assert "gone from the disk" in capsys.readouterr().err


def test_a_function_that_ignores_its_checkpoint_counts_no_step_twice(resume, capsys):
    def forgetful(config):
        for step in range(1, 9):
            tune.report(loss=1, step=step, checkpoint=tune.Checkpoint.from_dict({}))

    resume(forgetful)
    assert steps(resume(forgetful, stop={"step": 3})) == [[1, 2, 3]]
    assert "tune.get_checkpoint()" in capsys.readouterr().err


class HillClimber(Searcher):
    def __init__(self, generator=random):
        super().__init__()
        self.generator, self.suggested, self.scores = generator, {}, {}

    def suggest(self, trial_id):
        self.suggested[trial_id] = min(self.scores, key=self.scores.get, default=1) * self.generator.uniform(
            0.5, 1.2
        )
        return {"x": self.suggested[trial_id]}

    def on_trial_complete(self, trial_id, result=None, error=False):
        x = self.suggested.pop(trial_id)
        if not error:
            self.scores[x] = result["loss"]


def test_a_users_searcher_is_restored(resume, capsys):
    resume(search_alg=HillClimber(), num_samples=6, executor="local")
    searcher = HillClimber()
    analysis = resume(search_alg=searcher, num_samples=9, executor="local")
    assert searcher.scores == {trial.config["x"]: trial.last_result["loss"] for trial in analysis.trials}
    assert len(searcher.scores) == 9
    assert "cannot be restored" not in capsys.readouterr().err


def test_an_unseeded_searcher_is_told_its_history_or_the_run_says_why_not(resume, capsys):
    class Teachable(HillClimber):
        def add_evaluated_point(self, parameters, value, **_):
            self.scores[parameters["x"]] = value

    for kind, known, is_warned in [(HillClimber, 1, True), (Teachable, 4, False)]:
        resume(search_alg=kind(random.Random()), num_samples=3, name=kind.__name__)
        resume(search_alg=(searcher := kind(random.Random())), num_samples=4, name=kind.__name__)
        assert (len(searcher.scores), "cannot be restored" in capsys.readouterr().err) == (known, is_warned)


def test_a_scheduler_that_learns_in_decide_is_warned_of(resume, capsys):
    class Hoarder(tune.schedulers.TrialScheduler):
        def __init__(self):
            self.seen = []

        def decide(self, trial, result):
            self.seen.append(result["loss"])
            return tune.schedulers.Decision.CONTINUE

    resume(scheduler=Hoarder())
    resume(scheduler=Hoarder(), num_samples=2)
    assert "Hoarder has no observe()" in capsys.readouterr().err


def test_a_checkpoint_without_its_record_is_cleared_away(resume, tmp_path):
    resume()
    journal = tmp_path / "exp/journal.jsonl"
    lines = journal.read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join(lines[:5]))  # Up to the first result.
    (tmp_path / "exp/trial_00000/checkpoint_000007").mkdir()
    (tmp_path / "exp/trial_00000/checkpoint_notes").mkdir()
    [trial] = resume(lambda config: tune.get_checkpoint() and {"loss": 1}).trials
    names = sorted(name for name in os.listdir(trial.path) if name.startswith("check"))
    assert names == ["checkpoint_000000", "checkpoint_000007", "checkpoint_notes"]


class Penalty:
    def __init__(self, weight):
        self.weight, self.groups = weight, {"bias", "norm", "embedding"}

    def __repr__(self):
        return "Penalty()"


def reducing_with(function):
    return lambda values: function(values)


def test_objects_that_print_alike_are_told_apart(resume, capsys):
    def space(*weights):
        return {
            "penalty": tune.grid_search([Penalty(weight) for weight in weights]),
            "f": tune.grid_search([reducing_with(min), reducing_with(max)]),
        }

    resume(config=space(0, 1))
    grown = resume(config=space(2, 1), stop={"step": 3})
    found = [(each["penalty"].weight, each["f"]([3, 4])) for each in configs(grown)]
    assert found == [(0, 3), (0, 4), (1, 3), (1, 4), (2, 3), (2, 4)]
    assert "config/penalty" in capsys.readouterr().err


def test_a_resume_uses_todays_classes_and_one_set_of_globals(run_script):
    source = """
        import dataclasses, enum, sys, tune
        VERSION, DEVICE = int(sys.argv[1]), None
        class Kind(enum.Enum):
            ADAM = 1
        @dataclasses.dataclass
        class Groups:
            names: frozenset
        class Net:
            def sees(self):
                return VERSION, DEVICE
        def train(config, shared):
            global DEVICE
            DEVICE = "cuda"
            net = tune.get_checkpoint().to_dict()["net"] if tune.get_checkpoint() else config["net"]()
            facts = [config["kind"] is Kind.ADAM, isinstance(net, Net), net.sees(), shared.sees()]
            tune.report(facts=facts, checkpoint=tune.Checkpoint.from_dict({"net": net}))
        config = {"net": Net, "kind": tune.sample_from(lambda _: Kind.ADAM), "groups": tune.grid_search([Groups(frozenset("abcdef"))])}
        [trial] = tune.run(tune.with_parameters(train, shared=Net()), config=config, stop={"training_iteration": VERSION}, resume=True, on_change="keep").trials
        print(trial.last_result["facts"], trial.config["kind"] is Kind.ADAM)
        """
    for version in (1, 2):
        output = run_script(source, version, environment={"PYTHONHASHSEED": str(version)})
        assert output.endswith(f"[True, True, ({version}, 'cuda'), ({version}, 'cuda')] True\n")


def test_a_report_before_loading_keeps_the_checkpoint(resume):
    def with_baseline(config):
        tune.report(parameters=10)
        train(config)

    resume(with_baseline)
    assert resume(with_baseline, stop={"step": 3}).best_result["iterations_since_restore"] == 2


def test_a_limit_that_a_function_reads_from_elsewhere_can_be_raised(resume, monkeypatch):
    for limit in ("2", "4"):
        monkeypatch.setenv("EPOCHS", limit)
        analysis = resume(stop=lambda trial_id, result: result["step"] >= int(os.environ["EPOCHS"]))
    assert steps(analysis) == [[1, 2, 3, 4]]


def test_computed_values_follow_a_continued_trials_own(resume):
    computed = {
        "batches": tune.sample_from(lambda s: 640 // s.config.size),
        "drawn": tune.sample_from(lambda: random.random()),
    }
    [before] = configs(resume(config={"w": tune.randint(100, 200), "size": 32, **computed}))
    edited = {
        "w": tune.randint(1, 9),
        "size": 64,
        **computed,
        "twice": tune.sample_from(lambda s: 2 * s.config.w),
    }
    assert configs(resume(config=edited, stop={"step": 3}, on_change="keep")) == [
        {**before, "size": 64, "batches": 10, "twice": 2 * before["w"]}
    ]


def test_an_edit_that_adds_no_trial_says_why(resume, capsys):
    resume(num_samples=2)
    resume(num_samples=2, config={"x": tune.uniform(5, 6)})
    assert "No trial was added" in capsys.readouterr().err


def test_a_misspelt_metric_can_be_fixed_and_retried(resume):
    def reporting(name):
        def once(config):
            if not tune.get_checkpoint():
                tune.report({name: 1, "step": 1}, checkpoint=tune.Checkpoint.from_dict({}))

        return once

    resume(reporting("los"), raise_on_failed_trial=False)
    assert resume(reporting("loss"), resume="errored").best_result["loss"] == 1


def test_a_failure_after_the_limit_never_trains_past_it(resume):
    def untidy(config):
        try:
            train(config)
        finally:
            raise OSError("upload failed")

    assert steps(resume(untidy, max_failures=3, name="retried")) == [[1, 2]]
    resume(untidy, raise_on_failed_trial=False)
    analysis = resume(resume="errored")
    assert (steps(analysis), analysis.trials[0].stop_reason) == ([[1, 2]], "stop")


def test_a_crash_in_the_final_save_does_not_lose_the_model(run_script):
    source = """
        import os, signal, sys, tune
        driver = os.getpid()
        class Model(tune.Trainable):
            def step(self):
                return 1
            def save_checkpoint(self, folder):
                if sys.argv[1] == "die":
                    os.kill(driver, signal.SIGKILL)
                return {"steps": self.iteration}
            def load_checkpoint(self, state):
                pass
        print(tune.run(Model, stop={"training_iteration": 3}, resume=True).trials[0].checkpoint.to_dict())
        """
    run_script(source, "die", code=-signal.SIGKILL)
    assert run_script(source, "live").endswith("{'steps': 3}\n")
