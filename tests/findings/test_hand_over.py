import json
import math
import os
import pickle
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner
from findings_helpers import ASHA, lucky_second, run, simulate, three

import tune
from tune.cli import findings
from tune.driver.interrupts import Interrupts
from tune.driver.launch import Launch
from tune.spec.options import ExperimentSpec
from tune.storage.folder import existing_folder
from tune.testing import SimulatedExecutor, SimulatedTrainable, check_invariants

SCRIPT = """
import random, sys, tune

def train(config):
    offset = float(open("offset.txt").read())
    for step in range(1, 99):
        noise = random.Random(f"{tune.get_context().seed} {config}").gauss(0, 0.01)
        tune.report({"loss": config["x"] + offset + noise + 1 / step})

tune.run(
    train, config={"x": tune.uniform(0, 1)}, metric="loss", mode="min", num_samples=int(sys.argv[2]), seed=0,
    scheduler={"type": "asha", "max_t": 3}, name=sys.argv[1], storage_path="results", resume=True,
    max_concurrent_trials=1, loggers=[],
).best_trial
print("loaded:", *sorted({"numpy", "scipy", "pandas"} & set(sys.modules)))
"""


def python(folder, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def confirm(folder, *arguments):
    return python(folder, "-c", "from tune.cli.findings import confirm; confirm()", *arguments)


def test_confirming_afterwards_from_elsewhere_does_not_disturb_a_resume(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "offset.txt").write_text("10")
    printed = python(tmp_path, "script.py", "confirmed", "4")
    assert "Best trial" in printed and printed.endswith("loaded:\n")

    found = json.loads(confirm(tmp_path / "results", "confirmed", "--top", "2", "--repeats", "2", "--json"))
    analysis = tune.ExperimentAnalysis(tmp_path / "results" / "confirmed")
    assert found["verdict"] == analysis.verdict.reset_index().to_dict("records")
    assert found["best_trial"] == analysis.best_trial.trial_id and len(analysis.trials) == 8
    assert found["verdict"][0]["mean"] == pytest.approx(analysis.best_config["x"] + 10 + 1 / 3, abs=0.05)
    assert "Verdict:" in confirm(tmp_path, "results/confirmed", "--top", "2", "--repeats", "3")

    searches = []
    for name in ("confirmed", "plain"):
        python(tmp_path, "script.py", name, "7")
        trials = tune.ExperimentAnalysis(tmp_path / "results" / name).trials
        searches.append(
            [(each.config, each.seed, each.stop_reason) for each in trials if each.role == "search"]
        )
        assert len(trials) == (13 if name == "confirmed" else 7)
    assert searches[0] == searches[1]
    check_invariants(analysis.experiment_path)


def test_a_search_that_was_cut_short_resumes_alike_after_a_confirmation(tmp_path):
    def model(config, step, previous):
        return {"loss": config["x"] + 1 / step}

    def options(name):
        goal = {"metric": "loss", "mode": "min", "num_samples": 20, "scheduler": {**ASHA, "promote": True}}
        return {**goal, "name": name, "executor": SimulatedExecutor(cpus=3), "verbose": 0, "seed": 0}

    space, searches = {"x": tune.uniform(0, 1)}, []
    for name in ("confirmed", "plain"):
        path = simulate(tmp_path, model, space, time_budget_s=5.5, **options(name)).experiment_path
        if name == "confirmed":
            given = {**options(name), "config": space, "confirm": True, "storage_path": str(tmp_path)}
            spec = ExperimentSpec(SimulatedTrainable(model), **given)
            launch = Launch(spec, folder=existing_folder(path), only_confirm=True)
            assert launch.run(Interrupts()).best_result["training_iteration"] == 9
        trials = simulate(tmp_path, model, space, resume=True, **options(name)).trials
        searches.append(
            [(each.config, each.seed, each.progress.iteration) for each in trials if each.role == "search"]
        )
        check_invariants(path, has_files=False)
    assert searches[0] == searches[1] and len(searches[0]) == 20


def test_naming_a_confirmed_winner_loads_no_heavy_library(tmp_path):
    path = run(tmp_path, lucky_second, three(), confirm=True).experiment_path
    code = "import sys, tune; print(tune.ExperimentAnalysis(sys.argv[1]).best_config, 'numpy' in sys.modules)"
    assert python(tmp_path, "-c", code, path) == "{'x': 1} False\n"


def test_confirm_explains_what_it_cannot_do(tmp_path):
    path = run(tmp_path, lucky_second, three()).experiment_path
    assert "no stored trainable" in str(CliRunner().invoke(findings.confirm, [path]).exception)
    assert "--repeats" in CliRunner().invoke(findings.confirm, [path, "--repeats", "1"]).output


def read(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


def test_the_commit_is_noted_without_a_write_to_the_repository(tmp_path, monkeypatch):
    """A write takes git's lock, which would block the user's own commands, or stay after a kill."""

    def git(*words):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "core.hooksPath=none"]
        return subprocess.check_output(["git", *identity, *words], text=True).strip()

    def noted():
        analysis = tune.run(lambda config: 1, executor="inline", verbose=0, storage_path=tmp_path / "results")
        return analysis.view.run.environment.get("git_commit")

    monkeypatch.chdir(tmp_path)
    git("init", "-q")
    (code := tmp_path / "größe.py").write_text("1")
    git("add", code.name)
    assert noted() is None
    git("commit", "-qm", "first")
    index = (tmp_path / ".git/index").read_bytes()
    os.utime(code, (0, 0))
    assert noted() == git("rev-parse", "HEAD")
    code.write_text("2")
    assert noted() == git("rev-parse", "HEAD") + "-dirty"
    assert (tmp_path / ".git/index").read_bytes() == index


def test_the_export_follows_the_verdict_and_stands_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "core.hooksPath=none"]
    for arguments in (["init", "-q"], [*identity, "commit", "-q", "--allow-empty", "-m", "first"]):
        subprocess.run(["git", *arguments], check=True)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    run(tmp_path, lucky_second, three())
    subprocess.run(["git", *identity, "commit", "-q", "--allow-empty", "-m", "later"], check=True)
    analysis = run(tmp_path, lucky_second, three(), resume=True, confirm=True)

    out = tmp_path / "models" / "best"
    assert findings.export_best(analysis.experiment_path, out) == str(out)
    shutil.rmtree(analysis.experiment_path)
    assert os.listdir(out.parent) == ["best"]
    assert (
        pickle.loads((out / "checkpoint" / "checkpoint_dict.pkl").read_bytes())
        == read(out, "config")
        == {"x": 1}
    )
    assert read(out, "metrics")["loss"] == analysis.best_result["loss"]
    about = read(out, "provenance")
    assert (about["trial_id"], about["seed"]) == (analysis.best_trial.trial_id, analysis.best_trial.seed)
    assert about["git_commit"] == commit and about["versions"]["python"] == sys.version.split()[0]
    assert about["verdict"]["finalists"][0]["mean"] == analysis.verdict["mean"].iloc[0]
    assert str(tmp_path) not in "".join(path.read_text() for path in out.glob("*.json"))


def test_the_export_describes_its_own_checkpoint_and_says_what_it_lacks(tmp_path, capsys):
    def train(config):
        tune.report({"loss": 2, "spread": math.nan}, checkpoint=tune.Checkpoint.from_dict({}))
        tune.report({"loss": 1})

    path = run(tmp_path, train, {"activation": tune.choice([math.tanh])}).experiment_path
    (out := tmp_path / "empty").mkdir()
    findings.export_best(path, out)
    assert read(out, "metrics").items() >= {"loss": 2, "spread": None}.items()
    assert read(out, "config") == {"activation": "tanh"}
    said = capsys.readouterr().err
    assert "from step 1" in said and "JSON cannot hold activation" in said

    findings.export_best(run(tmp_path, lambda config: 1, {}).experiment_path, tmp_path / "bare")
    assert sorted(os.listdir(tmp_path / "bare")) == ["config.json", "metrics.json", "provenance.json"]
    assert "saved no checkpoint" in capsys.readouterr().err


def test_a_refused_export_changes_nothing(tmp_path):
    analysis = run(tmp_path, lucky_second, three())
    with pytest.raises(tune.ConfigError, match="already in use"):
        findings.export_best(analysis.experiment_path, analysis.experiment_path)
    shutil.rmtree(analysis.best_checkpoint.path)
    with pytest.raises(tune.TuneError, match="Cannot export"):
        findings.export_best(analysis.experiment_path, tmp_path / "out")
    with pytest.raises(tune.TuneError, match=r"no best trial to export\. No trial has a number"):
        findings.export_best(run(tmp_path, lambda config: math.nan, {}).experiment_path, tmp_path / "out")
    assert sorted(os.listdir(tmp_path)) == ["study", "study_2"]
