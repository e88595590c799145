import json
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest
from cli_helpers import ROOT, cli, cli_json, mistakes, process, running, steps, write

import tune
from tune.worker.command_line import filled, split
from tune.worker.command_output import ResultFinder, compiled

COUNT = """
    step=0
    [ -z "$TUNE_RESTORE_DIR" ] || step=$(cat "$TUNE_RESTORE_DIR/step")
    echo "starting after $step"
    while :; do
        step=$((step + 1))
        mkdir "$TUNE_CHECKPOINT_DIR/$step"
        echo $step > "$TUNE_CHECKPOINT_DIR/$step/step"
        echo "score=$((step * $1)) count=$step tune_checkpoint=$step"
        if [ $step = 3 ] && [ -e hold ]; then echo $$ > pid; exec sleep 600; fi
    done
"""


def run(line, config=None, **options):
    command = tune.command(line) if isinstance(line, str | list) else line
    options = {"metric": "loss", "mode": "min", "executor": "inline", "verbose": 0, **options}
    return tune.run(command, config=config, raise_on_failed_trial=False, **options)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('{"loss": "0.5", "tag": "a"}', {"loss": 0.5, "tag": "a"}),
        ('{"loss": "hinge", "lr": 0.1}', None),
        ('{"lr": 0.1}', None),
        ("loss = -1.5E+2; val/acc:.5.", {"loss": -150.0, "val/acc": 0.5}),
        ("[12:30:01] time: 12:30 batch: 3/10 loss: 2", {"loss": 2}),
        ("loss=tensor(0.25, grad_fn=<Mean>) acc=np.float64(0.5)", {"loss": 0.25, "acc": 0.5}),
        ("loss=-inf", {"loss": float("-inf")}),
        ("done: 5 loss: 1", {"loss": 1}),
        ("loss=0,5", None),
        ("loss=1.2.3", None),
        ("loss: information", None),
        ("val_loss=1 --loss=2", None),
    ],
)
def test_results_in_lines(line, expected):
    assert ResultFinder(["loss"], ()).read(line) == (expected, None)


def test_a_line_with_two_values_is_not_guessed_at():
    line = "train loss: 1, val loss: 2"
    with pytest.raises(tune.TuneError, match="'val loss'"):
        ResultFinder(["loss"], ()).read(line)
    assert ResultFinder(["val loss"], ()).read(line)[0] == {"loss": 1, "val loss": 2}


def test_a_regex_replaces_the_usual_forms():
    finder = ResultFinder(["loss"], [compiled(r"error is (\S+)"), compiled(r"in (?P<seconds>\d+)s")])
    assert finder.read("error is 0.5 in 3s")[0] == {"loss": 0.5, "seconds": 3}
    assert finder.read("loss=1")[0] is None


def test_placeholders():
    config = {"lr": 0.5, "net": {"sizes": [1, 2], "bias": True}, "seed": None, "text": "{lr}"}
    words = split(
        "x {lr:.2f} -n{net.sizes.1} {net/bias} {seed} {text} {{lr}} '{print $1}' ${HOME} \\\n {args}"
    )
    assert filled(words, config, {"seed": "7"})[1:] == [
        *["0.50", "-n2", "true", "null", "{lr}", "{lr}", "{print $1}", "${HOME}"],
        *["--lr=0.5", "--net.sizes=[1, 2]", "--net.bias=true", "--seed=null", "--text={lr}"],
    ]


def test_a_line_that_yaml_has_folded():
    assert split(r"x \ --a b\ c ' \ '") == ("x", "--a", "b c", r" \ ")


def test_a_value_is_one_argument_whatever_it_holds():
    text = "a b; touch made $(touch made) `touch made` 'q\" * é\nloss=9"
    write("my folder/echo.sh", 'printf %s "$1" > "$2/got"; cp "$3" "$2/config"; echo "loss=$# extra=$EXTRA"')
    command = tune.command(
        "sh echo.sh {text} {trial_dir} {config_file} {args}", cwd="my folder", env={"EXTRA": 3}
    )
    (trial,) = run(command, {"text": text}).trials
    assert Path(trial.path, "got").read_text() == text
    assert json.loads(Path(trial.path, "config").read_text()) == {"text": text}
    assert [trial.last_result[key] for key in ("loss", "extra", "training_iteration")] == [4, 3, 1]
    assert not list(Path().rglob("made"))


@pytest.mark.parametrize(
    "line",
    [
        [sys.executable, "-I", "-c", "import time; print('loss=1'); time.sleep(600)"],
        ["sh", "-c", "(echo loss=1; sleep 600) | sed s/x/y/"],
    ],
    ids=["python", "c"],
)
def test_a_program_that_never_flushes_is_stopped_early(line):
    before = psutil.Process().children(recursive=True)
    (trial,) = run(line, stop={"training_iteration": 1}).trials
    assert (trial.stop_reason, trial.last_result["loss"]) == ("stop", 1)
    assert psutil.Process().children(recursive=True) == before


def test_bars_colours_bad_bytes_and_a_child_left_behind():
    write(
        "noisy.sh",
        r"""
        printf 'loss=9\rloss=8\r\033[1mloss\033[0m=3\r\n\377\376\n'
        sleep 600 &
        printf 'loss=2'
        """,
    )
    analysis = run("sh noisy.sh", executor="local")
    assert [row["metrics"]["loss"] for row in cli_json("export", analysis.experiment_path, "--all")] == [3, 2]


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (
            "echo loss=1 >&2; seq 30 >&2; echo out of cheese >&2; exit 3",
            ["exited with code 3", "30\n  out of cheese"],
        ),
        ("kill -SEGV $$", ["SIGSEGV"]),
        ("echo los=1", ["without printing", "Did you mean 'los'?"]),
        ("mkdir c; echo loss=1; echo tune_checkpoint=c", ["after its last result"]),
        ("echo loss=1 tune_checkpoint=nowhere", ["is not a folder"]),
        ("mkdir c; echo loss=1 tune_checkpoint=c; echo loss=1 tune_checkpoint=c", ["new folder"]),
    ],
)
def test_a_failure_says_why(script, words):
    (trial,) = run(["sh", "-c", script]).trials
    assert trial.status == "ERROR"
    assert all(each in trial.error for each in words), trial.error


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("sh go.sh {lr} | tee log", "no shell"),
        ("sh go.sh {lr} 2>&1", "no shell"),
        ("A=1 sh go.sh {lr}", "`env`"),
        ("sh go.sh ${lr}", "Write {lr}"),
        ("sh go.sh 'open", "quotation"),
        ("sh go.sh x{args}", "word of its own"),
        ("no-such-program {lr}", "PATH"),
        ("go.sh {lr}", "./go.sh"),
        ("sh og.sh {lr}", "Did you mean 'go.sh'?"),
        ("{line: 'sh go.sh {lr}', regex: 'a('}", "not a regular expression"),
        ("{line: 'sh go.sh {lr}', regex: 'a'}", "group"),
        ("{line: 'sh go.sh {lr}', cwd: nowhere}", "not a folder"),
        ("{line: 'sh go.sh {lr}', regexp: 'a'}", "Did you mean 'regex'?"),
    ],
)
def test_a_bad_command_is_refused_before_any_trial(command, words):
    write("go.sh", "echo loss=1")
    (line,) = mistakes(f"config: {{lr: 1}}\ncommand: {command}", "--resume")
    assert line.startswith("e.yaml:2: ") and words in line


def test_a_parameter_that_is_not_passed_is_pointed_out():
    with pytest.warns(UserWarning, match="not given depth"):
        run("echo loss={lr}", {"lr": tune.uniform(0, 1), "depth": tune.randint(1, 4)})


def test_the_script_is_found_from_the_trials_folder():
    write("go.sh", "touch here; echo loss=1")
    (trial,) = run("sh go.sh", chdir_to_trial_dir=True).trials
    assert Path(trial.path, "here").exists()


def test_asha_tunes_a_plain_shell_script():
    shutil.copytree(ROOT / "examples", "my examples")
    flags = ["--set", "num_samples=10", "--set", "max_concurrent_trials=1"]
    (planned,) = cli_json("run", "my examples/shell_script.yaml", "--dry-run", *flags)
    cli("run", "my examples/shell_script.yaml", *flags)
    trials = cli_json("status", "shell_script")["trials"]
    assert [trial["config"] for trial in trials] == planned["configs"]
    assert {trial["stop_reason"] for trial in trials} == {"scheduler", "max_t"}
    best = cli_json("best", "shell_script")
    assert best["metrics"]["loss"] < 1e-3
    assert Path(best["checkpoint"], "state").read_text().split()[0] == "27"


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_shell_script_resumes_from_its_checkpoint(number, code, wait_for):
    write("count.sh", COUNT)
    write("count.yaml", "command: sh count.sh 1\nmetric: score\nmode: max\nstop: {score: 6}\nloggers: [json]")
    write("hold", "")
    with running("run", "count.yaml") as driver:
        wait_for(lambda: steps("count") == [3] and Path("pid").exists() and Path("pid").read_text())
        driver.send_signal(number)
        assert driver.wait() == code
        assert number == signal.SIGKILL or "--resume" in driver.stderr.read()
    wait_for(lambda: is_gone(int(Path("pid").read_text())))
    stopped = cli_json("status", "count")
    assert stopped["state"] == ("crashed" if number == signal.SIGKILL else "stopped")
    assert stopped["counts"]["RUNNING"] == 0
    process("run", "count.yaml", "--resume")
    assert [row["metrics"]["count"] for row in cli_json("export", "count", "--all")] == [1, 2, 3, 4, 5, 6]
    assert "starting after 3" in cli("logs", "count", "0").stdout


def test_pbt_clones_a_shell_script():
    write("count.sh", COUNT)
    write(
        "count.yaml",
        """
        command: sh count.sh {rate}
        metric: score
        mode: max
        seed: 0
        stop: {training_iteration: 6}
        scheduler:
          type: pbt
          time_attr: training_iteration
          perturbation_interval: 2
          synch: true
          quantile_fraction: 0.5
          hyperparam_mutations: {rate: [1, 50, 100]}
        config: {rate: {grid_search: [1, 100]}}
        """,
    )
    cli("run", "count.yaml")
    rows = cli_json("export", "count", "--all")
    assert len({row["config"]["rate"] for row in rows if row["trial_id"] == "trial_00000"}) > 1
    for row in rows:
        assert row["metrics"]["score"] == row["metrics"]["training_iteration"] * row["config"]["rate"]


def test_a_command_that_saves_nothing_is_told_how_commands_save(capsys):
    write("fit.sh", "for step in 1 2 3 4; do echo loss=$1; done")
    scheduler = {
        "type": "pbt",
        "time_attr": "training_iteration",
        "perturbation_interval": 1,
        "hyperparam_mutations": {"x": [1, 2]},
    }
    run("sh fit.sh {x}", {"x": tune.grid_search([1, 2])}, scheduler=scheduler, checkpoint_freq=1)
    said = capsys.readouterr().err
    assert "wants to pause trials" in said and "$TUNE_RESTORE_DIR" in said
    assert "checkpoint_freq has no effect" in said and said.count("tune_checkpoint=") == 2
    assert "tune.report" not in said and "get_checkpoint" not in said


def test_limits_in_a_list_of_stoppers_are_watched():
    write("fit.sh", "echo loss=1")
    text = (
        "command: sh fit.sh\nexecutor: inline\nstop: [{los: 3}, {type: MaximumIterationStopper, max_iter: 1}]"
    )
    assert "'los', which stop waits for" in cli("run", write("e.yaml", text)).output
