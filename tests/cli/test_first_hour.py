import csv
import io
import json
import warnings
from pathlib import Path

import pytest
from cli_helpers import cli, cli_json, dry_run, process, write

import tune
from tune.core.errors import ConfigError
from tune.worker.program.line import filled, split

FILE = """
    command: [sh, -c, 'echo loss=$1', sh, '{x}']
    metric: loss
    mode: min
    loggers: []
    config: {x: {grid_search: [1, 2]}}
"""


def returned(**options):
    config = {"x": tune.grid_search([1, 2])}
    how = {"metric": "loss", "mode": "min", "executor": "inline", "verbose": 0, "name": "e"}
    return tune.run(lambda config: config["x"], config=config, **how, **options)


def test_booleans_as_flags():
    config = {"on": True, "off": False, "n": 0, "m": {"on": True}}
    assert filled(split("p {args:flags}"), config, {}) == ["p", "--on", "--n=0", "--m.on"]
    assert filled(split("p {off:flag} {m.on:flag} {n:d}"), config, {}) == ["p", "--m.on", "0"]
    with pytest.raises(tune.TuneError, match="needs true or false"):
        filled(split("p {n:flag}"), config, {})
    with pytest.raises(tune.TuneError, match="cannot format"):
        filled(split("p {name:.3f}"), {"name": "a"}, {})


@pytest.mark.parametrize("word", ["--x={on:flag}", "x{args:flags}", "{args:flag}", "{on:flags}"])
def test_a_misused_flag_is_refused(word):
    with pytest.raises(ConfigError):
        split(f"p {word}")


def test_an_argparse_flag_in_a_subfolder():
    write(
        "my code/src/train.py",
        """
        import argparse, sys
        parser = argparse.ArgumentParser()
        parser.add_argument("--bn", action="store_true")
        print(f"loss: {int(parser.parse_args().bn)}", file=sys.stderr)
        """,
    )
    text = "command: python src/train.py {args}\nmetric: loss\nmode: min\nexecutor: inline\nconfig:\n"
    text += "  bn: {grid_search: [true, false]}\n"
    assert "{args:flags}" in cli("run", write("my code/a.yaml", text), code=1).stderr
    cli("run", write("my code/b.yaml", text.replace("{args}", "{args:flags}")))
    assert [trial["metrics"]["loss"] for trial in cli_json("status", "b")["trials"]] == [1, 0]


def test_a_returned_number_is_shown_once():
    returned()
    assert cli("status", "e").stdout.splitlines()[3].split() == ["trial", "status", "step", "loss", "x"]
    assert cli("best", "e").stdout.splitlines()[0] == "trial_00000 at step 1: loss=1"


def test_confirmation_runs_are_told_apart():
    analysis = returned(confirm={"top": 1, "repeats": 2})
    roles = ["search", "search", "confirmation", "confirmation"]
    assert [line.split()[2] for line in cli("status", "e").stdout.splitlines()[-4:]] == roles
    assert [trial["role"] for trial in cli_json("status", "e")["trials"]] == roles
    assert len(cli_json("status", "e", "--filter", "role=search")["trials"]) == 2
    assert [row["role"] for row in csv.DictReader(io.StringIO(cli("export", "e").stdout))] == roles
    assert list(analysis.results_df["role"]) == roles


def test_confirming_a_command_that_prints_to_the_terminal():
    process("run", write("e.yaml", FILE))
    found = json.loads(process("confirm", "e", "--top=1", "--repeats=2", "--json").stdout)
    assert "{seed}" in found["cautions"][0]
    assert ": 3 trials (3 on fresh seeds)." in process("confirm", "e", "--top=1", "--repeats=3").stdout


def test_a_report_refuses_a_metric_that_it_cannot_rank_by():
    returned()
    assert "Did you mean 'loss'?" in cli("report", "e", "--metric=lss", "--mode=min", code=2).stderr
    assert "--mode min" in cli("report", "e", "--metric=_metric", code=2).stderr
    assert not Path("tune_results/e/report.html").exists()


@pytest.mark.parametrize("words", [["best"], ["export", "--best", "out"]])
def test_an_empty_experiment_is_not_blamed_on_its_metric(words):
    write("e/journal.jsonl", "")
    assert "no trials yet" in cli(*words, "e", code=1).stderr


def test_handing_over_the_best_by_one_of_several_objectives():
    config = {"x": tune.grid_search([1, 2])}
    goals = {"metric": ["loss", "size"], "mode": ["min", "min"]}
    how = {"executor": "inline", "verbose": 0, "name": "e"}
    tune.run(lambda config: {"loss": config["x"], "size": -config["x"]}, config=config, **goals, **how)
    assert "--metric" in cli("export", "e", "--best=out", code=2).stderr
    assert "--best" in cli("export", "e", "--metric=size", code=2).stderr
    cli("export", "e", "--best=out", "--metric=size")
    assert json.loads(Path("out/config.json").read_text()) == {"x": 2}
    assert json.loads(Path("out/provenance.json").read_text())["mode"] == "min"


def test_export_does_not_write_csv_under_another_format_s_name():
    returned()
    assert "not .xlsx" in cli("export", "e", "-o", "r.xlsx", code=2).stderr
    assert not Path("r.xlsx").exists()


@pytest.mark.parametrize("form", ["{min: 0, max: 1}", "{type: float, low: 0, high: 1}", "{values: [1, 2]}"])
def test_another_tuner_s_domain_is_not_silently_a_constant(form):
    with pytest.warns(UserWarning, match="e.yaml:3: x is a constant"):
        dry_run(f"run: t.py:f\nconfig:\n  x: {form}\n")
    with warnings.catch_warnings(action="error"):
        dry_run(f"run: t.py:f\nconfig:\n  x: {form}\n  y: {{uniform: [0, 1]}}\n")
