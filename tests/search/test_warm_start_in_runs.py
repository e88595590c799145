"""Warm starts from real folders, in `tune.run` and in files."""

import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import tune
from tune.cli.main import commands
from tune.core.errors import ConfigError
from tune.search import ConcurrencyLimiter, Searcher, TPESearch
from tune.storage.folder import existing_folder
from tune.storage.reader import runs_of

SQUARE = {"x": tune.uniform(0, 1), "y": tune.uniform(0, 1)}


def train(config):
    return {"loss": config["scale"] * ((config["x"] - 0.9) ** 2 + (config["y"] - 0.2) ** 2)}


@pytest.fixture
def run(tmp_path):
    def run(name, count, scale=1, **options):
        defaults = {"config": SQUARE | {"scale": scale}, "metric": "loss", "mode": "min", "search_alg": "tpe"}
        defaults |= {"storage_path": tmp_path, "executor": "inline", "verbose": 0, "loggers": [], "seed": 0}
        return tune.run(train, name=name, num_samples=count, **defaults | options)

    return run


def points(analysis):
    return [(trial.config["x"], trial.config["y"]) for trial in analysis.trials]


def winner(analysis):
    return analysis.best_config["x"], analysis.best_config["y"]


def test_every_way_to_name_an_experiment_means_the_same(run, tmp_path, monkeypatch, capsys):
    old = run("old", 20, scale=1000)
    monkeypatch.chdir(tmp_path)
    capsys.readouterr()
    expected = points(run("new", 7, warm_start=old))
    assert expected[0] == winner(old)
    [line] = capsys.readouterr().err.splitlines()
    assert f"ranks by 'loss' of 20 configs in {old.experiment_path}" in line
    (tmp_path / "link").symlink_to("old")
    for options in [
        {"warm_start": "old"},
        {"warm_start": (tmp_path / "old", "link", "old/journal.jsonl")},
        {"warm_start": tmp_path.glob("ol*")},
        {"search_alg": ConcurrencyLimiter(TPESearch(warm_start=[old]), 1)},
        {"search_alg": ConcurrencyLimiter(TPESearch(), 1), "warm_start": "old"},
    ]:
        assert points(run("new", 7, **options)) == expected
        assert line in capsys.readouterr().err


def test_after_an_alike_experiment_the_run_says_if_that_had_the_better_config(run, capsys):
    old = run("old", 60)
    new = run("new", 1, search_alg=TPESearch(points_to_evaluate=[{"x": 0.5, "y": 0.5}]), warm_start=old)
    assert f"as good as {old.best_trial.trial_id} of {old.experiment_path}" in capsys.readouterr().err
    assert len(new.trials) == 1
    run("better", 1, search_alg=TPESearch(points_to_evaluate=[{"x": 0.9, "y": 0.2}]), warm_start=old)
    said = capsys.readouterr().err
    assert "scores of 60 configs" in said and "as good as" not in said


def test_winners_come_after_the_baseline_and_given_points_and_repeat_neither(run):
    old = run("old", 20, scale=1000)
    searcher = TPESearch(points_to_evaluate=[{"x": 0.5, "y": 0.5}])
    found = points(run("new", 3, warm_start=old, search_alg=searcher, baseline={"x": 2, "y": 0}))
    assert found == [(2, 0), (0.5, 0.5), winner(old)]
    found = points(run("new", 3, warm_start=old, baseline=dict(zip("xy", winner(old), strict=True))))
    assert len(set(found)) == 3 and set(found) <= set(points(old))


class Own(Searcher):
    def suggest(self, trial_id):
        return {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"search_alg": None}, 'random search do not learn.*search_alg="auto"'),
        ({"search_alg": Own()}, "cannot teach Own"),
        ({"warm_start": ["old", "olde"]}, "no experiment at .*olde.*Did you mean 'old'"),
        ({"warm_start": "."}, "holds experiments but is not one"),
        ({"warm_start": [{"x": 0.5}]}, "folder of an earlier experiment, or a list"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(run, tmp_path, monkeypatch, options, message):
    run("old", 3)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match=message):
        run("new", 3, **{"warm_start": "old"} | options)
    assert not (tmp_path / "new").exists()


def test_a_damaged_or_half_written_journal_gives_what_comes_before(run, tmp_path, capsys):
    run("old", 20, scale=2)
    journal = tmp_path / "old" / "journal.jsonl"
    before, mark, after = journal.read_bytes().partition(b"trial_00012")
    for content, is_damaged in [(before, False), (before + mark[::-1] + after, True)]:
        journal.write_bytes(content)
        assert len(run("new", 2, warm_start=tmp_path / "old").trials) == 2
        said = capsys.readouterr().err
        assert "of 12 configs" in said and ("tune repair" in said) == is_damaged
        assert journal.read_bytes() == content


def test_an_experiment_of_format_1_teaches(tmp_path):
    stored = Path(__file__).parents[1] / "fixtures" / "format_1"
    old = tune.ExperimentAnalysis(shutil.copytree(stored, tmp_path / "old"))
    new = tune.run(
        lambda config: {"other": 1},
        config={"rate": tune.uniform(0, 10)},
        metric="other",
        mode="min",
        search_alg="tpe",
        warm_start=old,
        storage_path=tmp_path,
        executor="inline",
        verbose=0,
    )
    assert new.best_config["rate"] == 4  # It climbed fastest, before any trial was cloned.


@pytest.mark.parametrize("scale", [1, 1000], ids=["alike", "unlike"])
def test_a_resume_leaves_out_what_the_earlier_experiment_has_gained_since(run, scale):
    old = run("old", 10, scale)
    unbroken = points(run("unbroken", 12, warm_start=old))
    run("new", 2, warm_start=old)
    run("old", 50, scale, resume=True)
    assert points(run("new", 12, warm_start=old, resume=True)) == unbroken


@pytest.mark.parametrize("scale", [1, 1000], ids=["alike", "unlike"])
@pytest.mark.parametrize("searcher", ["auto", "optuna", "nevergrad"])
def test_a_resume_goes_on_when_the_earlier_experiment_has_gone(run, tmp_path, capsys, scale, searcher):
    run("old", 10, scale)
    options = {"warm_start": tmp_path / "old", "search_alg": searcher, "resume": True}
    first = points(run("new", 6, **options))
    shutil.rmtree(tmp_path / "old")
    found = points(run("new", 8, **options))
    assert found[:6] == first and len(set(found)) == 8
    assert "goes without" in capsys.readouterr().err


def test_a_resume_does_not_learn_twice_from_its_own_folder(run, tmp_path, capsys):
    run("new", 4)
    assert points(run("new", 12, resume=True, warm_start=tmp_path / "new")) == points(run("unbroken", 12))
    assert "own folder" in capsys.readouterr().err


def test_on_change_new_learns_from_the_old_experiments_and_so_do_its_resumes(run, tmp_path, capsys):
    anew = {"resume": True, "on_change": "new"}
    old = run("exp", 20, **anew)
    unbroken = points(run("unbroken", 12, 1000, warm_start=old))
    assert points(run("exp", 2, 1000, **anew)) == unbroken[:2] and unbroken[0] == winner(old)
    elsewhere = tmp_path / "deeper" / "moved"
    for name in ("exp", "exp_2"):
        shutil.move(tmp_path / name, elsewhere / name)
    assert points(run("exp", 12, 1000, resume=True, storage_path=elsewhere)) == unbroken
    capsys.readouterr()
    run("exp", 1, 5, storage_path=elsewhere, **anew)
    said = capsys.readouterr().err
    assert f"12 configs in {elsewhere / 'exp_2'}" in said and f"20 configs in {elsewhere / 'exp'}" in said


def test_a_new_experiment_on_another_seed_runs_the_old_winner_itself(run):
    old = run("exp", 20)
    assert points(run("exp", 1, seed=1, resume=True, on_change="new")) == [winner(old)]


@pytest.mark.parametrize("options", [{"warm_start": []}, {"search_alg": "random"}])
def test_on_change_new_starts_cold_on_request_or_with_random_search(run, capsys, options):
    run("exp", 10)
    assert points(run("exp", 3, 2, resume=True, on_change="new", **options)) == points(
        run("cold", 3, **options)
    )
    assert "warm start" not in capsys.readouterr().err


def test_on_change_new_starts_though_the_old_experiment_has_nothing_to_teach(tmp_path, capsys):
    options = {"metric": "loss", "mode": "min", "search_alg": "tpe", "resume": True, "on_change": "new"}
    options |= {"name": "exp", "num_samples": 3, "storage_path": tmp_path, "executor": "inline", "verbose": 0}
    for name in "ab":
        new = tune.run(lambda config: {"loss": sum(config.values())}, config={name: SQUARE["x"]}, **options)
    assert new.experiment_path.endswith("exp_2") and len(new.trials) == 3
    assert "nothing to teach" in capsys.readouterr().err


@pytest.mark.parametrize(
    "lines",
    [
        "search_alg: tpe\nwarm_start: [../a, ../b]",
        "search_alg: {type: tpe, warm_start: [../a, ../b]}",
        "search_alg: {type: optuna, warm_start: ../a}\nwarm_start: ../b",
    ],
)
def test_a_file_names_experiments_from_its_own_folder(run, tmp_path, lines):
    run("a", 5)
    run("b", 5)
    (file := tmp_path / "project" / "exp.yaml").parent.mkdir()
    file.write_text(
        "command: echo loss={x}\nmetric: loss\nmode: min\nstorage_path: out\n"
        f"config: {{x: {{uniform: [0, 1]}}}}\n{lines}\n"
    )
    for flags in (["--dry-run"], []):
        result = CliRunner().invoke(commands, ["run", str(file), *flags])
        assert result.exit_code == 0, result.output
    [started] = runs_of(existing_folder(file.parent / "out" / "exp"))
    assert list(started.warm_start) == ["../../a", "../../b"]


def test_a_file_is_told_at_its_line_that_random_search_cannot_learn(tmp_path):
    (file := tmp_path / "exp.yaml").write_text(
        "command: echo {x}\nwarm_start: 2024\nconfig: {x: {uniform: [0, 1]}}\n"
    )
    result = CliRunner().invoke(commands, ["run", str(file), "--dry-run"])
    assert result.exit_code and "exp.yaml:2" in result.output and "`search_alg: auto`" in result.output


def test_a_name_or_a_config_in_place_of_a_folder_is_told_what_was_meant(run, tmp_path, monkeypatch):
    old = run("old", 3)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    with pytest.raises(ConfigError) as refused:
        run("new", 3, warm_start="old")
    assert f"Did you mean {old.experiment_path}?" in str(refused.value)
    for configs in (old.best_config, [old.best_config]):
        with pytest.raises(ConfigError, match="Configs to try first go in baseline"):
            run("new", 3, warm_start=configs)
    assert not (tmp_path / "new").exists()
