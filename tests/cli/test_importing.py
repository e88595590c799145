import csv
import io
import json
import math
import tempfile
from contextlib import chdir
from pathlib import Path

import pytest
from cli_helpers import cli, cli_json, process, write
from hypothesis import given, settings
from hypothesis import strategies as st

import tune
from tune.core.result import reported_values
from tune.service.tables.numbers import written_number

SPACE = {
    "lr": tune.loguniform(1e-4, 1),
    "batch_size": tune.randint(1, 5000),
    "act": tune.choice(["relu", "Süß"]),
}
HEADER = "lr,batch_size,act,loss"
CLEAN = f"{HEADER}\n0.01,32,relu,0.5\n0.125,2048,Süß,1.234\n"
CONFIGS = [{"lr": 0.01, "batch_size": 32, "act": "relu"}, {"lr": 0.125, "batch_size": 2048, "act": "Süß"}]
RECORDS = [config | {"loss": loss} for config, loss in zip(CONFIGS, (0.5, 1.234), strict=True)]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def create(name="e", config=SPACE, **options):
    return tune.open_experiment(
        name, config=config, **{"metric": "loss", "mode": "min", "loggers": []} | options
    )


def imported(content, *flags, **options):
    experiment = create(**options)
    cli(
        "import",
        experiment.name,
        write("t.csv", content.encode() if isinstance(content, str) else content),
        *flags,
    )
    return experiment.analysis().trials


def losses(content, *flags, **options):
    return [trial.last_result["loss"] for trial in imported(content, *flags, **options)]


AS_SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "quoted decimal commas": f'{HEADER}\n"0,01",32,relu,"0,5"\n"0,125",2048,Süß,"1,234"',
    "aligned": "lr     batch_size  act   loss\n 0.01  32          relu  0.5\n0.125  2048        Süß   1.234  ",
    "markdown": "|lr|batch_size|act|loss|\n|---|--:|---|---|\n|0.01|32|relu|0.5|\n|0.125|2048|Süß|1.234|",
    "fenced": f"```csv\n{CLEAN}```\n",
    "sep": f"sep=;\r\n{GERMAN}",
    "title": f'Runs of lr, batch_size and loss\n"Made" by Jo;;;\n\n{GERMAN}',
    "empty rows": "\n\n" + CLEAN.replace("\n", "\n,,,\n  \n"),
    "comments": "# lr, and more\n" + CLEAN.replace("0.5\n", "0.5\n# a, b\n"),
    "case and spaces": CLEAN.replace(HEADER, " LR , Batch Size,ACT,Loss ").replace(",relu,", ", ReLU ,"),
    "prefixes": CLEAN.replace(HEADER, "params_lr,config/batch_size,params.act,metrics.loss"),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": GERMAN.encode("cp1252"),
    "all quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    "kept as text": CLEAN.replace("0.01", '"=""0.01"""'),
    "index": "".join(f"{index},{line}\n" for index, line in zip(["", 0, 1], CLEAN.splitlines(), strict=True)),
    "unnamed": "".join(
        f"{at},{line},,\n" for at, line in zip(["Unnamed: 0", 0, 1], CLEAN.splitlines(), strict=True)
    ),
    "two files joined": CLEAN.replace("0.5\n", f"0.5\n\ufeff{HEADER}\n"),
    "thousands": CLEAN.replace("2048", '"2,048"'),
    "german thousands": GERMAN.replace("2048", "2.048"),
    "spaced thousands": GERMAN.replace("2048", "2\u202f048"),
    "floats for whole numbers": CLEAN.replace("32", "32.0").replace("0.01", "1.00E-02"),
    "percentages": GERMAN.replace("0,5", "50 %").replace("1,234", "123,4%"),
    "json": json.dumps(RECORDS, indent=2),
    "json lines": "\n\n".join(map(json.dumps, RECORDS)),
    "nested json": json.dumps(
        {"runs": [{"params": CONFIGS[at], "metrics": {"loss": RECORDS[at]["loss"]}} for at in (0, 1)]}
    ),
    "json of text": json.dumps([{name: str(value) for name, value in record.items()} for record in RECORDS]),
    "json by column": json.dumps({name: {0: RECORDS[0][name], 1: RECORDS[1][name]} for name in RECORDS[0]}),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_table_as_people_save_it_reads_like_a_clean_one(form):
    trials = imported(AS_SAVED[form])
    assert repr([trial.config | reported_values(trial.last_result) for trial in trials]) == repr(RECORDS)
    assert all(trial.origin == "added" and trial.is_trained_in_full for trial in trials)


REFUSED = {
    CLEAN.replace("1.234", "n/a"): "t.csv: line 3, column 'loss': 'n/a' is not a number",
    CLEAN.replace("1.234", ""): "line 3, column 'loss': It has no value",
    CLEAN.replace("1.234", '"1,234"'): "line 3, column 'loss': 1,234 could mean 1.234 or 1234",
    GERMAN.replace("1,234", "1.234"): "1.234 could mean",
    "lr;batch_size;act;loss\n1;2;relu;1.234": "1.234 could mean",
    CLEAN.replace("0.5", "50%"): "line 3, column 'loss': 1.234 has no % sign",
    CLEAN.replace("1.234", "1,25"): "line 3: Cell 5, '25', has no title",
    CLEAN.replace("loss", "loss,").replace("1.234", "1,25"): "line 3: Cell 5",
    f"{HEADER},cost\n0.1,3,relu,0.5,7\n0.1,3,relu,7": "line 3: It has 4 cells, and the header has 5",
    f'{HEADER},note\n0.1,3,relu,0.5,"good\n0.1,3,relu,7,bad': "line 2: A quote is not closed",
    f'{HEADER},note\n0.1,3,relu,0.5,"two\nlines"\n5,3,relu,7,': "line 4: lr=5 is not in its range",
    CLEAN.replace("0.125", "01. Mai"): "line 3, column 'lr': '01. Mai' is not a number",
    CLEAN.replace("0.125", ""): "line 3: The config has no value for 'lr'",
    CLEAN.replace("relu", "relo"): "line 2: 'relo' is not an option of 'act'",
    CLEAN + "Mean,,,0.867": "line 4, column 'lr': 'Mean' is not a number",
    CLEAN.replace("loss", "val loss"): "--column 'val loss=loss'",
    CLEAN.replace("act", "loss"): "2 columns are called 'loss'",
    "LR,Lr,batch_size,act,loss\n1,1,1,relu,1": "'LR' and 'Lr' could both be 'lr'",
    CLEAN.partition("\n")[2]: "no column for 'loss', 'lr', 'batch_size', 'act'. Its header has '0.01'",
    f"{HEADER},status\n1,1,relu,1,so-so": "line 2, column 'status': 'so-so' does not say",
    f"{HEADER},epoch\n1,1,relu,2,1\n1,1,relu,1,2": "line 2 and line 3 have the same config",
    f"{HEADER},config/depth\n1,1,relu,2,1\n1,1,relu,1,2": "a parameter that this experiment lacks",
    "metric: loss\nconfig: {a: [1, 2]}": "no column for 'loss'",
    HEADER: "no rows",
    HEADER + "\n" * 2_000_001: "more than 2,000,000 lines",
    " \n": "empty",
    "PK\x03\x04\x14\x00": "Save the sheet as CSV",
    "a\x00\x01\x02\x00\x00\x00": "not text",
    json.dumps([RECORDS[0], CONFIGS[1]]): "record 2, column 'loss': It has no value",
    json.dumps([RECORDS[0], 7]): "record 2: A record is an object",
    json.dumps(RECORDS[0]) + '\n{"lr": 0.1,}': "line 2: This is not JSON",
    "[" * 100_000: "deeper than 32",
    '{"a":' * 40 + "1" + "}" * 40: "deeper than 32",
    '{"a": ' + "9" * 5000 + "}": "too many digits",
    HEADER + "".join(f",c{number}" for number in range(2000)): "more than 2,000 columns",
    HEADER + "".join(f",c{number}" for number in range(1900)) + "\n1" * 1100: "more than 2,000,000 cells",
    "{}\n" * 100_001: "more than 100,000 rows",
    "1" * 30_000_001: "larger than 30 MB",
}


def test_a_bad_table_gets_a_message_that_names_the_cause_and_imports_nothing():
    create()
    before = Path("tune_results/e/journal.jsonl").read_bytes()
    for content, message in REFUSED.items():
        said = cli("import", "e", write("t.csv", content.encode()), code=2).stderr
        assert message in said and said.count("Nothing was") == 1, (content[:200], said)
    assert "Did you mean 't.csv'?" in cli("import", "e", "t.cvs", code=2).stderr
    assert "tune export" in cli("import", "e", "tune_results/e", code=2).stderr
    assert (
        "Did you mean 'loss'?" in cli("import", "e", write("t.csv", CLEAN), "--ignore", "los", code=2).stderr
    )
    assert "TITLE=NAME" in cli("import", "e", "t.csv", "--column", "loss", code=2).stderr
    assert Path("tune_results/e/journal.jsonl").read_bytes() == before


def test_the_flags_settle_what_was_refused():
    in_doubt = CLEAN.replace("1.234", '"1,234"')
    assert losses(in_doubt, "--decimal", "comma", name="a") == [0.5, 1.234]
    assert losses(in_doubt, "--decimal", "point", name="b") == [0.5, 1234]
    assert losses(in_doubt.replace("0.5", '"1,000.5"'), name="c") == [1000.5, 1234]
    assert losses(CLEAN.replace("loss", "Verlust (%)"), "--column", "Verlust (%)=loss", name="d") == [
        0.5,
        1.234,
    ]
    assert imported(CLEAN.replace("0.125", "5"), "--outside-ranges", name="f")[1].config["lr"] == 5
    create(config=SPACE | {"epochs": 20})
    write("t.csv", f"{HEADER},epochs\n1,1,relu,1,10")
    assert "always 20" in cli("import", "e", "t.csv", code=2).stderr
    assert cli_json("import", "e", "t.csv", "--ignore", "Epochs")["added"] == 1


def test_it_says_what_it_took_each_column_as():
    create()
    write("t.csv", "LR;batch_size;act;Loss;note;pid;config/old\n0,1;1;relu;50%;fine;7;x")
    assert cli("import", "e", "t.csv").stdout.splitlines() == [
        "Added 1 trial to e: trial_00000.",
        "  Parameters: 'LR' as lr, batch_size, act",
        "  Results: 'Loss' as loss, note",
        "  Columns left out: pid, config/old",
        "  Its numbers have decimal commas.",
        "  In 'Loss', percentages are read as fractions: 50% is 0.5.",
    ]


def test_a_dry_run_checks_everything_and_adds_nothing():
    create()
    before = Path("tune_results/e/journal.jsonl").read_bytes()
    assert cli("import", "e", write("t.csv", CLEAN), "--dry-run").stdout.startswith("Would add 2 trials")
    assert (
        "line 3" in cli("import", "e", write("u.csv", CLEAN.replace("2048", "0")), "--dry-run", code=2).stderr
    )
    assert Path("tune_results/e/journal.jsonl").read_bytes() == before
    assert process("import", "e", "-", input=CLEAN).stdout.startswith("Added 2 trials")


def test_nothing_is_added_twice():
    assert losses(CLEAN) == losses(CLEAN) == losses(GERMAN) == [0.5, 1.234]
    assert "already has 2 trials" in cli("import", "e", "t.csv").stdout
    grown = CLEAN + "0.01,32,relu,0.5\n0.01,32,relu,0.6"
    assert losses(grown) == [0.5, 1.234, 0.5, 0.6]
    cli("tell", "e", "3", "0.7", "--correct")
    assert losses(f"{grown}\n1,1,relu,9") == [0.5, 1.234, 0.5, 0.7, 9]
    cli("export", "e", "-o", "own.csv")
    assert cli_json("import", "e", "own.csv")["added"] == 0
    seeds = f"{HEADER},seed\n1,1,relu,1,"
    assert len(imported(f"{seeds}1", name="s") + imported(f"{seeds}2", name="s")) == 1 + 2


def test_endings_in_peoples_words():
    rows = [
        "0.9,Done,",
        "0.1,PRUNED,",
        "n/a,Failed,",
        "0.2,running,",
        ",pending,",
        "0.3,,out of memory",
        "nan,,none",
    ]
    trials = imported(f"{HEADER},State,error\n" + "".join(f"1,1,relu,{row}\n" for row in rows))
    reasons = ["completed", "scheduler", "error", "scheduler", "error", "completed"]
    assert [trial.stop_reason for trial in trials] == reasons and trials[4].error == "out of memory"
    assert cli_json("best", "e")["trial_id"] == "trial_00000"
    (trial,) = imported(f"{HEADER},error,note\n1,1,relu,1,0.25", name="numeric")
    assert trial.is_trained_in_full and trial.last_result["error"] == 0.25


def test_steps_are_put_in_order():
    rows = ["a,0.1,1,relu,0.2,3", "b,1,1,relu,0.3,1", "a,0.1,1,relu,0.9,1", "a,0.1,1,relu,0.5,2"]
    imported("\n".join([f"Trial,{HEADER},Epoch", *rows]))
    frames = create().analysis().trial_dataframes
    assert [list(frame["loss"]) for frame in frames.values()] == [[0.9, 0.5, 0.2], [0.3]]


def test_a_config_that_a_trial_left_behind_is_not_finished():
    rows = ["a,0.1,1,relu,0.1,1", "a,0.2,1,relu,0.5,2"]
    trials = imported("\n".join([f"trial_id,{HEADER},training_iteration", *rows]))
    assert [trial.stop_reason for trial in trials] == ["scheduler", "completed"]


ODD_SPACE = {
    "x": tune.grid_search([1, 2, 3, 4, 5]),
    "status": tune.choice(["=1+1", "-3", "1.10", "1.1", "64,64"]),
    "cap": tune.choice([None, 2]),
    "model": tune.choice(
        [{"kind": "tree", "depth": tune.choice([None, 3])}, {"kind": "net", "width": (8, 4)}, None]
    ),
    "betas": [tune.uniform(0, 1), 0.5],
    "act": tune.choice([math.sin, math.cos]),
    "more": tune.sample_from(lambda config: {"twice": 2 * config["x"]}),
    "fixed": {"none": None, "flag": True, "empty": []},
}


def train(config):
    for step in (1, 2):
        if config["x"] == 3 and step == 2:
            raise ValueError("three")
        tune.report({"val": {"loss": math.nan if config["x"] == 2 else config["x"] / step}, "role": step})
        tune.report({"size": [step, 0]})


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Trial 2 fails, 1 diverges, 3 and 4 are stopped, and 5 and 6 are on fresh seeds."""
    return tune.run(
        train,
        config=ODD_SPACE,
        metric="val/loss",
        mode="min",
        scheduler=StopsTheLast(),
        confirm={"top": 1, "repeats": 2},
        seed=1,
        executor="inline",
        raise_on_failed_trial=False,
        storage_path=tmp_path_factory.mktemp("exported"),
        loggers=[],
        verbose=0,
    )


class StopsTheLast(tune.schedulers.TrialScheduler):
    def decide(self, trial, result):
        return tune.Decision.STOP if trial.config["x"] > 3 else tune.Decision.CONTINUE


@pytest.mark.parametrize("flags", [[], ["--all"]], ids=["last", "all"])
@pytest.mark.parametrize("name", ["out.csv", "out.json"])
def test_our_own_export_comes_back(exported, name, flags):
    cli("export", exported.experiment_path, "-o", name, *flags)
    experiment = create(config=ODD_SPACE, metric="val/loss")
    assert "Trials left out: 2 on fresh seeds." in cli("import", "e", name).stdout
    analysis = experiment.analysis()
    for new, old in zip(analysis.trials, exported.trials[:5], strict=True):
        assert (new.config, new.stop_reason) == (old.config, old.stop_reason)
        for key in ("val/loss", "role"):
            assert repr(new.last_result[key]) == repr(old.progress.latest[key])
        assert new.last_result.get("size") == old.progress.latest.get("size")
        assert new.progress.seconds == pytest.approx(old.progress.seconds)
    assert analysis.best_config == exported.best_config
    assert list(analysis.trial_dataframes["trial_00000"]["val/loss"]) == [1, 0.5][not flags :]


@given(
    number=st.decimals(-(10**9), 10**9, places=4)
    | st.decimals(-(10**5), 10**5, places=3)
    | st.integers(-(10**9), 10**9),
    marks=st.sampled_from([",.", ".,", " ,", "'.", "\u00a0,"]),
    is_grouped=st.booleans(),
)
def test_a_number_is_read_rightly_or_known_to_be_in_doubt(number, marks, is_grouped):
    text = format(number, "," * is_grouped).translate(str.maketrans(",.", marks))
    found = written_number(text)
    assert (found.as_thousands if found.in_doubt == marks[0] else found.value) == float(number)
    assert found.decimal_mark in (None, marks[1])


@pytest.mark.parametrize(
    "text", ["1,23,4", "1.2.3", "12.05.2024", "1 2", "1,5.2", "1_000", "\u0663", "(1)", ".", "%", "1e999"]
)
def test_what_only_looks_like_a_number(text):
    assert written_number(text) is None


_NOTES = st.text(
    st.characters(categories=["L", "N", "P", "S", "Zs"]) | st.sampled_from(',;"\n\t|'), max_size=12
)


@settings(max_examples=40, deadline=None)
@given(
    rows=st.lists(
        st.tuples(st.floats(1e-4, 1), st.integers(1, 4999), st.floats(), _NOTES), min_size=1, max_size=5
    ),
    delimiter=st.sampled_from(",;\t"),
    mark=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    order=st.permutations(range(5)),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_table_comes_back(rows, delimiter, mark, encoding, order, quoting):
    lines = [["LR", "Batch size", "act", "loss", "note"]]
    lines += [
        [repr(lr).replace(".", mark), size, "Süß", repr(loss).replace(".", mark), f"<{note}>"]
        for lr, size, loss, note in rows
    ]
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting)
    writer.writerows([["My runs"], [], *([line[at] for at in order] for line in lines)])
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        trials = imported(text.getvalue().encode(encoding), "--decimal", {".": "point", ",": "comma"}[mark])
    found = [
        (
            each.config["lr"],
            each.config["batch_size"],
            each.last_result["loss"],
            each.last_result["note"][1:-1],
        )
        for each in trials
    ]
    assert repr(found) == repr(rows)


def test_an_edited_row_is_not_added_beside_its_earlier_self():
    table = f"{HEADER},note\n0.01,32,relu,0.05,ok\n0.125,64,relu,1.5,ok\n"
    imported(table)
    grown = table.replace("1.5,ok", "1.5,slow") + "0.5,8,relu,2,ok\n"
    assert cli_json("import", "e", write("t.csv", grown))["added"] == 1
    assert "trial_00002" in cli("import", "e", write("t.csv", grown.replace(",2,", ",3,")), code=2).stderr
    mended = write("t.csv", grown.replace("0.05", "0.5"))
    assert "tune tell DIR trial_00000 loss=0.5 --correct" in cli("import", "e", mended, code=2).stderr
    cli("tell", "e", "trial_00000", "loss=0.5", "--correct")
    assert cli_json("import", "e", mended)["added"] == 0
    again = write("t.csv", Path(mended).read_text() + "0.01,32,relu,0.6,ok\n")
    assert cli_json("import", "e", again)["added"] == 1
    assert cli_json("import", "e", write("other.csv", f"{HEADER}\n0.125,64,relu,1.6\n"))["added"] == 1


def test_optunas_table_needs_no_flag():
    table = ",number,value,params_act,params_batch_size,params_lr,state\n0,0,0.5,relu,32,0.01,COMPLETE\n"
    assert losses(table) == [0.5]
    unclear = write("t.csv", "lr,batch_size,act,value\n0.01,32,relu,0.5\n")
    assert "no column for 'loss'" in cli("import", "e", unclear, code=2).stderr
