import re
import shlex
import subprocess
import sys
from pathlib import Path

import options_page
import pytest
from cli_helpers import ROOT, cli, cli_json, dry_run, process, write

from tune.cli.main import commands
from tune.spec.options import STOPPERS


def page(name):
    return (ROOT / "docs" / name).read_text()


def blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.DOTALL | re.MULTILINE)


def test_the_options_page_is_current():
    assert options_page.PAGE.read_text() == options_page.page(), "Run: python tests/cli/options_page.py"


def test_the_yaml_page():
    files, (train, script) = blocks("yaml.md", "yaml"), blocks("yaml.md", "python")
    assert [[each["trials"] for each in dry_run(text)] for text in files] == [[8], [8], [4], [3, 4]]
    write("train.py", train)
    write("bowl.yaml", files[0])
    subprocess.run([sys.executable, write("script.py", script)], check=True, capture_output=True)
    assert {each["name"]: each["counts"]["TERMINATED"] for each in cli_json("ls")} == {
        "bowl": 8,
        "small": 2,
        "one": 1,
    }
    cli("run", write("spaces.yaml", files[1]), "--executor", "inline")
    write("bowl.yaml", files[0].replace("metric", "metrc").replace("1e-3, 0.5", "0.5, 1e-3"))
    assert cli("run", "bowl.yaml", code=2).stderr == blocks("yaml.md", "text")[0]
    assert all(f"`{name}`" in page("yaml.md") for name in STOPPERS)


def test_the_cli_page():
    Path("examples").symlink_to(ROOT / "examples")
    for line in blocks("cli.md", "console")[0].splitlines():
        words = shlex.split(line)[2:]
        assert (process if words[0] == "debug" else cli)(*words).stdout or words[0] == "export"
    assert len(Path("results.csv").read_text().splitlines()) == 5


@pytest.mark.parametrize("name", commands.list_commands(None))
def test_the_cli_page_has_every_flag(name):
    section = re.search(rf"^## tune {name}\b(.*?)(?=^## |\Z)", page("cli.md"), re.DOTALL | re.MULTILINE)[1]
    if name in ("ask", "tell", "import", "enqueue", "pause", "resume", "set", "retry", "release", "stop"):
        section += page("cli.md").split("### Commands that change an experiment")[1].split("\n## ")[0]
    flags = {
        flag
        for each in commands.get_command(None, name).params
        for flag in each.opts
        if flag.startswith("--")
    }
    assert flags <= set(re.findall(r"--[a-z-]+", section))


def test_the_digits_checkpoint_gives_its_score():
    process("run", ROOT / "examples/digits.yaml", "--set=num_samples=2", "--set=max_concurrent_trials=1")
    best = cli_json("best", "digits")
    assert best["metrics"]["accuracy"] >= 0.97
    command = [sys.executable, ROOT / "examples/digits.py", "tune_results/digits"]
    assert f"{best['metrics']['accuracy']:.2%}" in subprocess.check_output(command, text=True)
