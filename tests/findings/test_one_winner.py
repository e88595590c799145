"""Every way of asking names the same winner, and it is the right one."""

import json
import math
import os
import shutil
import tempfile
import warnings
from dataclasses import dataclass

import pytest
from click.testing import CliRunner
from findings_helpers import run, simulate
from hypothesis import given, settings
from hypothesis import strategies as st

import tune
from tune.analysis.summary import closing_summary
from tune.cli.main import commands
from tune.core import events as ev
from tune.core.curves import Curves
from tune.core.finalists import unconfirmed_leaders
from tune.core.ranking import Objective
from tune.core.standings import Leaderboard
from tune.core.state import ExperimentState
from tune.storage.folder import create_folder
from tune.storage.journal import Journal
from tune.storage.objects import ObjectStore
from tune.storage.reader import JournalReader
from tune.views.experiment import ExperimentView
from tune.views.overview import Overview


def cli(*words):
    return CliRunner().invoke(commands, [str(word) for word in words])


def following(curves, *, saves=True):
    """`curves` maps a name to its losses. An exception among them is raised."""

    def train(config):
        for step, loss in enumerate(curves[config["name"]], start=1):
            if isinstance(loss, Exception):
                raise loss
            tune.report(loss=loss, checkpoint=tune.Checkpoint.from_dict({"step": step}) if saves else None)

    return train, {"name": tune.grid_search(list(curves))}


class Overfits(tune.Trainable):
    def step(self):
        return {"loss": self.config["x"] + 0.02 * (self.iteration + 1 - 2) ** 2, "size": 1}

    def save_checkpoint(self, folder):
        return {"x": self.config["x"]}

    def load_checkpoint(self, state):
        pass


def test_a_trial_that_was_dropped_early_does_not_beat_one_that_overfits(tmp_path, capsys):
    how = {"num_samples": 20, "scheduler": {"type": "asha", "max_t": 10}, "verbose": 1}
    analysis = run(tmp_path, Overfits, {"x": tune.uniform(0, 1)}, **how)
    lowest = min(trial.config["x"] for trial in analysis.trials)
    assert analysis.best_config == analysis.best_checkpoint.to_dict() == {"x": lowest}
    assert cli("export", analysis.experiment_path, "--best", tmp_path / "out").exit_code == 0
    assert tune.Checkpoint.from_directory(tmp_path / "out/checkpoint").to_dict() == {"x": lowest}
    said = capsys.readouterr().out
    assert "Its loss was lowest at step 2" in said and "so that score is not final" in said
    assert said.split("\n\n")[1].splitlines()[1].startswith(analysis.best_trial.trial_id)


def test_nor_does_it_push_that_one_off_the_front(tmp_path):
    how = {"num_samples": 20, "scheduler": {"type": "asha", "max_t": 10}}
    both = {"metric": ["loss", "size"], "mode": ["min", "min"]}
    analysis = run(tmp_path, Overfits, {"x": tune.uniform(0, 1)}, **how, **both)
    assert analysis.pareto_front == [min(analysis.trials, key=lambda trial: trial.config["x"])]


def test_a_failed_trial_wins_nowhere(tmp_path):
    curves = {"a": [0, ValueError("late")], "b": [1]}
    analysis = run(tmp_path, *following(curves), raise_on_failed_trial=False)
    assert analysis.best_config == analysis.get_best_config(scope="all") == {"name": "b"}
    assert analysis.get_best_checkpoint().metrics["loss"] == analysis.best_checkpoint.metrics["loss"] == 1

    alone = run(tmp_path, *following({"a": curves["a"]}), raise_on_failed_trial=False)
    with pytest.warns(UserWarning, match="every one that reported 'loss' failed"):
        assert alone.best_trial is alone.best_checkpoint is alone.get_best_checkpoint() is None
    assert cli("best", alone.experiment_path).exit_code == 1
    assert cli("export", alone.experiment_path, "--best", tmp_path / "out").exit_code == 1


@pytest.mark.parametrize(("mode", "diverged"), [("min", -math.inf), ("max", math.inf), ("min", math.nan)])
def test_a_trial_that_diverged_ranks_last(tmp_path, mode, diverged):
    first = -9 if mode == "min" else 9
    analysis = run(tmp_path, *following({"diverged": [first, diverged], "sound": [0.1, 0.1]}), mode=mode)
    for scope in ("last", "all", "avg"):
        assert analysis.get_best_config(scope=scope) == {"name": "sound"}
    listed = json.loads(cli("status", analysis.experiment_path, "--sort", "loss", "--json").stdout)
    assert [trial["config"]["name"] for trial in listed["trials"]] == ["sound", "diverged"]


def test_a_config_that_lost_for_a_failed_seed_is_named_with_the_way_to_retry(tmp_path, capsys):
    crashes = [True]

    def train(config):
        assert not (config["loss"] == 0 and crashes and crashes.pop())
        return config

    how = {"seeds_per_config": 3, "raise_on_failed_trial": False, "verbose": 1}
    config = {"loss": tune.grid_search([0, 100])}
    assert run(tmp_path, train, config, **how).best_config == {"loss": 100}
    said = capsys.readouterr().out
    assert "better mean, 0 on 2 seeds" in said and "trial_00000 failed. To retry" in said
    again = run(tmp_path, train, config, resume="errored", on_change="keep", **how)
    assert again.best_config == {"loss": 0}


def test_a_constraint_is_judged_by_its_latest_value(tmp_path):
    def train(config):
        tune.report(model={"size": 99})
        tune.report(loss=-config["size"], model={"size": None}, checkpoint=tune.Checkpoint.from_dict(config))
        tune.report(model={"size": config["size"]})
        tune.report(model={"name": "net"})

    how = {"constraints": ["model/size <= 2"], "confirm": {"repeats": 2}}
    analysis = run(tmp_path, train, {"size": tune.grid_search([1, 2, 3])}, **how)
    assert analysis.best_config == {"size": 2}
    with pytest.warns(UserWarning, match="ignore the seed"):
        assert list(analysis.verdict["config/size"]) == [2, 1]


def test_new_keys_at_every_step_do_not_pile_up_or_push_out_a_constraint(tmp_path):
    def model(config, step, previous):
        return {"size": 1} if step == 1 else {"loss": 1, f"key {step}": 0}

    analysis = simulate(tmp_path, model, {}, constraints=["size <= 2"], stop={"training_iteration": 1100})
    assert len(analysis.best_trial.progress.latest) < 1000


def test_a_checkpoint_that_was_deleted_by_hand_is_called_gone(tmp_path):
    analysis = run(tmp_path, *following({"a": [2, 1]}))
    path = analysis.best_checkpoint.path
    shutil.rmtree(path)
    with pytest.warns(UserWarning, match="is gone"):
        assert analysis.best_checkpoint is analysis.get_best_checkpoint() is None
    best = cli("best", analysis.experiment_path)
    assert "Checkpoint: gone" in best.stdout and f"{path} is gone" in best.stderr
    assert json.loads(cli("best", analysis.experiment_path, "--json").stdout)["checkpoint"] is None
    export = cli("export", analysis.experiment_path, "--best", tmp_path / "out")
    assert export.exit_code == 1 and f"{path} is gone" in export.stderr and not (tmp_path / "out").exists()


def test_the_summary_names_the_checkpoint_of_an_earlier_peak(tmp_path, capsys):
    analysis = run(tmp_path, *following({"a": [3, 1, 2], "b": [0, 5, 5]}), verbose=1)
    peak = analysis.get_best_checkpoint()
    assert peak.path == os.path.join(analysis.trials[0].path, "checkpoint_000001")
    assert f"Its loss was lowest at step 2, with 1. That checkpoint: {peak.path}" in capsys.readouterr().out


def test_a_checkpoint_that_only_ties_with_the_peak_is_named_with_its_own_step(tmp_path, capsys):
    run(tmp_path, *following({"a": [1, 3, 1, 2]}), verbose=1, keep_checkpoints_num=1)
    assert "lowest at step 1, with 1. Its best checkpoint, with 1 at step 3: " in capsys.readouterr().out


def test_equal_scores_are_called_equal(tmp_path, capsys):
    run(tmp_path, lambda config: 1.0, {"x": tune.uniform(0, 1)}, num_samples=12, verbose=1)
    assert "All 12 configs have the same score" in capsys.readouterr().out
    run(tmp_path, *following({"a": [1], "b": [1], "c": [2]}), verbose=1)
    assert "1 other config has the same score." in capsys.readouterr().out


def test_a_trial_that_diverged_in_one_objective_is_not_the_best_in_another(tmp_path):
    both = {"metric": ["loss", "size"], "mode": ["min", "min"]}
    rows = [{"loss": math.nan, "size": 1}, {"loss": 1, "size": 2}]
    analysis = run(tmp_path, lambda config: rows[config["n"]], {"n": tune.grid_search([0, 1])}, **both)
    assert analysis.get_best_config("size") == {"n": 1}


FINISHED, STOPPED = ("completed", "max_t", "stop"), ("scheduler", "not_promoted")
UNFINISHED = ("timeout", "user", "time_budget", "running", "paused", "lost")


@dataclass
class Story:
    """One trial. A loss of None is a result without the metric."""

    losses: list
    ending: str
    saves: bool
    sequel: tuple | None
    """After a resume with a higher limit: whether it starts over, its further losses, and its new ending."""


some_losses = st.lists(
    st.sampled_from([*range(6), *range(6), None, math.nan, -math.inf]), min_size=1, max_size=4
)
endings = st.sampled_from([*FINISHED, *FINISHED, *STOPPED, *UNFINISHED, "error"])
sequels = st.tuples(st.booleans(), some_losses, st.sampled_from(["stop", "error", "running", "time_budget"]))
stories = st.lists(
    st.builds(Story, some_losses, endings, st.booleans(), st.none() | sequels), min_size=1, max_size=6
)


@dataclass
class Entrant:
    number: int
    curve: dict
    ending: str
    has_model: bool
    steps: int
    is_reopened: bool = False

    def holds_up_against(self, other):
        return not self.is_reopened or self.steps >= other.steps or self.displaces(other)

    @property
    def last(self):
        return self.curve[max(self.curve)] if self.curve else math.nan

    @property
    def is_sound(self):
        return self.ending != "error" and math.isfinite(self.last)

    def displaces(self, other):
        if self.last >= other.last or (other.has_model and not self.has_model):
            return False
        step = max(self.curve.keys() & other.curve.keys(), default=None)
        if self.number == other.number or step is None:
            return self.number == other.number
        mine, theirs = (each.curve[step] if math.isfinite(each.curve[step]) else 99 for each in (self, other))
        return mine < theirs


def is_continued(story):
    return story.sequel and story.ending in ("max_t", "stop") and story.saves


def entrants(number, story):
    """What the trial has finished with, and where it stands now. Either may be None."""

    def entrant(losses, ending):
        curve = {step: loss for step, loss in enumerate(losses, start=1) if loss is not None}
        return Entrant(number, curve, ending, story.saves, len(losses))

    now = entrant(story.losses, story.ending)
    finished = now if now.is_sound and now.ending in FINISHED else None
    if is_continued(story):
        now.is_reopened = True
        starts_over, more, ending = story.sequel
        losses = more if starts_over else story.losses + more
        later = entrant(losses, ending)
        if later.is_sound and ending in FINISHED:
            finished = now = later
        elif not finished or (later.is_sound and len(losses) > len(story.losses)):
            now = later
    return finished, now if now.is_sound else None


def rightful_winner(told, is_population):
    finished, standing = ([*filter(None, each)] for each in zip(*map(entrants, range(9), told), strict=True))

    def best(some):
        return min(some, key=lambda each: (each.last, each.number), default=None)

    if is_population or not finished:
        return best(standing)
    if current := best([each for each in finished if not each.is_reopened]):
        finished = [each for each in finished if each.holds_up_against(current)]
    rivals = [each for each in standing if each.ending in UNFINISHED]
    return best([each for each in rivals if each.displaces(best(finished))]) or best(finished)


class Author:
    """Writes a journal as a runner would, while a live table follows it."""

    def __init__(self, folder, sign, is_population):
        self.reader, self.sign = JournalReader(create_folder(folder, "study")), sign
        self._journal = Journal(self.reader, ObjectStore(self.reader.folder.objects))
        self._mutated, self._time = ["x"] * is_population, 0

    def begin(self):
        objective = Objective("loss", "min" if self.sign == 1 else "max")
        self.table = None
        self.write(ev.RunStarted, 0, [objective], {}, {"name": "study"}, None, 1, self._mutated)
        self._view = ExperimentView(self.reader)
        self.table = Overview(self._view, tune.ProgressReporter())

    def write(self, kind, *fields, **more):
        self._time += 1
        trial = self.reader.state.apply(event := kind(self._time, *fields, **more))
        self._journal.append(event)
        if self.table:
            self._view.observe(event, trial)
            self.table.best_line()
        return trial

    def train(self, name, losses, ending, saves):
        trial = self.write(ev.TrialStarted, name, self.reader.state[name].attempt + 1)
        for loss in losses:
            index, metrics = (
                trial.progress.results,
                {"other": 0} if loss is None else {"loss": self.sign * loss},
            )
            path = f"{name}/checkpoint_{trial.attempt}_{index}" if saves else None
            if saves:
                tune.Checkpoint.from_dict({"trial": name}).to_directory(f"{trial.experiment_path}/{path}")
            trial = self.write(ev.Reported, name, trial.attempt, index, metrics, 1.0, checkpoint=path)
        if ending in ("paused", "lost"):
            self.write(
                *((ev.TrialPaused, name) if ending == "paused" else (ev.TrialInterrupted, name, "driver"))
            )
        elif ending != "running":
            self.write(ev.TrialEnded, name, tune.StopReason(ending), "Oops" if ending == "error" else None)

    def tell(self, told):
        self.begin()
        for number, story in enumerate(told):
            trial = self.write(ev.TrialCreated, f"trial_{number:05d}", {"x": number}, 0, number, {})
            self.train(trial.trial_id, story.losses, story.ending, story.saves)
        self.begin()
        for trial, story in zip(list(self.reader.state.trials), told, strict=True):
            if is_continued(story):
                self.write(ev.TrialReopened, trial.trial_id, tune.Status.PENDING)
                if story.sequel[0]:
                    self.write(ev.TrialRewound, trial.trial_id, 0)
                self.train(trial.trial_id, *story.sequel[1:], saves=True)
        self.write(ev.RunEnded, "interrupted")
        self._journal.close()


@settings(max_examples=150)
@given(stories, st.sampled_from([1, -1]), st.sampled_from([False, False, False, True]))
def test_all_ways_of_asking_name_the_rightful_winner(told, sign, is_population):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        author = Author(folder, sign, is_population)
        author.tell(told)
        state, path = author.reader.state, author.reader.folder.path
        analysis, right = tune.ExperimentAnalysis(path), rightful_winner(told, is_population)
        status = json.loads(cli("status", path, "--json", "--sort", "loss").stdout)
        best, export = cli("best", path, "--json"), cli("export", path, "--best", f"{folder}/out")
        finalists = unconfirmed_leaders(Leaderboard.of(state), 1, [])
        summary = closing_summary(analysis.view, has_tensorboard=False)
        if right is None:
            assert analysis.best_trial is analysis.get_best_checkpoint() is status["best"] is None
            assert (best.exit_code, export.exit_code, finalists, author.table.best_line()) == (1, 1, [], "")
            assert "Best trial" not in summary
            return
        name = f"trial_{right.number:05d}"
        with open(f"{folder}/out/provenance.json") as file:
            exported = json.load(file)
        named = {
            analysis.best_trial.trial_id,
            f"trial_{analysis.best_config['x']:05d}",
            status["best"]["trial_id"],
            json.loads(cli("ls", folder, "--json").stdout)[0]["best"]["trial_id"],
            json.loads(best.stdout)["trial_id"],
            exported["trial_id"],
            finalists[0].trial_id,
            ExperimentView(author.reader).best_first()[0].trial_id,
            author.table.best_line().split()[3],
            summary.partition("Best trial: ")[2][: len(name)],
        }
        assert named == {name}
        assert analysis.best_result["loss"] == status["best"]["metrics"]["loss"] == sign * right.last
        assert exported["step"] == analysis.best_result["training_iteration"] == max(right.curve)
        for checkpoint in (analysis.best_checkpoint, analysis.get_best_checkpoint()):
            assert (checkpoint and checkpoint.to_dict()) == ({"trial": name} if right.has_model else None)


def test_an_average_is_not_compared_with_a_single_value(tmp_path):
    author = Author(tmp_path, 1, False)
    author.tell([Story([9, 2, 2, 2], "completed", False, None), Story([4, 1], "timeout", False, None)])
    assert tune.ExperimentAnalysis(author.reader.folder.path).get_best_config(scope="avg") == {"x": 1}


def test_a_lead_follows_further_results_at_the_same_step():
    state = ExperimentState(objectives=[goal := Objective("loss", "min")])
    results = {"trial_00000": [], "trial_00001": []}
    for number, name in enumerate(results):
        state.apply(ev.TrialCreated(0, name, {}, 0, number, {}))

    def report(name, step, loss):
        event = ev.Reported(0, name, 1, len(results[name]), {"loss": loss, "training_iteration": step}, 1)
        results[name].append(state.apply(event).last_result)

    curves = Curves(lambda trial: results[trial.trial_id])
    report("trial_00000", 1, 5)
    report("trial_00000", 2, 4)
    for loss, lead in ((3, 2), (7, -2)):
        report("trial_00001", 1, loss)
        assert curves.lead(state["trial_00001"], state["trial_00000"], goal) == lead
        assert curves.lead(state["trial_00000"], state["trial_00001"], goal) == -lead
