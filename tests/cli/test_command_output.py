import ast
import json
import math
import re
import subprocess
import sys
import textwrap

import pytest
from cli_helpers import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

from tune.core.errors import FatalTrialError
from tune.worker.program import results as command_results
from tune.worker.program.output import compiled
from tune.worker.program.results import CommandError, Notes, ResultFinder

MINUS, TIMES = "\N{MINUS SIGN}", "\N{MULTIPLICATION SIGN}"
PAGE = (ROOT / "docs/commands.md").read_text()


def steps(lines, metrics=("loss",), *more):
    finder = ResultFinder(metrics, *more)
    return [*(step for line in lines for step in finder.read(line)), *finder.end()]


def results(*lines, metric="loss"):
    return [step.result for step in steps(lines, [metric])]


def curve(*lines, metric="loss"):
    return [result[metric] for result in results(*lines, metric=metric)]


def choices(*lines, metric="loss"):
    """The names that the error offers, each with the curve that it gives as the metric."""
    with pytest.raises(FatalTrialError) as error:
        curve(*lines, metric=metric)
    names = ast.literal_eval(re.search(r"one of: (.*)\.", str(error.value))[1])
    return {name: curve(*lines, metric=name) for name in names}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('{"loss": "0.5", "tag": "a"}', {"loss": 0.5, "tag": "a"}),
        ('{"loss": "hinge", "lr": 0.1}', None),
        ('{"lr": 0.1}', None),
        ("loss = -1.5E+2; val/acc:.5.", {"loss": -150.0, "val/acc": 0.5}),
        ("[12:30:01] time: 12:30 batch: 3/10 loss: 2", {"loss": 2}),
        ("loss=tensor(0.25, grad_fn=<Mean>) acc=np.float64(0.5)", {"loss": 0.25, "acc": 0.5}),
        ("done: 5 loss: 1", {"loss": 1, "done_count": 5}),
        ("loss: information", None),
        ("Namespace(loss=Huber(1.0), lr=0.1)", None),
        ("val_loss=1 --loss=2 model.loss=3", None),
        ("loss=1 size=1.2k n=12 345.6", {"loss": 1}),
        ("loss: 1 val loss: 2", {"loss": 1, "val loss": 2}),
        ("train loss: 1, loss: 2", {"loss": 2, "train loss": 1}),
        ("loss: 1 train acc: 2 val acc: 3", {"loss": 1, "train acc": 2, "val acc": 3}),
        ("loss=0.5 params={'loss': 'hinge'}", {"loss": 0.5}),
    ],
)
def test_results_in_lines(line, expected):
    assert results(line) == ([expected] if expected else [])


def test_the_manuals_lines():
    rows = re.findall(r"^\| `(.*loss.*)` \| `?(.*?)`? \|$", PAGE, re.MULTILINE)
    assert len(rows) == 5
    for line, result in rows:
        assert results(line) == ([] if result == "none" else [json.loads(result)])
    rows = re.findall(r"^\| (`.*) \| (It is read|The number is read|The trial fails)", PAGE, re.MULTILINE)
    assert len(rows) == 4
    for cell, outcome in rows:
        for value in re.findall("`(.*?)`", cell):
            if outcome == "The trial fails":
                with pytest.raises(CommandError):
                    curve("loss: 1", f"loss: {value}")
            else:
                assert len(curve(f"loss: {value}")) == 1


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("98,765.4", 98765.4),
        ("1,234,567", 1234567),
        ("12\N{NARROW NO-BREAK SPACE}345.6", 12345.6),
        ("1'234.5", 1234.5),
        ("1_000", 1000),
        (f"{MINUS}0.5", -0.5),
        (f"1e{MINUS}3", 0.001),
        (f"2.5{TIMES}10⁻³", 0.0025),
        ("2.5 x 10^-3", 0.0025),
        ("1.5D-03", 0.0015),
        ("1.0f-5", 1e-5),
        ("0.25f0", 0.25),
        ("-inf", -math.inf),
        ("∞", math.inf),
        ("-nan(ind)", math.nan),
        ("NaN", math.nan),
        ("[0.5]", 0.5),
        ("tf.Tensor(0.5, shape=(), dtype=float32)", 0.5),
        ("tensor([[0.5]], device='cuda:0')", 0.5),
        ("0.5 ± 0.1", 0.5),
        ("0.25258+0.00497", 0.25258),
        ("0.5 (0.75)", 0.5),
        ("0.5 -> saving", 0.5),
        ("0.5 100 samples", 0.5),
        ("3 100/200", 3),
        ("0.5 k=3 s: 2", 0.5),
        ("0.5 min lr: 2", 0.5),
        ("0.5,acc=1", 0.5),
    ],
)
def test_a_number_is_read_however_it_is_written(text, value):
    assert repr(curve("loss: 950.5", f"loss: {text}")) == repr([950.5, value])


@pytest.mark.parametrize(
    "text",
    [
        *[
            "NA",
            "N/A",
            "None",
            "'NA'",
            "<NA>",
            "diverged",
            "",
            "******",
            "1500ms",
            "1.2k",
            "1.2 M",
            "12 345.6",
        ],
        *[
            "0,5",
            "98,765",
            "1.234,5",
            "1.2.3",
            "3/10",
            "12:30",
            "10^-3",
            "1.#INF",
            "0x1p-3",
            "<0.001",
            "- 0.5",
        ],
        *["0.5 -> 0.3", "[0.5, 0.3]", "tensor([0.5, 0.3])", "0.5+0.2j", "0.123-100", "1.2 s", "91%"],
        "0.5 loss: 0.3",
    ],
)
def test_a_value_that_is_not_one_number_is_an_error_with_its_line(text):
    with pytest.raises(CommandError, match=re.escape(f"epoch 2 loss: {text}".strip())):
        curve("epoch 1 loss: 950.5", f"epoch 2 loss: {text}")


@pytest.mark.parametrize("value", ["null", '"NA"', '"1,5"', "[1, 2]"])
def test_json_that_is_not_a_number_leaves_no_older_score(value):
    with pytest.raises(CommandError, match=re.escape(value)):
        curve('{"loss": 1}', f'{{"loss": {value}}}')


def test_settings_and_placeholders_are_no_errors():
    assert curve("loss: N/A", "loss: 2", "loss: N/A", "loss: 1", "{'loss': 'hinge'}", "Using loss: mse") == [
        2,
        1,
    ]
    assert curve('{"loss": null}', '{"loss": 2}', '{"loss": null}', '{"loss": {"name": "l2"}}') == [2]
    assert curve("loss: mse", "val loss: 2", "best epoch: 1/3") == [2]
    assert curve("loss: 2", "best loss: 1.2k") == [2]


def test_units_agree_between_trials(tmp_path):
    def trial(line):
        return steps([line], ["time"], (), Notes(str(tmp_path)))[0].result["time"]

    assert [trial("time: 950 ms"), trial("time: inf"), trial("time: 12.5 ms, n: 3")] == [950, math.inf, 12.5]
    with pytest.raises(CommandError, match=r"the unit ms so far, unlike in the line `time: 1\.2 s`"):
        trial("time: 1.2 s")


PREFIXES = [
    *[
        "",
        "  ",
        "Epoch 3 ",
        "Epoch 3/10 - ",
        "Epoch [3/10], ",
        "epoch=3 ",
        "Epoch: 3 | ",
        "Epoch 3: ",
        "[3]\t",
    ],
    *["End of epoch 3, ", "Epoch 3 finished, ", "Final results: ", "trainer: ", "batch_size=32 batch=32 "],
    *["[INFO] ", "INFO ", "INFO:root:", "INFO:train:", "[LightGBM] [Info] ", "INFO __main__ ", "opt=adam "],
    *["2026-01-02 12:30:01,123 - train - INFO - ", "2026-01-02T12:30:01Z ", "12:30:01 PM ", "12:30 CEST "],
    *["[2026-01-02 12:30:01,123][train][INFO] - ", "I0102 12:30:01.123 77 train.py:42] ", "Loading..."],
    *["\x1b[32mINFO\x1b[0m \x1b[1m", "step 3 lr 0.1 ", "took 3.5s ", "train_acc=0.5 ", "\r     \r"],
    " 30%|███       | 3/10 [00:01<00:02,  3.00it/s, loss=99]",
    "3it [00:01,  1.20s/it, loss=99, lr=[0.1]]",
    "\r 9/38 ━━━━━━ 0s 2ms/step - loss: 99.0000",
]


@pytest.mark.parametrize("prefix", PREFIXES)
def test_an_ordinary_prefix_is_no_label(prefix):
    assert curve(f"{prefix}best loss: 3", f"{prefix}loss: 2", "loss=1", f"{prefix}val loss: 4") == [2, 1]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (
            ["train loss: 1", "val loss: 2", "test loss: 3"],
            {"train loss": [1], "val loss": [2], "test loss": [3]},
        ),
        (["train loss: 1, val loss: 2"], {"train loss": [1], "val loss": [2]}),
        (["val loss: 1", "best val loss: 2"], {"val loss": [1], "best val loss": [2]}),
        (["[train] loss=1", "[val] epoch=1 loss=2"], {"train loss": [1], "val loss": [2]}),
        (["loss=1 split=train", "loss=2 split=val"], {"train loss": [1], "val loss": [2]}),
        (
            ['{"mode": "train", "loss": 1}', '{"mode": "val", "loss": 2}'],
            {"train loss": [1], "val loss": [2]},
        ),
        (["INFO {'train': {'loss': 1}, 'val': {'loss': 2}}"], {"train loss": [1], "val loss": [2]}),
        (["train acc: 9 loss: 1 | val acc: 9 loss: 2"], {"train loss": [1], "val loss": [2]}),
        (
            ["Train Epoch: 1 [0/600 (0%)]\tloss: 1", "Test set: Average loss: 2, Accuracy: 98/100 (98%)"],
            {"Train loss": [1], "Test Average loss": [2]},
        ),
        (["[1]\ttraining's loss: 1\tvalid_1's loss: 2"], {"training's loss": [1], "valid_1's loss": [2]}),
        (["fold 1 loss: 1", "fold 2 loss: 3", "mean loss: 2"], {"fold loss": [1, 3], "mean loss": [2]}),
        (["loss: 1 (train)", "loss: 2 [val]"], {"train loss": [1], "val loss": [2]}),
        (["loss: 1 (train) loss: 2 (val)"], {"train loss": [1], "val loss": [2]}),
        (["[train] loss: 1 [val] loss: 2"], {"train loss": [1], "val loss": [2]}),
        (["loss: 1 on train, loss: 2 on the test set."], {"train loss": [1], "test loss": [2]}),
        (
            ["Training:", "loss: 1", "loss: 2", "Validation:", "acc: 9", "loss: 3", "== Test ==", "loss: 4"],
            {"Training loss": [1, 2], "Validation loss": [3], "Test loss": [4]},
        ),
        (
            ["INFO:trainer:Starting epoch, loss=1", "INFO:trainer:Finished training with loss=2"],
            {"Starting epoch loss": [1], "Finished training with loss": [2]},
        ),
        (
            ["Epoch 1 batch 1 loss: 1", "Epoch 1 Batch [2/2] lr=0.1 loss: 2", "Epoch 1 average loss: 3"],
            {"batch loss": [1, 2], "average loss": [3]},
        ),
        (["top 1 loss: 1", "top 5 loss: 2"], {"top 1 loss": [1], "top 5 loss": [2]}),
        (["100%|████| 3/3 [00:01<00:00, 3it/s, loss=1]", "val loss: 2"], {"bar loss": [1], "val loss": [2]}),
    ],
)
def test_each_name_to_choose_from_works(lines, expected):
    assert choices(*lines) == expected


@pytest.mark.parametrize(
    "other",
    [
        "saved new best val_acc=0.9",
        "New best model! val_acc=0.9",
        "Saved checkpoint (val_acc=0.9)",
        "Early stopping: val_acc=0.9",
        "Epoch 7: stopping (val_acc=0.9)",
        "Restoring weights from epoch 1 (val_acc=0.9)",
        "Loaded pretrained model, val_acc=0.9",
        "Epoch 1 batch 2 val_acc=0.9",
        "Best epoch: 3, val_acc: 0.9",
        "val_acc=0.9: 100%|##########| 3/3 [00:01<00:00,  3.00it/s]",
        "\rbatch 9/10 val_acc=0.8\rbatch 10/10 val_acc=0.9",
        "\r[=======] 100% val_acc=0.9",
        "Epoch 2/2  ━━━━━━━━ 2/2 0:00:00 • 0:00:00 159.46it/s val_acc: 0.9",
    ],
)
def test_only_the_bare_name_counts(other):
    own = ["train loss: 2 val_acc=0.1", "\rbatch 9/9 val_acc=0.9\rEpoch 2/2 val_acc=0.2"]
    assert curve(other, other, own[0], other, own[1], other, metric="val_acc") == [0.1, 0.2]
    assert curve(other, other, metric="val_acc") == [0.9, 0.9]


@pytest.mark.parametrize(
    "lines",
    [
        ["loss: 2", "loss: 1", "loss: 9 on the test set"],
        ["loss: 2", "loss: 1", "loss: 9 ± 0.1, acc: 90% on 10000 test images"],
        ["loss: 2", "loss: 1", "Test results:", "  acc: 0.9", "  loss: 9"],
        ["loss: 2", "Validation:", "loss: 9", "loss: 1"],
        ["loss: 2", "Validation:", "  acc: 0.9", "loss: 1"],
        ["loss: 2", "Validation:", "acc: 0.9", "Epoch 2", "loss: 1"],
        ["Training:", "epoch 1 loss: 2", "saved", "epoch 2 loss: 1", "best loss: 9"],
        ["Loading test data...", "loss: 2", "Evaluating...", "loss: 1"],
        ["loss: 2 (best)", "loss: 1 (val 0.9)", "best loss: 9"],
        ["loss: 2, evaluating", "loss: 1 (val acc: 0.9)", "best loss: 9"],
    ],
)
def test_a_label_after_or_above_a_value_reaches_no_further(lines):
    assert curve(*lines) == [2, 1]


def test_a_line_with_two_labels_is_shown_once():
    with pytest.raises(FatalTrialError) as error:
        curve("train loss: 1 val loss: 2")
    assert str(error.value).count("train loss: 1") == 1


def test_code_that_python_quotes_is_no_result(tmp_path):
    (tmp_path / "fit.py").write_text(
        textwrap.dedent("""
        import logging, traceback, warnings
        def criterion(message):
            warnings.warn(message, stacklevel=2)
            return 1
        print("  loss: 4")
        loss = 0.5 * criterion("loss=7 is high")
        print("  loss: 3")
        loss = criterion("two\\nlines")
        warnings.warn_explicit("its file is gone", UserWarning, "gone.py", 1)
        print("loss: 2")
        try:
            loss = 0.5 * int("loss=8")
        except ValueError:
            traceback.print_exc()
            logging.exception("skipped")
        print("  loss: 1")
        loss = 0.25 * criterion("last")
        """)
    )
    lines = subprocess.check_output(
        [sys.executable, "-u", tmp_path / "fit.py"], stderr=subprocess.STDOUT, text=True
    ).splitlines()
    assert sum("loss = " in line for line in lines) == 5
    assert curve(*lines) == [4, 3, 2, 1]
    assert len(steps(lines, ["loss"], [compiled(r"loss ?[=:] ?(\S+)")])) == 4


@pytest.mark.parametrize(
    "name", ["Accuracy (%)", "F1 score", "mAP@[.5:.95]", "epoch 3 loss", "eval-rmse", "损失"]
)
def test_a_metric_with_an_unusual_name(name):
    assert curve(f"step=1 {name}: 2", f"best {name}: 1", json.dumps({name: 3}), metric=name) == [2, 3]


def test_a_label_in_the_metric():
    assert results("train loss: 1, val loss: 2", "eval loss: 3", metric="val loss") == [
        {"loss": 1, "val loss": 2}
    ]
    both = steps(["train loss: 1, val loss: 2 size=3"], ["train loss", "val loss", "size"])
    assert [step.result for step in both] == [{"train loss": 1, "val loss": 2, "size": 3}]
    assert results('{"val": {"loss": 2}}', metric="val/loss") == [{"val": {"loss": 2}}]


def test_hugging_faces_lines():
    lines = [
        "{'loss': 0.69, 'grad_norm': 1.5, 'learning_rate': 5e-05, 'epoch': 0.5}",
        "{'eval_loss': '0.5', 'eval_runtime': '1.2', 'epoch': '1'}",
        "{'train_runtime': 9.1, 'train_loss': 0.6, 'epoch': 1.0}",
    ]
    assert (curve(*lines), curve(*lines, metric="eval_loss")) == ([0.69], [0.5])


@pytest.mark.parametrize(
    "shape",
    [
        "\x1b[1m{}\x1b[0m \x1b[32m━━━━━\x1b[0m \x1b[1m0s\x1b[0m 3ms/step - loss: {}",
        "{} - 0s - 2ms/step - loss: {}",
        "{} [==============================] - 1s 3ms/step - loss: {}",
    ],
)
def test_keras_gives_one_step_an_epoch(shape):
    lines = [
        "Epoch 1/3",
        shape.format("27/38", "5.5638  "),
        shape.format("38/38", "4.3008 - val_loss: 0.7303"),
    ]
    lines += [
        "Epoch 2/3",
        shape.format("38/38", "0.2095") + "epoch 2 loss=0.203512",
        shape.format("38/38", "0.2035"),
    ]
    lines += ["Epoch 3/3", shape.format("38/38", "0.1000"), "loss=0.10003", shape.format("47/47", "0.1745")]
    assert curve(*lines) == [4.3008, 0.203512, 0.1]
    assert curve(*lines, metric="evaluate loss") == [0.1745]


def test_checkpoints_stay_with_their_results():
    lines = ["tune_checkpoint=a", "train loss: 9", "loss: 1", "loss: 2 tune_checkpoint=b", "loss: 3"]
    assert [step.checkpoint for step in steps(lines)] == ["a", "b", None]
    assert steps(["tune_checkpoint=a", "val loss: 1", "val loss: 2"]) == [
        ({"loss": 1}, "a"),
        ({"loss": 2}, None),
    ]
    with pytest.raises(CommandError, match="best loss: 1 tune_checkpoint=a"):
        steps(["loss: 1", "best loss: 1 tune_checkpoint=a"])


def test_a_regex_replaces_the_usual_forms():
    patterns = [compiled(r"error is (\S+)"), compiled(r"in (?P<seconds>\d+)s")]
    found = steps(["best error is 1,000.5 in 3s", "loss=1", ""], ["loss"], patterns)
    assert found == [({"loss": 1000.5, "seconds": 3}, None)]
    with pytest.raises(CommandError, match="the error is NA"):
        steps(["the error is NA"], ["loss"], patterns)


def test_without_a_metric_every_number_is_a_result():
    assert [step.result for step in steps(["val a=1", "b: text", '{"c": 2}'], [])] == [{"a": 1}, {"c": 2}]


class LongProgram:
    def __init__(self, monkeypatch, notes=None, **how):
        self.now = 0
        monkeypatch.setattr(command_results, "time", self)
        self.finder = ResultFinder(["loss"], (), notes, **how)

    def monotonic(self):
        return self.now

    def prints(self, *lines, after=0):
        self.now += after
        return [step.result["loss"] for line in lines for step in self.finder.read(line)]


def test_a_sole_label_is_read_while_the_program_runs(monkeypatch, tmp_path):
    first = LongProgram(monkeypatch, Notes(str(tmp_path)))
    assert first.prints("val loss: 3") == first.prints("", after=3600) == []
    assert first.prints("val loss: 2") == [3, 2]
    assert LongProgram(monkeypatch, Notes(str(tmp_path))).prints("val loss: 5") == [5]
    with pytest.raises(FatalTrialError, match="one of: 'val loss', 'test loss'"):
        first.prints("test loss: 1")


def test_several_labels_wait_for_the_bare_name_as_long_as_the_program_may_end(monkeypatch, capsys):
    epoch = ["train loss: 3", "val loss: 3"]
    for is_watched, seconds in [(True, 200), (False, 10**6)]:
        program = LongProgram(monkeypatch, is_watched=is_watched)
        assert program.prints(*epoch) == program.prints(*epoch, after=seconds) == []
        assert program.prints("loss: 1") == [1]
        assert capsys.readouterr().out.count("set metric to one of: 'train loss', 'val loss'") == 1
    program = LongProgram(monkeypatch)
    program.prints(*epoch)
    with pytest.raises(FatalTrialError, match="one of: 'train loss', 'val loss'"):
        program.prints(*epoch, after=600)


def test_no_number_of_lines_under_several_labels_ends_the_wait(monkeypatch):
    monkeypatch.setattr(command_results, "_MOST_HELD", 10)
    assert curve(*["train loss: 3", "val loss: 3"] * 20, "loss: 1") == [1]


def test_a_sole_label_waits_to_the_end_unless_a_limit_or_a_checkpoint_needs_it(monkeypatch):
    program = LongProgram(monkeypatch, is_watched=False)
    assert program.prints("val loss: 3") == program.prints("val loss: 2", after=10**6) == []
    assert program.prints("loss: 1") == [1]
    program = LongProgram(monkeypatch, is_watched=False)
    assert program.prints("val loss: 3 tune_checkpoint=a") + program.prints("val loss: 2", after=60) == [3, 2]


def test_batches_alone_are_read_from_the_second_epoch(monkeypatch):
    program = LongProgram(monkeypatch)
    assert program.prints("batch 1 loss: 3") == program.prints("batch 2 loss: 2", after=60) == []
    assert program.prints("batch 1 loss: 1") == [3, 2, 1]


@pytest.mark.parametrize("line", ["train loss: 9", "3it [00:01, 3it/s, loss=9]"])
def test_the_bare_name_is_awaited_through_an_epoch_of_batches(monkeypatch, line):
    for is_watched, seconds in [(True, 200), (False, 10**6)]:
        program = LongProgram(monkeypatch, is_watched=is_watched)
        assert program.prints(*[line] * 200) == program.prints(line, after=seconds) == []
        assert program.prints("loss: 1", line) == [1]
    program = LongProgram(monkeypatch)
    assert program.prints(line) + program.prints(line, after=600) == [9, 9]
    with pytest.raises(FatalTrialError, match="\n  loss: 1\n"):
        program.prints("loss: 1")


def test_a_trial_that_never_comes_to_the_bare_name_gets_no_other_score(tmp_path):
    assert len(steps(["train loss: 2", "loss: 3"], ["loss"], (), Notes(str(tmp_path)))) == 1
    finder = ResultFinder(["loss"], (), Notes(str(tmp_path)))
    assert [*finder.read("train loss: 1"), *finder.end()] == []
    assert "only 'train loss'" in finder.wanted()


def test_a_program_that_fails_keeps_only_results_with_checkpoints():
    for line, kept in [("train loss: 1", 0), ("val loss: 1 tune_checkpoint=a", 1)]:
        finder = ResultFinder(["loss"])
        assert len([*finder.read(line), *finder.end(has_failed=True)]) == kept


def test_the_closing_lines_of_a_restored_program_are_no_results():
    for lines, kept in [(["test loss: 1", "best loss: 2"], 0), (["val loss: 1 tune_checkpoint=a"], 1)]:
        finder = ResultFinder(["loss"])
        assert not [step for line in lines for step in finder.read(line)]
        assert len(list(finder.end(was_restored=True))) == kept


FORMS = [
    repr,
    "{:.3e}".format,
    "{:,.2f}".format,
    lambda value: f"{value:.4f}".replace("-", MINUS),
    lambda value: f"tensor({value:.4f}, grad_fn=<MeanBackward0>)",
]
printed_lines = st.tuples(
    st.sampled_from(PREFIXES),
    st.sampled_from(["", "train ", "val ", "saved new best ", "valid_0's "]),
    st.sampled_from(["=", ": ", " = ", ":\t"]),
    st.floats(-1e7, 1e7),
    st.sampled_from(FORMS),
    st.sampled_from(["", ".", "\r", ", acc: 0.5", " | lr=1e-3", "\x1b[0m", " (3.5s)"]),
    st.sampled_from(["", "Loading data", "val_loss=7", "Using loss: mse", "Epoch 1/2"]),
)


@settings(max_examples=200)
@given(st.lists(printed_lines, min_size=1, max_size=8))
def test_generated_output_gives_the_numbers_that_were_printed(printed):
    lines, by_name = [], {}
    for prefix, label, sign, value, form, suffix, noise in printed:
        lines += [f"{prefix}{label}loss{sign}{form(value)}{suffix}", noise]
        plain = form(value).removeprefix("tensor(").partition(", ")[0].replace(",", "").replace(MINUS, "-")
        by_name.setdefault(f"{label}loss", []).append(float(plain))
    if "loss" in by_name or len(by_name) == 1:
        assert curve(*lines) == by_name.get("loss", *list(by_name.values())[:1])
    else:
        assert choices(*lines) == by_name


@settings(max_examples=300)
@given(st.text(f"0123456789.,-+eEk/:%^ NA_'[](){MINUS}{TIMES}⁻³", max_size=10))
def test_no_value_is_dropped_in_silence(text):
    try:
        found = curve("loss: 950.5", f"loss: {text}")
    except CommandError as error:
        assert f"loss: {text}".strip() in str(error)
    else:
        assert len(found) == 2 or re.match(r" *'[^\W\d]", text)
        if re.fullmatch(r" *[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)? *", text):
            assert float(found[1]) == float(text)
