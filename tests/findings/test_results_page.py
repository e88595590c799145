import inspect
import json
import re
import shlex
import subprocess
import sys

from findings_helpers import ROOT

import tune

PAGE = (ROOT / "docs" / "results.md").read_text()


def test_the_pages_code_and_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "page"}
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", PAGE, flags=re.DOTALL):
        if language == "python":
            exec(block, names)
        else:
            subprocess.run([sys.executable, "-m", *shlex.split(block)], check=True)
    assert names["shares"].index[-1] == "unused"
    assert all(trial.checkpoint for trial in names["both"].pareto_front)
    confirmed = tune.ExperimentAnalysis("tune_results/study")
    assert list(confirmed.verdict["n"]) == [6, 6, 6]
    assert json.loads((tmp_path / "winner" / "config.json").read_text()) == confirmed.best_config
    assert confirmed.best_trial.trial_id in (tmp_path / "study.html").read_text()


def test_the_page_has_every_public_name():
    public = re.findall(r"def ([a-z]\w+)", inspect.getsource(tune.ExperimentAnalysis))
    assert public and not [name for name in public if f"`{name}" not in PAGE]
