"""What a resume does when the code, the data or the constants have changed."""

import json
import os
import shutil
import signal
import sys

import pytest
from click.testing import CliRunner

import tune
from tune.cli.main import commands
from tune.storage.folder import existing_folder
from tune.storage.reader import runs_of

SPACE = {"x": tune.uniform(0, 1)}


def train(config, data=0):
    return {"loss": config.get("x", 0) + data}


def on(data):
    return tune.with_parameters(train, data=data)


@pytest.fixture
def resume(run_here):
    def run(trainable=train, **options):
        defaults = {"config": SPACE, "executor": "inline", "resume": True, "metric": "loss", "mode": "min"}
        return run_here(trainable, **{**defaults, **options})

    return run


def runs(path):
    return runs_of(existing_folder(path))


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_an_edited_body_is_refused_and_nothing_is_written(run_script, tmp_path):
    source = """
        import tune
        def train(config):
            return {"loss": (config["x"] - 0.2) ** 2}
        tune.run(train, config={"x": tune.uniform(0, 1)}, metric="loss", mode="min", num_samples=10, resume=True)
        """
    run_script(source)
    before = files_in(tmp_path / "tune_results")
    output = run_script(source.replace("0.2) ** 2", "0.9) ** 2 + 5"), code=1)
    assert "the function train has changed" in output
    assert 'on_change="keep"' in output and 'on_change="new"' in output
    assert files_in(tmp_path / "tune_results") == before


def test_keep_is_journalled_and_later_resumes_compare_with_it(resume, tmp_path, capsys):
    resume(on(1))
    with pytest.raises(tune.TuneError, match="the parameter data has changed"):
        resume(on(2))
    resume(on(2), num_samples=2, on_change="keep")
    assert "the parameter data has changed" in capsys.readouterr().err
    assert len(resume(on(2), num_samples=3).trials) == 3
    first, kept, again = runs(tmp_path / "exp")
    assert first.fingerprint != kept.fingerprint == again.fingerprint
    assert [run.kept_changes for run in (first, kept, again)] == [[], ["the parameter data has changed"], []]
    with pytest.raises(tune.TuneError, match="the parameter data has changed"):
        resume(on(1))


@pytest.mark.parametrize("change", [{"trainable": on(2)}, {"mode": "max"}, {"config": {"y": tune.randn()}}])
def test_new_starts_one_experiment_beside_the_old_and_resumes_that(resume, tmp_path, change):
    resume(on(1), scheduler="asha", search_alg="tpe")
    before = files_in(tmp_path / "exp")
    for count in (1, 2):
        options = {"trainable": on(1), "scheduler": "asha", "search_alg": "tpe", **change}
        analysis = resume(**options, num_samples=count, on_change="new")
        assert (analysis.experiment_path, len(analysis.trials)) == (str(tmp_path / "exp_2"), count)
    assert files_in(tmp_path / "exp") == before


def test_keep_cannot_mix_two_metrics(resume):
    resume()
    with pytest.raises(tune.TuneError, match="mode changed") as refusal:
        resume(mode="max", on_change="keep")
    assert "keep" not in str(refusal.value).partition("\n")[2] and 'on_change="new"' in str(refusal.value)


def test_on_change_without_resume_is_not_ignored(resume, capsys):
    resume(resume=False, on_change="keep")
    assert "on_change has no effect without resume" in capsys.readouterr().err
    with pytest.raises(tune.TuneError, match="run it again with resume=True"):
        resume(resume=False, on_change="keep")


@pytest.mark.parametrize("has_fingerprint", [True, False])
def test_a_space_that_shares_nothing_is_refused(resume, monkeypatch, has_fingerprint):
    with monkeypatch.context() as patch:
        if not has_fingerprint:
            patch.setattr("tune.driver.starting.take", lambda *_, **__: tune.driver.resuming.Fingerprint({}))
        resume(config={"C": tune.uniform(0, 1), "epochs": 1})
    with pytest.raises(tune.TuneError, match="shares no parameter with the old: C then, lr now"):
        resume(config={"lr": tune.uniform(0, 1), "epochs": 1})
    if not has_fingerprint:
        assert len(resume(on(5), config={"C": tune.uniform(0, 1), "epochs": 2}, num_samples=2).trials) == 2


def test_two_scripts_in_one_folder_do_not_share_an_experiment(run_script):
    source = """
        import tune
        def train(config):
            return sum(config.values())
        print(tune.run(train, config={"C": tune.uniform(0, 1)}, mode="min", resume=True, executor="inline").best_config)
        """
    run_script(source)
    assert "C then, lr now" in run_script(source.replace('"C"', '"lr"'), code=1)


def stepping(config):
    checkpoint = tune.get_checkpoint()
    for step in range(checkpoint.to_dict()["step"] + 1 if checkpoint else 1, 10):
        if os.environ.get("FAIL_AT") == str(step):
            raise ValueError
        tune.report(loss=config["x"], other=1, checkpoint=tune.Checkpoint.from_dict({"step": step}))


SCHEDULERS = [
    "fifo",
    {"type": "asha", "max_t": 4, "reduction_factor": 2},
    {"type": "hyperband", "max_t": 9},
    {"type": "pbt", "perturbation_interval": 1, "hyperparam_mutations": SPACE},
]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"metric": "other", "mode": "max", "seed": 1}, {"seed": 2}),
        ({}, {"seeds_per_config": 2}),
        ({"seeds_per_config": 2}, {}),
        ({"config": {"y": tune.randn(), "x": 3, "data": "toy"}}, {}),
        *(({"scheduler": old}, {"scheduler": new}) for old in SCHEDULERS for new in SCHEDULERS if old != new),
    ],
)
def test_with_no_finished_score_any_edit_resumes(resume, monkeypatch, before, after):
    with monkeypatch.context() as patch:
        patch.setenv("FAIL_AT", "2")
        resume(stepping, num_samples=4, fail_fast=True, raise_on_failed_trial=False, loggers=[], **before)
    for _ in range(2):
        analysis = resume(stepping, num_samples=4, resume="errored", loggers=[], **after)
        assert len(analysis.trials) >= 4 and all(trial.status == "TERMINATED" for trial in analysis.trials)
        assert analysis.best_result["loss"] == analysis.best_config["x"]


def test_a_run_that_a_budget_ended_has_scores_to_protect(resume):
    class AtOnce(tune.Stopper):
        seen = False

        def __call__(self, trial_id, result):
            self.seen = True

        def stop_all(self):
            return self.seen

    assert resume(stepping, stop=AtOnce()).trials[0].stop_reason == "stop_all"
    with pytest.raises(tune.TuneError, match="the trainable was stepping, and is now train"):
        resume()


def test_a_misspelt_metric_can_be_corrected(resume):
    resume(metric="los", num_samples=2, raise_on_failed_trial=False)
    assert resume(num_samples=2).best_result["loss"] < 1


REQUEUED = """
    import os, signal, sys, time, numpy, tune
    driver, STARTED = os.getpid(), time.time()
    def train(config, split):
        if os.environ.get("DIE_AT") == tune.get_context().trial_id:
            os.kill(int(os.environ["DRIVER"]), int(os.environ.get("SIGNAL", 9)))
            time.sleep(60)
        return {"loss": 1, "seen": [float(split.sum()), STARTED, config["log"]["stamp"]]}
    os.environ["DRIVER"] = str(driver)
    config = {"x": tune.uniform(0, 1), "log": {"stamp": time.time_ns()}}
    trainable = tune.with_parameters(train, split=numpy.random.rand(5))
    tune.run(trainable, config=config, metric="loss", mode="min", num_samples=3, max_concurrent_trials=1, resume=True)
    """


def test_a_requeued_job_goes_on_with_its_stored_data_however_often(run_script, tmp_path):
    run_script(REQUEUED, environment={"DIE_AT": "trial_00001"}, code=-signal.SIGKILL)
    for source, arguments in [(REQUEUED, ["--other"]), (REQUEUED.replace("rand(5)", "rand(6)"), [])]:
        assert "the parameter split has changed" in run_script(source, *arguments, code=1)

    output = run_script(REQUEUED, environment={"DIE_AT": "trial_00002", "SIGNAL": "15"}, code=143)
    assert "continues on its stored data and constants" in output and "the constant log/stamp" in output
    run_script(REQUEUED.replace("resume=True)", "resume=True, max_failures=1)  # Again."))

    analysis = tune.ExperimentAnalysis(tmp_path / "tune_results/train")
    first, *others = (trial.last_result["seen"] for trial in analysis.trials)
    assert others == [first] * 2
    assert len({json.dumps(run.fingerprint, sort_keys=True) for run in runs(analysis.experiment_path)}) == 1
    assert "the parameter split has changed" in run_script(REQUEUED, code=1)  # It is over now.


def test_an_inline_job_goes_on_with_stored_constants_but_has_no_stored_data(run_script):
    source = REQUEUED.replace("resume=True", "resume=True, executor='inline'")
    run_script(source, environment={"DIE_AT": "trial_00001"}, code=-signal.SIGKILL)
    assert "but not on the inline executor" in run_script(source, code=1)

    source = (
        source.replace("random.rand", "ones")
        .replace("time.time()\n", "0\n")
        .replace("num_s", "name='b', num_s")
    )
    run_script(source, environment={"DIE_AT": "trial_00001"}, code=-signal.SIGKILL)
    assert "continues on its stored data and constants" in run_script(source)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*words, code=0):
        done = CliRunner().invoke(commands, words)
        assert done.exit_code == code, (done.output, done.exception)
        return done.output

    return call


def cut_short(path):
    journal = path / "journal.jsonl"
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:-1]))


def test_the_notice_of_stored_data_gives_a_way_to_start_on_new_data(run_script, tmp_path):
    source = """
        import os, tune
        config = {"data": os.environ["DATA"]}
        tune.run(lambda c: 1, config=config, name="exp", resume=True, on_change=os.environ.get("ON"), executor="inline")
        """
    run_script(source, environment={"DATA": "a"})
    cut_short(tmp_path / "tune_results/exp")
    assert 'run it with on_change="new"' in run_script(source, environment={"DATA": "b"})
    cut_short(tmp_path / "tune_results/exp")
    assert "the new experiment 'exp_2'" in run_script(source, environment={"DATA": "b", "ON": "new"})
    cut_short(tmp_path / "tune_results/exp_2")  # A job that always passes the option is only requeued.
    assert "under another name" in run_script(source, environment={"DATA": "c", "ON": "new"})
    assert sorted(os.listdir(tmp_path / "tune_results")) == ["exp", "exp_2"]


def test_an_interrupted_run_keeps_the_order_of_a_list_from_a_set(run_script, tmp_path):
    source = """
        import tune
        COLUMNS = list(set("abcdefgh"))
        def train(config):
            return {"columns": "".join(COLUMNS)}
        tune.run(train, name="exp", num_samples=1, resume=True)
        """
    run_script(source, environment={"PYTHONHASHSEED": "1"})
    cut_short(tmp_path / "tune_results/exp")
    run_script(source.replace("samples=1", "samples=2"), environment={"PYTHONHASHSEED": "2"})
    first, second = tune.ExperimentAnalysis(tmp_path / "tune_results/exp").trials
    assert first.last_result["columns"] == second.last_result["columns"]


def test_a_requeued_job_reads_the_file_that_its_stored_constant_names(run_script, tmp_path):
    source = """
        import os, time, tune
        os.mkdir(folder := f"run_{time.time_ns()}")
        with open(path := os.path.abspath(folder + "/split.bin"), "wb") as file:
            file.write(os.urandom(8))
        tune.run(lambda c: len(c["split"]), config={"split": path}, name="exp", resume=True, executor="inline")
        """
    run_script(source)
    cut_short(tmp_path / "tune_results/exp")
    assert "continues on its stored data" in run_script(source)


FILE = """
command: sh run.sh --data=toy --table table.csv --out out.txt --log=log.txt {x}
config: {x: {uniform: [0, 1]}, data: small}
metric: loss
mode: min
verbose: 0
executor: inline
"""


@pytest.fixture
def shell_project(tmp_path, cli):
    (tmp_path / "exp.yaml").write_text(FILE)
    (tmp_path / "run.sh").write_text('echo "$7" > out.txt\necho "$7" >> log.txt\necho loss=1\n')
    (tmp_path / "table.csv").write_text("1,2\n")
    (tmp_path / "log.txt").write_text("From a run by hand.\n")
    cli("run", "exp.yaml")


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("exp.yaml", "--data=toy", "--data=full", "the command's line has changed: it now has '--data=full'"),
        ("exp.yaml", " --data=toy", "", "it lacks what came after 'run.sh'"),
        ("exp.yaml", "small", "full", "the constant data has changed from 'small' to 'full'"),
        ("run.sh", "loss=1", "loss=2", "the file run.sh has changed"),
        ("table.csv", "2", "3", "the file table.csv has changed"),
    ],
)
def test_a_commands_changes_are_refused_in_the_command_lines_terms(
    shell_project, cli, tmp_path, file, old, new, named
):
    cut_short(tmp_path / "tune_results/exp")  # An interrupted run is no excuse, since the source has changed.
    replace_in(tmp_path / file, old, new)
    output = cli("run", "exp.yaml", "--resume", code=2)
    assert named in output and "--on-change keep" in output and "--on-change new" in output
    cli("run", "exp.yaml", "--on-change", "keep")
    assert "--data" not in str(runs(tmp_path / "tune_results/exp")[-1])


def test_a_commands_outputs_comments_and_folder_do_not_count(shell_project, cli, tmp_path, monkeypatch):
    replace_in(tmp_path / "run.sh", "echo loss=1", "# The score.\n\n  echo loss=1  # Always.")
    cli("run", "exp.yaml", "--resume", "--set", "num_samples=2")
    copy = shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}_copy"), copy_function=shutil.copy)
    monkeypatch.chdir(copy)
    os.remove("out.txt")
    cli("run", "exp.yaml", "--resume", "--set", "num_samples=3")
    first, second, third = runs(copy / "tune_results/exp")
    assert first.fingerprint == second.fingerprint == third.fingerprint


def test_on_change_can_stand_in_the_file(shell_project, cli, tmp_path):
    (tmp_path / "exp.yaml").write_text(FILE.replace("small", "full") + "resume: true\non_change: new\n")
    for _ in range(2):
        cli("run", "exp.yaml")
    assert sorted(os.listdir(tmp_path / "tune_results")) == ["exp", "exp_2"]


@pytest.mark.parametrize("start", [["main.py"], ["-m", "main"], None])
def test_a_python_program_counts_with_its_modules_and_variables(resume, tmp_path, start):
    (tmp_path / "main.py").write_text("import os\nfrom parts import score\nprint(f'loss={score()}')\n")
    (tmp_path / "parts.py").write_text("def score():\n    return 1\ndef spare():\n    return 2\n")
    (tmp_path / "wrap.sh").write_text(f"{sys.executable} main.py\n")

    def program(**env):
        words = [sys.executable, *start] if start else ["sh", "wrap.sh"]
        return tune.command([*words, "{x}"], cwd=tmp_path, env={"SIZE": "1", "HF_TOKEN": "a", **env})

    resume(program())
    replace_in(tmp_path / "parts.py", "return 2", "return 3")
    replace_in(tmp_path / "main.py", "import os", '"""Scores."""\n\nimport os  # Unused.')
    resume(program(HF_TOKEN="b"))
    with pytest.raises(tune.TuneError, match="the command's variable SIZE has changed"):
        resume(program(SIZE="2"))
    replace_in(tmp_path / "parts.py", "return 1", "return 0")
    with pytest.raises(tune.TuneError, match=r"the function score in parts\.py has changed"):
        resume(program())


MAKEFILE = """SCRIPT = sub/t.sh
OTHER = exp.yaml
search:
\ttune run $(OTHER)
train: data
\t@sh $(SCRIPT) > log.txt; cat log.txt
data:
"""


@pytest.mark.filterwarnings("ignore:The command is not given x")
@pytest.mark.parametrize(
    ("line", "config", "changed"),
    [
        ("cat {ds}.csv", {"ds": "toy"}, "toy.csv"),
        ("cat {data.name}.csv", {"data": {"name": tune.choice(["toy"])}}, "toy.csv"),
        ("cat {ds}", {"ds": tune.grid_search(["toy.csv"])}, "toy.csv"),
        ("sh data.sh", {}, "toy.csv"),
        ("sh cd.sh", {}, "sub/t.sh"),
        ("sh sub/beside.sh", {}, "sub/t.sh"),
        ("sh -c 'cd sub && sh t.sh {x}'", {}, "sub/t.sh"),
        ("make -s train X={x}", {}, "sub/t.sh"),
    ],
)
def test_the_files_that_a_command_leads_to_count(resume, tmp_path, line, config, changed, require):
    program = line.split()[0]
    require(shutil.which(program), program)
    (tmp_path / "sub").mkdir()
    files = {
        "toy.csv": "loss=1\n",
        "sub/t.sh": "echo loss=1\n",
        "data.sh": "cp toy.csv copy.csv\necho $$ | tee -a copy.csv > log.txt\ncat toy.csv\n",
        "cd.sh": "cd sub\nsh t.sh\n",
        "sub/beside.sh": 'sh "$(dirname "$0")/t.sh"\n',
        "Makefile": MAKEFILE,
        "exp.yaml": "num_samples: 1",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    program = tune.command(line, cwd=tmp_path)
    resume(program, config={"x": tune.grid_search([1]), **config})
    replace_in(tmp_path / "exp.yaml", "1", "2")
    replace_in(tmp_path / "Makefile", "tune run", "tune run --resume")
    config = {"x": tune.grid_search([1, 2]), **config}
    assert len(resume(program, config=config).trials) == 2
    replace_in(tmp_path / changed, "loss=1", "loss=2")
    with pytest.raises(tune.TuneError, match=f"the file {changed}.* has changed"):
        resume(program, config=config)


def test_an_output_that_an_option_names_does_not_count_though_it_was_there_before(resume, tmp_path):
    program = tune.command("sh -c 'echo loss=$$ | tee $0' {model}.txt", cwd=tmp_path)
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text("From an earlier search.")
    for models in ("ab", "abc", "abc"):
        assert len(resume(program, config={"model": tune.grid_search([*models])}).trials) == len(models)


def test_confirm_names_a_file_that_has_changed_since_the_search(resume, cli, tmp_path):
    (tmp_path / "score.txt").write_text("loss=1\n")
    resume(tune.command("cat score.txt", cwd=tmp_path), config={}, executor="local")
    (tmp_path / "score.txt").write_text("loss=2\n")
    assert "now:\n  the file score.txt" in cli("confirm", "exp", "--top", "1", "--repeats", "2")


def test_a_file_that_is_edited_in_mid_run_is_not_taken_for_an_output(resume, tmp_path):
    class Editor(tune.Callback):
        def on_trial_start(self, iteration, trials, trial, **info):
            if trial.number == 1:
                (tmp_path / "score.txt").write_text("loss=20\n")

    (tmp_path / "score.txt").write_text("loss=1\n")
    program = tune.command("cat score.txt", cwd=tmp_path)
    resume(program, config={}, num_samples=2, callbacks=[Editor()])
    with pytest.raises(tune.TuneError, match=r"the file score\.txt has changed"):
        resume(program, config={})


def test_confirm_journals_the_fingerprint_of_the_stored_trainable(resume, cli, tmp_path):
    resume(on(1), executor="local")
    resume(on(2), on_change="keep")  # Inline, which stores nothing.
    cli("confirm", "exp", "--top", "1", "--repeats", "2")
    stored, inline, confirming = runs(tmp_path / "exp")
    assert stored.fingerprint == confirming.fingerprint != inline.fingerprint
    assert tune.ExperimentAnalysis(tmp_path / "exp").trials[-1].last_result["loss"] < 2
    resume(on(2))


def test_a_restored_tuner_leaves_the_script_able_to_resume(run_script, tmp_path):
    source = """
        import tune
        SCALE = 2
        def train(config):
            return SCALE
        tune.run(train, config={"f": lambda: 1}, name="exp", resume=True)
        """
    run_script(source)
    run_script("import tune; tune.Tuner.restore('tune_results/exp').fit()")
    run_script(source)
    first, restored, again = runs(tmp_path / "tune_results/exp")
    assert first.fingerprint == restored.fingerprint == again.fingerprint


def test_a_modules_data_is_not_stored_so_a_change_in_it_is_refused(run_script, tmp_path):
    (tmp_path / "size.txt").write_text("1")
    (tmp_path / "model.py").write_text(
        "import time\nSIZE = open('size.txt').read()\nSTAMP = time.time()\n"
        "def train(config):\n    return {'loss': int(SIZE), 'stamp': STAMP}\n"
    )
    source = "import model, tune\ntune.run(model.train, metric='loss', mode='min', name='exp', resume=True)"
    run_script(source)
    cut_short(tmp_path / "tune_results/exp")
    assert "the variable STAMP, which each trial makes anew" in run_script(source)
    cut_short(tmp_path / "tune_results/exp")
    (tmp_path / "size.txt").write_text("2")
    assert "the variable SIZE has changed" in run_script(source, code=1)
