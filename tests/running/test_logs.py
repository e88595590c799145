import csv
import io
import json
import math
import os
import pathlib
import pty
import re
import shutil
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tune
from tune.executors import LocalExecutor
from tune.loggers import formats
from tune.views.text import spreadsheet_cell

LOSS = {"metric": "loss", "mode": "min"}


def test_a_trials_folder(run_here):
    def train(config):
        print("to stdout")
        os.write(2, b"to stderr\n")
        tune.report(loss=math.nan, note="=1+1")
        while not os.path.exists(f"{tune.get_context().trial_dir}/progress.csv"):  # Logs are live.
            time.sleep(0.02)
        tune.report(loss=-1.5, late={"accuracy": 0.5}, note='a,"b"\nc')

    config = {"a_very_long_parameter_name" * 9: tune.choice(["x/y" * 99]), "shape": (1, 2), "f": len}
    folder = pathlib.Path(run_here(train, config=config, **LOSS).trials[0].path)
    assert folder.name == "trial_00000"
    assert (folder / "output.log").read_text() == "to stdout\nto stderr\n"
    assert list(json.loads((folder / "params.json").read_text()).values()) == ["x/y" * 99, [1, 2], "len"]
    results = [
        json.loads(line, parse_constant=pytest.fail)
        for line in (folder / "result.json").read_text().splitlines()
    ]
    assert [(each["loss"], each["config"]["f"]) for each in results] == [(None, "len"), (-1.5, "len")]
    with open(folder / "progress.csv", newline="") as file:
        rows = [(row["loss"], row["note"], row["late/accuracy"]) for row in csv.DictReader(file)]
    assert rows == [("nan", "'=1+1", ""), ("-1.5", 'a,"b"\nc', "0.5")]


@pytest.mark.parametrize("reports_before_dying", [0, 2])
def test_a_restarted_trial_has_one_header_and_each_step_once(run_here, tmp_path, reports_before_dying):
    import pandas as pd  # At the top of the file, every run's template would import it.

    def train(config):
        for step in range(3):
            if step == reports_before_dying and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os._exit(1)
            tune.report(step=step)

    folder = pathlib.Path(run_here(train, max_failures=1).trials[0].path)
    assert list(pd.read_csv(folder / "progress.csv")["step"]) == [0, 1, 2]
    assert list(pd.read_json(folder / "result.json", lines=True)["step"]) == [0, 1, 2]
    assert len(list(folder.glob("events.out.*"))) == 1
    assert "exited with code 1" in (folder / "error.txt").read_text()


def test_deleted_logs_come_back_from_the_journal(run_here):
    folder = pathlib.Path(run_here(lambda config: {"loss": 1}).trials[0].path)
    before = (folder / "progress.csv").read_text()
    shutil.rmtree(folder)
    run_here(lambda config: {"loss": 1}, resume=True)
    assert (folder / "progress.csv").read_text() == before


@pytest.mark.parametrize(
    ("options", "files"),
    [
        ({"loggers": []}, None),
        ({"loggers": ["csv"], "log_to_file": False}, ["progress.csv"]),
        ({"loggers": [], "log_to_file": True}, ["stderr", "stdout"]),
        ({"loggers": [], "log_to_file": "all.txt"}, ["all.txt"]),
    ],
)
@pytest.mark.parametrize("executor", ["local", "inline"])
def test_which_files_are_written(run_here, options, files, executor):
    [trial] = run_here(lambda config: 1, executor=executor, **options).trials
    assert (sorted(os.listdir(trial.path)) if os.path.exists(trial.path) else None) == files


def test_a_loggers_fault_never_ends_a_run(run_here, capsys):
    def train(config):
        os.mkdir(f"{tune.get_context().trial_dir}/progress.csv")
        return {"loss": 1, "huge": 10**400, "odd\udcff": object(), "large": 1e300}

    [trial] = run_here(train, **LOSS).trials
    assert trial.status == "TERMINATED"
    assert json.loads(pathlib.Path(trial.path, "result.json").read_text())["loss"] == 1
    assert re.findall(r"(\w+) failed", capsys.readouterr().err) == ["CsvWriter"]


def test_names_from_the_user_stay_inside_the_experiment(run_here, tmp_path):
    analysis = run_here(
        lambda config: 1,
        config={"x": tune.grid_search(["../up", "same", "same", "journal.jsonl"])},
        trial_name_creator=lambda trial: f"run-{trial.config['x']}",
        trial_dirname_creator=lambda trial: trial.config["x"],
    )
    assert str(analysis.trials[1]) == "run-same"
    assert [os.path.relpath(trial.path, tmp_path / "exp") for trial in analysis.trials] == [
        "_up",
        "same",
        "same_trial_00002",
        "journal.jsonl_trial_00003",
    ]


def test_a_log_has_a_few_plain_lines_from_the_count_to_the_best_config(run_here, capsys, tmp_path):
    config = {name: tune.grid_search([1, 2, 3]) for name in "abc"} | {"lr": 1.3e-6, "note": "\x1b[2J[red]"}
    run_here(
        lambda c: {"loss": c["lr"] * c["a"]},
        config=config,
        num_samples=2,
        verbose=1,
        executor=LocalExecutor(cpus=3),
        **LOSS,
    )
    output = capsys.readouterr().out
    lines = output.splitlines()
    assert (
        lines[0] == "Running 54 trials (27 grid points x 2 samples), 3 at a time (3 CPUs, 1 for each trial)."
    )
    assert "loss=1.3e-06" in output and "  lr: 1.3e-06" in lines and "[red]" in output
    assert lines[-1].endswith(f"tensorboard --logdir {tmp_path / 'exp'}")
    assert len(lines) < 35 and "\x1b" not in output and output.isascii()


def test_the_first_line_says_why_only_one_trial_runs_at_once(run_here, capsys, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3")
    run_here(lambda config: 1, resources_per_trial={"gpu": 4}, verbose=1)
    assert capsys.readouterr().out.startswith("Running 1 trial, 1 at a time (4 GPUs, 4 for each trial).")


def test_a_repeated_error_is_shown_once_with_the_users_frames(run_script, tmp_path):
    output = run_script(
        """
        import numpy, tune
        def train(config):
            numpy.linalg.inv(numpy.ones((config["n"], 1)))
        tune.run(train, config={"n": tune.grid_search([2, 3, 4])}, raise_on_failed_trial=False)
        """
    )
    assert re.findall(r'File ".*/(.*)", line', output) == ["script.py"]
    assert output.count("numpy.linalg.inv(numpy.ones") == 1
    assert "3 of 3 trials failed" in output
    assert "_linalg.py" in (tmp_path / "tune_results/train/trial_00002/error.txt").read_text()


def test_the_reporter_chooses_the_columns(run_here, capsys):
    reporter = tune.ProgressReporter(
        metric_columns={"val/acc": "Accuracy"}, parameter_columns=["fixed"], max_progress_rows=1
    )
    run_here(
        lambda c: {"loss": 1, "val": {"acc": 0.5}},
        config={"fixed": 7, "x": tune.uniform(0, 1)},
        num_samples=3,
        progress_reporter=reporter,
        verbose=1,
    )
    table = capsys.readouterr().out.split("\n\n")[1]
    assert [line.split()[1:] for line in table.splitlines()] == [
        ["status", "step", "Accuracy", "fixed"],
        ["done", "1", "0.5", "7"],
    ]


def test_a_terminal_gets_a_live_table(start_script, tmp_path):
    ours, theirs = pty.openpty()
    process = start_script(
        """
        import os, time, tune
        def train(config):
            tune.report(loss=config["x"])
            while config["x"] > 1 and not os.path.exists("go"):
                time.sleep(0.02)
        tune.run(train, config={"x": tune.grid_search([1.3e-6, 2]), "tag": tune.choice(["[bold]"])}, metric="loss", mode="min")
        """,
        stdout=theirs,
        environment={"TERM": "xterm", "COLUMNS": "100", "LINES": "30"},
    )
    os.close(theirs)
    screen = b""
    while not re.search(
        rb"1/2 finished, 1 running.*left.*Best so far: trial_00000 with loss=1.3e-06", screen, re.DOTALL
    ):
        screen += os.read(ours, 65536)
    assert "━".encode() in screen and b"[bold]" in screen
    (tmp_path / "go").touch()
    while b"tensorboard --logdir" not in screen:
        screen += os.read(ours, 65536)
    os.close(ours)
    assert process.wait() == 0


def test_a_closed_pipe_does_not_end_the_run(start_script, tmp_path):
    process = start_script("import tune\ntune.run(lambda config: 1, num_samples=5, verbose=2, name='exp')")
    process.stdout.close()
    process.wait()
    assert [trial.status for trial in tune.ExperimentAnalysis(tmp_path / "tune_results/exp").trials] == [
        "TERMINATED"
    ] * 5


def test_a_large_config_is_not_repeated_on_every_line(run_here):
    folder = pathlib.Path(
        run_here(lambda config: 1, config={"ids": list(range(9999)), "lr": 1}).trials[0].path
    )
    assert json.loads((folder / "result.json").read_text())["config"] == {"ids": "(see params.json)", "lr": 1}
    assert len(json.loads((folder / "params.json").read_text())["ids"]) == 9999


def test_a_resume_writes_the_logs_of_short_trials_that_a_killed_driver_had_gathered(start_script, tmp_path):
    source = """
        import os, sys, tune
        from tune.loggers.formats import CsvWriter
        def die_within_a_file(self, events, write=CsvWriter.write):
            if self.folder.endswith("70"):
                open(f"{self.folder}/progress.csv", "w").close()
                open(f"{self.folder}/events.out.tfevents.0.tune", "w").close()
                os._exit(9)
            write(self, events)
        if not os.path.exists("tune_results"):
            CsvWriter.write = die_within_a_file
        tune.run(lambda config: 1, num_samples=140, reuse_actors=True, name="exp", resume=True, verbose=0)
        """
    assert [start_script(source).wait() for _ in range(2)] == [9, 0]
    folders = list((tmp_path / "tune_results/exp").glob("trial_*"))
    assert len(folders) == 140
    assert {len((each / "progress.csv").read_text().splitlines()) for each in folders} == {2}
    assert {len((each / "result.json").read_text().splitlines()) for each in folders} == {1}


NUMBERS = st.integers() | st.floats()
CELLS = st.none() | st.booleans() | NUMBERS | st.text()


@given(st.lists(st.tuples(NUMBERS, NUMBERS) | st.tuples(CELLS, CELLS), min_size=2))
def test_csv_rows_read_as_the_csv_module_would_have_written_them(columns):
    rows = [*zip(*columns, strict=True)]
    csv.writer(theirs := io.StringIO()).writerows(map(spreadsheet_cell, row) for row in rows)
    found = csv.reader(io.StringIO(formats._lines([*map(list, columns)]).decode(), newline=""))
    as_repr = [
        [repr(float(cell)) if type(value) is float else cell for value, cell in zip(*pair, strict=True)]
        for pair in zip(rows, found, strict=True)
    ]
    assert as_repr == [*csv.reader(io.StringIO(theirs.getvalue(), newline=""))]
