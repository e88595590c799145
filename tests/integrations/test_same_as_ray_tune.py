"""One script, run by the installed Ray Tune and by the launcher, must get the same answers."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("questions_for_ray.py")
loopback_environment = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "loopback.py"))[
    "loopback_environment"
]

RAYS_ANSWERS = {
    "two: best_checkpoint": "a2",
    "two: get_last_checkpoint['a', 'loss', 'min']": "a4",
    "two: get_last_checkpoint{'metric': 'val/acc', 'mode': 'max'}": "b4",
    "two: get_best_config['err', None, 'last']": {"name": "a"},
    "two: dataframe['loss', None]": ["a4", "b4"],
    "best kept: result 0.checkpoint": "a4",
    "class: result 1.checkpoint": "starts_badly1",
    "qrandint['0', '3']": ["0", "1", "2"],
    "seeded": ["1", "0"],
    "a trial's['threads']": "3",
    "a trial's['needs']": ["GPU"],
    "ASHA's limit": "100",
    "PB2": "7",
    "setup_mlflow['experiment']": "new",
}
"""A few of them, which show that the script asks what it means to."""


def answers_of(folder, *launcher):
    folder.mkdir()
    command = [sys.executable, *launcher, str(SCRIPT), "answers.json"]
    with loopback_environment() as environment:
        environment |= {"MLFLOW_ALLOW_FILE_STORE": "true", "CUDA_VISIBLE_DEVICES": "0"}
        done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-5000:]
    return json.loads((folder / "answers.json").read_text())


@pytest.mark.timeout(900)
def test_every_call_picks_what_it_picks_in_ray_tune(tmp_path):
    ours = answers_of(tmp_path / "ours", "-m", "tune.compat")
    rays = answers_of(tmp_path / "rays")
    assert {question: rays[question] for question in RAYS_ANSWERS} == RAYS_ANSWERS
    assert ours.keys() == rays.keys()
    # Ray trips over a checkpoint that lacks the metric, where the launcher passes over it.
    trips = {key for key in rays if ": get_best_checkpoint" in key and rays[key] == "raises KeyError"}
    differing = {key: {"Ray": rays[key], "tune": ours[key]} for key in rays if rays[key] != ours[key]}
    assert {key: answers for key, answers in differing.items() if key not in trips} == {}
