import inspect
import re
from pathlib import Path

from tune import schedulers
from tune.schedulers._registry import SCHEDULERS
from tune.testing import SchedulerContract, SimulatedExecutor

PAGE = (Path(__file__).parents[2] / "docs" / "schedulers.md").read_text()
BLOCKS = re.findall(r"```python\n(.*?)```", PAGE, flags=re.DOTALL)


def test_the_pages_code_runs_and_its_scheduler_keeps_the_contract(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "page"}
    for block in BLOCKS:
        exec(block, names)
    assert {trial.stop_reason for trial in names["analysis"].trials} == {"scheduler", "stop"}
    for test in filter(lambda name: name.startswith("test_"), dir(SchedulerContract)):
        getattr(names["TestPatience"](), test)(tmp_path / test)


def test_the_example_scheduler_is_short():
    (example,) = [block for block in BLOCKS if "(TrialScheduler)" in block]
    assert len(example.splitlines()) < 30


def test_the_page_has_every_name_and_argument():
    classes = [getattr(schedulers, place.partition(":")[2]) for place in SCHEDULERS.values()]
    arguments = [
        name for kind in [*classes, SimulatedExecutor] for name in inspect.signature(kind).parameters
    ]
    assert not [word for word in [*SCHEDULERS, *arguments] if not re.search(rf"`[^`\n]*\b{word}\b", PAGE)]
