import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cli_helpers import ROOT, cli, cli_json, running, write
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import tune
from tune.cli.main import commands
from tune.driver.pruning import Pruning
from tune.schedulers import ASHAScheduler, FIFOScheduler, HyperBandScheduler, PopulationBasedTraining
from tune.storage.disk import disk_use
from tune.storage.folder import existing_folder
from tune.storage.records import from_line, to_line
from tune.storage.removal import Removal
from tune.testing.invariants import check_invariants
from tune.views.experiment import ExperimentView
from tune.views.text import in_bytes

EXP = Path("tune_results/exp")


def train(config):
    """The lower `x`, the better. `loss` is lowest at the second step."""
    saved = tune.get_checkpoint()
    for step in range(saved.to_dict()["step"] + 1 if saved else 0, config.get("steps", 4)):
        if config["x"] == config.get("fails") and step == 2:
            raise ValueError("It fails.")
        checkpoint = tune.Checkpoint.from_dict({"step": step, "weights": bytes(config.get("size", 20_000))})
        loss = config["x"] + (0 if step == 1 else 0.1 * (step + 1))
        tune.report({"loss": loss, "size": (config["x"] - 2) ** 2}, checkpoint=checkpoint)


def run(config=(), trainable=train, **options):
    usual = {
        "metric": "loss",
        "mode": "min",
        "executor": "inline",
        "verbose": 0,
        "loggers": ["csv"],
        "seed": 0,
    }
    config = {"x": tune.grid_search(range(6)), **dict(config)}
    return tune.run(trainable, config=config, name="exp", raise_on_failed_trial=False, **usual | options)


def on_disk():
    """By trial, the steps whose checkpoints are there. The journal must name just those."""
    found = {str(path.relative_to(EXP)) for path in EXP.glob("trial_*/checkpoint_*")}
    assert found == in_journal()
    steps = {}
    for path in sorted(found):
        steps.setdefault(int(path[6:11]), []).append(int(path[23:29]))
    return steps


def in_journal():
    state = ExperimentView.open(EXP).state
    return {point.path for trial in state.trials for point in state.checkpoints(trial.trial_id)}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def answered(answer, *words):
    return CliRunner().invoke(commands, words, input=answer, catch_exceptions=False)


def test_the_space_used_is_shown(capsys):
    run(verbose=1)
    (listed,) = cli_json("ls")
    assert listed["bytes"] == disk_use(str(EXP)) > 24 * 20_000
    assert f"  {in_bytes(listed['bytes'])}  " in cli("ls").stdout
    assert f"\nDisk: {in_bytes(listed['bytes'])}.\n" in capsys.readouterr().out


def test_the_leaders_stay_and_no_result_goes():
    before = run()
    table, size = cli("export", "exp", "--all").stdout, disk_use(str(EXP))
    done = json.loads(cli("prune", "exp", "--yes", "--json").stdout)
    assert on_disk() == {trial: [0, 1, 2, 3] for trial in range(3)}
    assert set(done["kept"].values()) == {"leader"} and len(done["deleted"]) == 12
    assert size - disk_use(str(EXP)) == pytest.approx(done["bytes"], abs=8192)
    after = tune.ExperimentAnalysis(EXP)
    assert after.best_checkpoint == before.best_checkpoint and after.trials[5].checkpoint is None
    assert cli("export", "exp", "--all").stdout == table
    check_invariants(EXP)
    assert "There is nothing to free." in cli("prune", "exp").stdout


@pytest.mark.parametrize("command", ["prune", "rm"])
def test_nothing_goes_without_a_yes(command):
    run()
    before = contents(EXP)
    assert "takes" in cli(command, "exp", "--dry-run", "--yes").stdout
    for answer in ("n\n", "\n", "yesterday\n", ""):
        done = answered(answer, command, "exp")
        assert done.exit_code == 1 and "Nothing was deleted." in done.stderr
        assert ("--yes" in done.stderr) == (answer == "")
    assert contents(EXP) == before
    assert answered("y\n", command, "exp").exit_code == 0
    assert not (EXP / "trial_00005/checkpoint_000000").exists()


def test_what_the_flags_keep():
    run()
    cli("prune", "exp", "-y", "--top=1", "--thin", "--keep=5", "--metric=size", "--mode=min")
    assert on_disk() == {0: [1, 3], 2: [1, 3], 5: [0, 1, 2, 3]}
    assert tune.ExperimentAnalysis(EXP).get_best_checkpoint().to_dict()["step"] == 1
    for mistake in (["--keep=9"], ["--metric=lose", "--mode=min"], ["--metric=size"]):
        cli("prune", "exp", "-y", *mistake, code=2)
    assert len(in_journal()) == 8


def test_without_a_metric_the_user_says_what_stays():
    run(metric=None, mode=None)
    assert "--metric and --mode, or with --keep" in cli("prune", "exp", "-y", code=2).stderr
    cli("prune", "exp", "-y", "--keep=4")
    assert list(on_disk()) == [4]


@pytest.mark.filterwarnings("ignore:Every repeat gave")
def test_finalists_the_baseline_and_every_seed_of_a_leader_stay():
    run(
        {"x": tune.uniform(0, 5), "steps": 1},
        num_samples=5,
        seeds_per_config=2,
        baseline={"x": 5},
        confirm={"top": 2, "repeats": 2},
    )
    verdict = tune.ExperimentAnalysis(EXP).verdict
    cli("prune", "exp", "-y", "--top=1")
    after = tune.ExperimentAnalysis(EXP)
    finalists = {trial.config_id for trial in after.trials if trial.role == "confirmation"}
    assert len(finalists) == 3 and after.verdict.equals(verdict)
    assert [bool(trial.checkpoint) for trial in after.trials] == [
        trial.config_id in finalists for trial in after.trials
    ]


def test_a_leader_that_num_samples_repeats_keeps_every_seed():
    run({"x": tune.grid_search([0, 1]), "steps": 1}, num_samples=3)
    cli("prune", "exp", "-y", "--top=1")
    trials = tune.ExperimentAnalysis(EXP).trials
    assert [trial.config["x"] for trial in trials if trial.checkpoint] == [0, 0, 0]


def test_the_pareto_front_stays():
    run(metric=["loss", "size"], mode=["min", "min"])
    cli("prune", "exp", "-y", "--top=1")
    assert list(on_disk()) == [0, 1, 2]


def test_the_best_model_at_any_step_stays():
    def overfits(config):
        for loss in (1, -1, 9) if config["x"] == 5 else [config["x"]]:
            tune.report(loss=loss, checkpoint=tune.Checkpoint.from_dict({}))

    run(trainable=overfits)
    cli("prune", "exp", "-y", "--top=1")
    assert on_disk() == {0: [0], 5: [1]}


def test_what_a_retry_or_a_higher_limit_needs_stays_unless_the_search_is_final():
    run({"fails": 5}, stop={"training_iteration": 3})
    assert "--final frees these" in cli("prune", "exp", "-y", "--top=1").stdout
    assert on_disk() == {0: [0, 1, 2], 1: [2], 2: [2], 3: [2], 4: [2], 5: [1]}
    resumed = run({"fails": 5}, stop={"training_iteration": 4}, resume=True)
    assert [trial.started_from.results for trial in resumed.trials[:5]] == [3] * 5
    cli("prune", "exp", "-y", "--top=1", "--final")
    assert on_disk() == {0: [0, 1, 2, 3]}


class AfterSoManyResults(tune.Stopper):
    def __init__(self, results):
        self.left = results

    def __call__(self, trial_id, result):
        self.left -= 1
        return False

    def stop_all(self):
        return self.left <= 0


SCHEDULERS = {
    "none": lambda: None,
    "asha": lambda: ASHAScheduler(max_t=6, reduction_factor=2),
    "hyperband": lambda: HyperBandScheduler(max_t=6, reduction_factor=2),
    "pbt": lambda: PopulationBasedTraining(
        perturbation_interval=2, hyperparam_mutations={"x": tune.uniform(0, 5)}
    ),
}


@pytest.mark.parametrize("scheduler", SCHEDULERS)
@settings(max_examples=3)
@given(results=st.integers(5, 35), seed=st.integers(0, 99))
def test_a_resume_does_the_same_after_pruning(scheduler, results, seed):
    def go(**options):
        config = {"x": tune.uniform(0, 5), "steps": 6, "size": 0}
        return run(config, scheduler=SCHEDULERS[scheduler](), seed=seed, loggers=[], **options)

    def resumed(storage):
        analysis = go(num_samples=8, resume=True, storage_path=storage)
        assert analysis.best_checkpoint.to_dict() and analysis.get_best_checkpoint().to_dict()
        trials = [
            (trial.config, trial.stop_reason, trial.attempt, trial.started_from.results)
            for trial in analysis.trials
        ]
        return trials, analysis.best_trial.trial_id, analysis.get_best_checkpoint().metrics["loss"]

    for folder in ("tune_results", "unpruned"):
        shutil.rmtree(folder, ignore_errors=True)
    winner = go(num_samples=8, stop=AfterSoManyResults(results)).best_trial
    shutil.copytree("tune_results", "unpruned")
    cli("prune", "exp", "-y", "--top=1", "--thin")
    assert tune.ExperimentAnalysis(EXP).best_trial == winner
    assert resumed("tune_results") == resumed("unpruned")


def test_to_a_scheduler_a_trial_that_was_cut_short_has_still_not_ended():
    seen = []

    class Watching(FIFOScheduler):
        def observe(self, event, trial):
            seen.append(trial and trial.stop_reason)

    run({"steps": 9}, scheduler=Watching(), stop=AfterSoManyResults(5))
    assert cli_json("prune", "exp", "-y", "--thin", "--final")["deleted"]
    run({"steps": 9}, scheduler=Watching(), stop={"training_iteration": 6}, resume=True)
    assert "stop" in seen and "stop_all" not in seen


def test_the_time_since_a_crash_does_not_count_as_the_runs(monkeypatch):
    run()
    journal = EXP / "journal.jsonl"
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(True)[:-1]) + b'{"crc":"12')
    (EXP / "trial_00005/progress.csv").write_text("")
    last = ExperimentView.open(EXP).state.latest_time
    cli("prune", "exp", "-y")
    state = ExperimentView.open(EXP).state
    assert (state.ended.reason, state.ended.time, list(on_disk())) == ("interrupted", last, [0, 1, 2])
    assert len((EXP / "trial_00005/progress.csv").read_text().splitlines()) == 5


def test_an_experiment_of_the_first_format():
    shutil.copytree(ROOT / "tests/fixtures/format_1", EXP)
    best = cli_json("best", "exp")
    cli("prune", "exp", "-y", "--top=1", "--final")
    assert len(on_disk()) == 1 and cli_json("best", "exp") == best
    cli("rm", "exp", "-y")
    assert not EXP.exists()


@pytest.mark.parametrize("command", ["prune", "rm"])
def test_no_link_is_followed(command):
    run()
    outside = Path("outside").absolute()
    outside.mkdir()
    for moved in (EXP / "trial_00005", EXP / "trial_00004/checkpoint_000001"):
        moved.symlink_to(moved.rename(outside / moved.name))
    (EXP / "trial_00003/checkpoint_000000/data").symlink_to(outside)
    (EXP / "data").symlink_to(outside)
    before = contents(outside)
    said = cli(command, "exp", "-y").stdout
    assert contents(outside) == before
    if command == "rm":
        assert not EXP.exists()
    else:
        assert "Keep 5 checkpoints behind links" in said and (on_disk()[4], 3 in on_disk()) == ([1], False)


def test_a_path_in_the_journal_that_leads_out_is_left_alone():
    run()
    Path("mine/checkpoint_000000").mkdir(parents=True)
    header, *lines = (EXP / "journal.jsonl").read_bytes().splitlines(True)
    others = {
        "trial_00005/checkpoint_000000": "../../mine/checkpoint_000000",
        "trial_00005/checkpoint_000001": os.path.abspath("mine/checkpoint_000000"),
        "trial_00005/checkpoint_000002": "trial_00000",
    }
    events = [
        replace(event, checkpoint=others[event.checkpoint])
        if getattr(event, "checkpoint", None) in others
        else event
        for event in map(from_line, lines)
    ]
    (EXP / "journal.jsonl").write_bytes(header + b"".join(map(to_line, events)))
    cli("prune", "exp", "-y")
    assert Path("mine/checkpoint_000000").exists() and (EXP / "trial_00000").exists()


def test_a_live_experiment_is_refused(wait_for):
    write("slow.py", "import time, tune\ndef train(config):\n    tune.report(loss=1)\n    time.sleep(600)")
    with running("run", write("exp.yaml", "run: slow.py:train\nmetric: loss\nmode: min\nexecutor: inline")):
        wait_for(
            lambda: (EXP / "journal.jsonl").exists() and b'"result"' in (EXP / "journal.jsonl").read_bytes()
        )
        for command in ("prune", "rm"):
            assert "exp is running, so nothing was deleted" in cli(command, "exp", "-y", code=1).stderr
    assert "a crashed experiment with 1 trial" in cli("rm", "exp", "-y").stdout
    tune.open_experiment("exp", config={"x": tune.uniform(0, 1)}, metric="loss", mode="min").ask()
    for command in ("prune", "rm"):
        assert "exp is open for trials" in cli(command, "exp", "-y", code=1).stderr
    cli("stop", "exp")
    cli("rm", "exp", "-y")
    assert os.listdir("tune_results") == []


def test_a_run_between_the_question_and_the_answer_cancels_it():
    run()
    pruning, removal = Pruning(existing_folder(EXP)), Removal(existing_folder(EXP))
    pruning.choose(kept=[])
    run({"x": tune.grid_search(range(7))}, resume=True)
    for each in (pruning, removal):
        with pytest.raises(tune.TuneError, match="has changed meanwhile"):
            each.carry_out(print)
    assert len(on_disk()) == 7


def killed_at_deletion(count, *words):
    """Runs a command in a child, which dies just before its nth change to a folder. False if it got through."""
    if not (child := os.fork()):
        changes = iter(range(count - 1, -1, -1))

        def die(event, _):
            if event in ("os.remove", "os.rmdir", "os.rename") and not next(changes):
                os._exit(9)

        sys.addaudithook(die)
        try:
            cli(*words)
        finally:
            os._exit(0)
    return os.waitpid(child, 0)[1] != 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("command", ["prune", "rm"])
def test_a_kill_at_any_point_leaves_an_experiment_that_is_whole_or_none(command):
    run({"x": tune.grid_search([0, 1]), "steps": 2})
    shutil.move("tune_results", "original")
    words = ["prune", "exp", "-y", "--top=1"] if command == "prune" else ["rm", "exp", "-y"]
    for count in range(1, 100):
        shutil.rmtree("tune_results", ignore_errors=True)
        shutil.copytree("original", "tune_results")
        if not killed_at_deletion(count, *words):
            break
        if (EXP / "journal.jsonl").exists():
            assert all(tune.Checkpoint(EXP / path).to_dict() for path in in_journal())
        elif os.listdir(EXP):
            listed = cli("ls")
            assert "no experiments" in listed.stdout and "To finish it: tune rm" in listed.stderr
        else:
            continue
        cli(*words)
        assert on_disk() == {0: [0, 1]} if command == "prune" else not EXP.exists()
    assert 6 < count < 99


FULL_DISK = """
    mkdir disk && mount -t tmpfs -o size=1m none disk && cp -r tune_results/exp disk/exp
    fill() { cat /dev/zero >>disk/filler 2>/dev/null; }
    fill; "$0" -m tune prune disk/exp -y --top=1 && cp -r disk/exp pruned
    fill; "$0" -m tune rm disk/exp -y && ls disk
"""


def test_both_work_on_a_full_disk(require):
    private_mounts = ["unshare", "--mount", "--map-root-user"]
    require(shutil.which("unshare"), "unshare")
    require(not subprocess.run([*private_mounts, "true"]).returncode, "a mount namespace, for a small disk")
    run()
    done = subprocess.run(
        [*private_mounts, "sh", "-c", FULL_DISK, sys.executable], capture_output=True, text=True
    )
    assert done.stdout.endswith("Removed exp.\nfiller\n"), done.stdout + done.stderr
    shutil.rmtree(EXP)
    shutil.move("pruned", EXP)
    assert on_disk() == {0: [0, 1, 2, 3]}


def test_rm_takes_all_that_tune_has_written_and_nothing_else():
    config = {"x": tune.grid_search([0, 1]), "object": tune.choice([Path("a")])}
    run(config, executor="local", trial_dirname_creator=lambda trial: f"x={trial.config['x']}")
    run()
    cli("report", "exp")
    with open(EXP / "journal.jsonl", "a") as journal:
        journal.write("damage\n")
    assert "cannot be read" in cli("rm", "exp", "--dry-run").stdout
    cli("repair", "exp")
    cli("export", "exp", "--best", EXP / "model")
    write(EXP / "slurm/job.log", "")
    write(EXP / ".DS_Store", "")
    write(EXP / "notes.txt", "mine")
    assert "stays: model, notes.txt" in cli("rm", "exp", "-y").stdout
    assert sorted(os.listdir(EXP)) == ["model", "notes.txt"]
    assert [each["name"] for each in cli_json("ls")] == ["exp_2"]


def test_rm_refuses_what_is_no_experiment():
    run()
    write("diary/journal.jsonl", '{"day": 1}\n')
    write("diary/objects/photo", "")
    Path("link").symlink_to(EXP)
    before = contents(".")
    assert "not a journal of tune's" in cli("rm", "diary", "-y", code=1).stderr
    assert f"name {EXP.absolute()}." in cli("rm", "link/", "-y", code=1).stderr
    for directory in ("tune_results", ".", "", "ex", "tune_results/exp/trial_00000", "s3://bucket/exp"):
        cli("rm", directory, "-y", code=2)
    assert contents(".") == before
