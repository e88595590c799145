import inspect
import re
from pathlib import Path

from tune import search
from tune.search._registry import SEARCHERS

PAGE = (Path(__file__).parents[2] / "docs" / "searchers.md").read_text()


def test_the_code_on_the_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "page"}
    for block in re.findall(r"```python\n(.*?)```", PAGE, flags=re.DOTALL):
        exec(block, names)
    assert names["analysis"].best_config["depth"] == 3
    assert names["warmed"].trials[0].config == names["analysis"].best_config
    assert names["climbed"].best_result["loss"] < 1e-3


def test_the_page_has_every_name_and_argument():
    classes = [getattr(search, place.partition(":")[2]) for place in SEARCHERS.values()]
    arguments = [
        name for kind in [*classes, search.ConcurrencyLimiter] for name in inspect.signature(kind).parameters
    ]
    assert not [word for word in [*SEARCHERS, *arguments] if not re.search(rf"`[^`\n]*\b{word}\b", PAGE)]
