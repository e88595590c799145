"""The cache of a journal changes how long reading takes, and nothing else."""

import json
import math
import os
import random
import shutil
import zipfile
from array import array
from pathlib import Path

import msgspec
import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import tune
from tune.cli.main import commands
from tune.schedulers import ASHAScheduler
from tune.search import Searcher
from tune.server.readings import Cursor, Reading
from tune.storage import reader as reading
from tune.storage.cache import write_cache
from tune.storage.files import StorageError
from tune.storage.folder import ExperimentFolder
from tune.storage.reader import JournalReader, runs_of
from tune.storage.repair import repair
from tune.testing import SimulatedExecutor, SimulatedTrainable
from tune.views import caching
from tune.views.experiment import ExperimentView

FIXTURES = Path(__file__).parents[1] / "fixtures"
GOAL = {"config": {"x": tune.uniform(0, 1), "y": tune.uniform(0, 1)}, "metric": "loss", "mode": "min"}


def plain(value):
    """Everything in it, in a form that `==` compares in full. Trials and NaN would not be."""
    if isinstance(value, msgspec.Struct):
        return type(value).__name__, plain(msgspec.structs.asdict(value))
    if isinstance(value, dict):
        return [(key, plain(item)) for key, item in value.items()]
    if isinstance(value, list | tuple | array):
        return type(value).__name__, [*map(plain, value)]
    if isinstance(value, set | frozenset):
        return sorted(value)
    if type(value).__module__.startswith("tune.core") and not isinstance(value, str):
        return plain(vars(value))
    return repr(value)


def all_of(view):
    state = {name: value for name, value in vars(view.state).items() if name != "results_of"}
    place, parts = view.reader.for_cache()
    return plain([state, view.timeline, runs_of(view.reader.folder), place, parts["index"]])


def without_cache(path):
    reader = JournalReader(ExperimentFolder(str(path)))
    view = ExperimentView(reader)
    view.timeline = caching.Timeline([])
    view.refresh()
    return view


@pytest.fixture
def often(monkeypatch):
    """Caches are written for short journals too."""
    monkeypatch.setattr(caching, "_FEWEST_STEPS", 10)
    monkeypatch.setattr(caching, "_STEPS_A_TRIAL", 0)


@pytest.fixture
def results_read(monkeypatch):
    """The results that this process has decoded."""
    found = []

    def from_line(line, load=None, real=reading.from_line):
        found.extend([line] * (b'"type":"result"' in line))
        return real(line, load)

    monkeypatch.setattr(reading, "from_line", from_line)
    return found


def odd_model(config, step, _):
    usual = {"loss": math.nan if config["x"] > 0.9 else config["x"] + config["y"] / step}
    return usual if step % 3 else {"extra": {"shape": (step, "größe"), "row": np.arange(2)}, "big": 2**70}


def simulate(folder, steps=9, seed=0, **options):
    executor = SimulatedExecutor(3, failure_rate=0.03, stragglers=0.5, seed=seed)
    how = {
        "executor": executor,
        "max_failures": 1,
        "raise_on_failed_trial": False,
        "verbose": 0,
        "loggers": [],
    }
    place = {"name": folder.name, "storage_path": folder.parent, "resume": True}
    search = GOAL | {"num_samples": 8, "seed": seed, "stop": {"training_iteration": steps}}
    return tune.run(SimulatedTrainable(odd_model), **how, **place, **search | options)


@pytest.fixture(scope="module")
def journals(tmp_path_factory):
    root = tmp_path_factory.mktemp("journals")
    mutations = {"perturbation_interval": 2, "hyperparam_mutations": {"x": tune.uniform(0, 1)}}
    simulate(root / "pbt", scheduler={"type": "pbt", **mutations}, keep_checkpoints_num=2)
    simulate(root / "paused", scheduler={"type": "asha", "promote": True}, confirm={"top": 2, "repeats": 2})
    simulate(root / "grown", 4, time_budget_s=7, checkpoint_freq=1, seeds_per_config=2)
    simulate(root / "grown", 8, checkpoint_freq=1, seeds_per_config=2)
    told = tune.open_experiment(root / "told", **GOAL)
    for number in range(4):
        told.report(trial := told.ask(), {"loss": number})
        told.tell(trial, {"loss": number - 1})
    told.tell(trial, {"loss": 7}, correct=True)
    told.add({"x": 0.5, "y": 0.5}, {"loss": 0.1})
    told.report(told.ask(), {"loss": 3})
    paths = [*sorted(root.iterdir()), *sorted(FIXTURES.glob("*format_*"))]
    return [(path / "journal.jsonl").read_bytes().splitlines(keepends=True) for path in paths]


@settings(max_examples=40)
@given(st.data())
def test_a_reader_comes_to_the_same_from_a_cache_at_any_place(journals, tmp_path_factory, data):
    lines = data.draw(st.sampled_from(journals))
    cached = data.draw(st.integers(2, len(lines)))
    end = data.draw(st.sampled_from([cached, len(lines)]) | st.integers(cached, len(lines)))
    first = tmp_path_factory.mktemp("cut") / "first"
    first.mkdir()
    (first / "journal.jsonl").write_bytes(b"".join(lines[:cached]))
    view = without_cache(first)
    write_cache(view.reader.folder, *caching.contents(view.reader, view.timeline))
    moved = first.rename(first.with_name("moved"))
    (moved / "journal.jsonl").write_bytes(b"".join(lines[:end]))
    quick = ExperimentView.open(moved)
    assert quick.reader.cached_steps == view.reader.steps
    found = all_of(quick)
    (moved / ".cache.zip").unlink()
    assert found == all_of(without_cache(moved))


@pytest.mark.parametrize("mode", ["min", "max"])
def test_a_resume_reads_each_result_once_and_carries_the_cache_on(tmp_path, often, results_read, mode):
    folder = tmp_path / "exp"
    simulate(folder, 30, num_samples=3)
    journal = folder / "journal.jsonl"
    # A crash. Until a trial has finished, the mode may change.
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:40]))
    before = journal.read_bytes().count(b'"type":"result"')
    cached = ExperimentView.open(folder).reader.cache().place.steps
    results_read.clear()
    simulate(folder, 30, num_samples=3, mode=mode)
    assert mode == "max" or before <= len(results_read) < 2 * before
    resumed = ExperimentView.open(folder)
    assert resumed.reader.cached_steps > cached > 0
    found = all_of(resumed)
    (folder / ".cache.zip").unlink()
    assert found == all_of(without_cache(folder))


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    model = SimulatedTrainable(lambda config, step, _: {"loss": config["x"] + 1 / step, "done": step == 300})
    place = {"name": "long", "storage_path": tmp_path_factory.mktemp("long")}
    tune.run(model, **GOAL, **place, num_samples=8, executor=SimulatedExecutor(2), verbose=0, loggers=[])
    return place["storage_path"] / "long"


@pytest.fixture
def long(long_run, tmp_path):
    """An experiment that is long enough for a cache, with default settings."""
    return shutil.copytree(long_run, tmp_path / "long")


def said(*words):
    done = CliRunner().invoke(commands, [*map(str, words), "--json"], catch_exceptions=False)
    return json.loads(done.stdout)


def test_commands_and_the_dashboard_read_only_the_results_since_the_cache(long, results_read):
    cached = ExperimentView.open(long).reader.cache().place.size
    since = (long / "journal.jsonl").read_bytes()[cached:].count(b'"type":"result"')
    assert since < 2000
    for command in ("status", "best"):
        results_read.clear()
        assert said(command, long) and len(results_read) == since
    results_read.clear()
    served = Reading(ExperimentFolder(str(long)))
    served.refresh()
    assert "curves0" in served.page.panels(may_act=False) and len(results_read) == since
    assert len(served.changed(Cursor(), 100)[0]) == 8


def _flip(path, at):
    content = bytearray(path.read_bytes())
    content[int(at * len(content))] ^= 0x10
    path.write_bytes(content)


def _rewrite(path, name, change):
    with zipfile.ZipFile(path) as archive:
        parts = {each: archive.read(each) for each in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for each, content in (parts | {name: change(parts[name])}).items():
            archive.writestr(each, content)


HARMS = {
    "deleted": Path.unlink,
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "zeros": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "a flipped bit": lambda path: _flip(path, 0.1),
    "another release's": lambda path: _rewrite(path, "place", lambda part: part[:-1] + b"?"),
    "another layout": lambda path: _rewrite(path, "state", lambda part: b"[[], {}]"),
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_harmed_cache_is_passed_over_and_rebuilt(long, harm):
    before = said("status", long)
    HARMS[harm](long / ".cache.zip")
    assert said("status", long) == before
    reader = ExperimentView.open(long).reader
    assert reader.cached_steps == reader.steps > 2400


def test_no_flipped_bit_changes_what_is_read(long):
    expected = plain([(view := without_cache(long)).state.trials, view.timeline])
    sound = (long / ".cache.zip").read_bytes()
    for at in (0, 0.0005, 0.3, 0.6, 0.995, 0.999):
        (long / ".cache.zip").write_bytes(sound)
        _flip(long / ".cache.zip", at)
        view = ExperimentView.open(long)
        assert plain([view.state.trials, view.timeline]) == expected


def test_a_cache_of_records_that_a_power_cut_took_is_not_believed(long):
    journal = long / "journal.jsonl"
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:100]))
    assert ExperimentView.open(long).reader.steps < 100


def test_another_experiments_cache_is_not_believed(long, tmp_path, often):
    simulate(tmp_path / "other")
    shutil.copy(tmp_path / "other/.cache.zip", long)
    assert {trial.progress.results for trial in ExperimentView.open(long).state.trials} == {300}


def test_a_cache_that_cannot_be_written_costs_only_time(long, tmp_path, often):
    (long / ".cache.zip").unlink()
    (long / ".cache.zip").mkdir()
    assert len(said("status", long)["trials"]) == 8 and not (long / ".cache.zip.partial").exists()
    huge = SimulatedTrainable(lambda config, step, _: {"loss": -(2**70) * step, "done": step == 20})
    how = {"executor": SimulatedExecutor(), "verbose": 0, "storage_path": tmp_path, "scheduler": "asha"}
    assert tune.run(huge, **GOAL, **how).best_result["loss"] == -(2**70) * 20


def test_a_reader_writes_through_no_link_and_shows_no_more_than_the_journal(long, tmp_path):
    (long / ".cache.zip").unlink()
    (tmp_path / "precious").write_text("mine")
    (long / ".cache.zip.partial").symlink_to(tmp_path / "precious")
    (long / "journal.jsonl").chmod(0o600)
    ExperimentView.open(long)
    assert (tmp_path / "precious").read_text() == "mine"
    assert (long / ".cache.zip").stat().st_mode & 0o777 == 0o600


def test_the_writers_group_does_not_get_what_the_journals_has(long, require):
    require(os.geteuid() == 0, "root, to give a file to another group")
    modes = []
    for group in (os.getegid(), os.getegid() + 1):
        (long / ".cache.zip").unlink()
        os.chown(long / "journal.jsonl", -1, group)
        (long / "journal.jsonl").chmod(0o640)
        ExperimentView.open(long)
        modes.append((long / ".cache.zip").stat().st_mode & 0o777)
    assert modes == [0o640, 0o600]


def test_damage_behind_the_cache_is_named_by_whoever_reads_it_and_repair_mends_both(long):
    journal = long / "journal.jsonl"
    journal.write_bytes(journal.read_bytes().replace(b'"index":17,', b'"index":71,', 1))
    with pytest.raises(StorageError, match=r"damaged at byte .* tune repair"):
        tune.ExperimentAnalysis(long).trial_dataframes  # noqa: B018
    repair(ExperimentFolder(str(long)))
    assert sum(trial.progress.results for trial in ExperimentView.open(long).state.trials) == 2399


def edit(trial_id, result):
    result["loss"] = -1
    result.get("extra", {})["shape"] = "edited"


class EditingCallback(tune.Callback):
    def on_trial_result(self, trial, result, **_):
        edit(trial.trial_id, result)


class EditingSearcher(Searcher):
    on_trial_result = staticmethod(edit)

    def suggest(self, trial_id):
        return {}


@pytest.mark.parametrize("editor", ["callback", "searcher", "stop on resume"])
def test_code_that_edits_its_result_does_not_edit_the_cache(tmp_path, often, editor):
    if editor == "callback":
        simulate(tmp_path / "run", callbacks=[EditingCallback()])
    elif editor == "searcher":
        simulate(tmp_path / "run", search_alg=EditingSearcher())
    else:
        simulate(tmp_path / "run")
        simulate(tmp_path / "run", stop=lambda trial_id, result: not edit(trial_id, result))
    quick = ExperimentView.open(tmp_path / "run")
    assert quick.reader.cached_steps
    assert plain(quick.state.trials) == plain(without_cache(tmp_path / "run").state.trials)


def work_on(path, seed, trials):
    """Asks and tells by hand, two trials at a time, with ties. Gives all that it was told."""
    experiment = tune.open_experiment(path)
    chance = random.Random(seed)
    heard = []
    for _ in range(trials // 2):
        out = [experiment.ask(), experiment.ask()]
        for step in range(1, 10):
            for trial in [*out]:
                result = {"loss": round(trial.config["x"] + trial.config["y"] / step, 1)}
                if chance.random() < 0.03:
                    experiment.tell(trial, error="It broke.")
                elif step == 9:
                    experiment.tell(trial, result)
                elif experiment.report(trial, result) == "continue":
                    continue
                out.remove(trial)
                heard.append((trial.config, step))
    return heard


SEARCHES = {
    "random": {},
    "auto": {"search_alg": "auto", "scheduler": "auto", "stop": {"training_iteration": 9}},
    "tpe": {"search_alg": "tpe", "scheduler": {"type": "asha", "reduction_factor": 2, "brackets": 2}},
    "seeds": {"scheduler": "asha", "seeds_per_config": 2},
}


@pytest.mark.parametrize("search", SEARCHES)
def test_asking_from_the_cache_gives_the_same_configs_and_stops(tmp_path, monkeypatch, results_read, search):
    monkeypatch.setattr(caching, "_FEWEST_STEPS", 1)
    monkeypatch.setattr(caching, "_STEPS_A_TRIAL", 0)
    tune.open_experiment(tmp_path / "quick", **GOAL, **SEARCHES[search], seed=1, loggers=[])
    work_on(tmp_path / "quick", 1, 12)
    shutil.copytree(tmp_path / "quick", tmp_path / "slow", ignore=shutil.ignore_patterns(".cache.zip"))
    monkeypatch.setattr(caching, "_FEWEST_STEPS", 10**6)
    counts = []
    for name in ("quick", "slow"):
        results_read.clear()
        assert tune.open_experiment(tmp_path / name).ask()
        counts.append(len(results_read))
    assert counts[0] <= 1 and counts[1] > 20
    assert work_on(tmp_path / "quick", 2, 8) == work_on(tmp_path / "slow", 2, 8)


class Counting(ASHAScheduler):
    def setup(self, context):
        super().setup(context)
        self.results = 0

    def observe(self, event, trial):
        super().observe(event, trial)
        self.results += type(event).__name__ == "Reported"

    def prepare(self, config, number):
        return config | {"seen": self.results}


def test_a_subclass_still_observes_every_result(tmp_path, often):
    experiment = tune.open_experiment(tmp_path / "own", **GOAL, scheduler=Counting(grace_period=100))
    trial = experiment.ask()
    for _ in range(30):
        experiment.report(trial, {"loss": 1})
    assert (tmp_path / "own/.cache.zip").exists()
    assert tune.open_experiment(tmp_path / "own").ask().config["seen"] == 30


def test_other_options_or_a_spoilt_digest_have_the_results_read_again(tmp_path, often, results_read):
    path = tmp_path / "open"
    tune.open_experiment(path, **GOAL, scheduler="asha", loggers=[])
    work_on(path, 1, 8)
    told = without_cache(path).reader.steps
    older = (path / ".cache.zip").read_bytes()
    _rewrite(path / ".cache.zip", "scheduler", lambda part: b"\x01")
    results_read.clear()
    assert tune.open_experiment(path).ask() and len(results_read) == told
    tune.open_experiment(path, search_alg="tpe")
    (path / ".cache.zip").write_bytes(older)
    results_read.clear()
    assert tune.open_experiment(path).ask() and len(results_read) == told
