"""What the server sends a dashboard, without a browser."""

import json
import random
import re
import urllib.request
from html.parser import HTMLParser

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tune
from tune.analysis.report import composing, parameters
from tune.core.commands import Add, Enqueue, Row
from tune.core.ranking import Objective
from tune.dashboard.forms import enqueue
from tune.server.feeds import ExperimentFeed
from tune.server.readings import Reading
from tune.storage.folder import ExperimentFolder
from tune.testing import SimulatedExecutor, SimulatedTrainable

SPACE = {f"p{number}": tune.uniform(0, 1) for number in range(10)}


class Watcher:
    """Keeps what a page would."""

    def __init__(self, path, since="0", judged_by=None):
        self.reading = Reading(ExperimentFolder(str(path)), judged_by)
        self.feed = ExperimentFeed(since, may_act=True)
        self.rows, self.parts, self.order = {}, {}, []

    def catch_up(self):
        """Gives each update's size in bytes."""
        sizes = []
        while not sizes or self.feed.is_behind:
            self.reading.refresh()
            if self.reading.view.state.run is None:
                break
            self.reading.page._rests_until = 0
            sizes.append(len(sent := msgspec.json.encode(self.feed.update(self.reading))))
            update = json.loads(sent)
            self.rows = {} if update.get("reset") else self.rows
            self.rows |= {row["n"]: row for row in update.get("rows", ())}
            self.parts |= update.get("parts", {})
            self.order = update.get("order", self.order)
        return sizes

    @property
    def shown(self):
        return self.rows, {name: self.parts[name] for name in self.order}


def simulated(folder, **options):
    def model(config, step, previous):
        if config["x"] > 0.9 and step == 2:
            raise ValueError(config["x"])
        noise = random.Random(repr((config, step, tune.get_context().seed))).gauss(0, 0.05)
        return {"loss": config["x"] + 1 / step + noise, "size": -config["x"], "done": step >= 4}

    how = {"executor": SimulatedExecutor(cpus=3), "verbose": 0, "loggers": [], "raise_on_failed_trial": False}
    search = {
        "config": {"x": tune.uniform(0, 1)},
        "metric": "loss",
        "mode": "min",
        "num_samples": 4,
        "seed": 3,
    }
    return tune.run(SimulatedTrainable(model), name="whole", storage_path=folder, **how, **search | options)


PBT = {"type": "pbt", "time_attr": "training_iteration", "perturbation_interval": 1}
KINDS = [
    {"scheduler": {"type": "asha", "max_t": 4}, "confirm": {"repeats": 2}, "baseline": {"x": 0.95}},
    {
        "metric": ["loss", "size"],
        "mode": ["min", "min"],
        "seeds_per_config": 2,
        "constraints": ["size <= -0.2"],
    },
    {"scheduler": PBT | {"hyperparam_mutations": {"x": tune.uniform(0, 0.8)}}},
]


@pytest.fixture(scope="module", params=KINDS, ids=["confirmed", "front", "population"])
def journal(request, tmp_path_factory):
    path = simulated(tmp_path_factory.mktemp("feed"), **request.param).experiment_path
    with open(f"{path}/journal.jsonl", "rb") as file:
        return file.readlines()


@settings(max_examples=8)
@given(data=st.data(), judged_by=st.sampled_from([None, Objective("size", "max")]))
def test_a_page_that_follows_ends_as_one_that_is_opened_last(journal, tmp_path_factory, data, judged_by):
    folder = tmp_path_factory.mktemp("growing")
    cuts = sorted(data.draw(st.sets(st.integers(1, len(journal) - 1), max_size=6)))
    watcher = Watcher(folder, judged_by=judged_by)
    for start, end in zip([0, *cuts], [*cuts, len(journal)], strict=True):
        with (folder / "journal.jsonl").open("ab") as file:
            file.writelines(journal[start:end])
        if start and data.draw(st.booleans()):  # The server restarts.
            watcher.reading = Reading(watcher.reading.folder, judged_by)
            watcher.feed = ExperimentFeed(watcher.feed.since, may_act=True)
        watcher.catch_up()
    late = Watcher(folder, judged_by=judged_by)
    late.catch_up()
    assert watcher.shown == late.shown


def test_a_page_can_be_opened_before_the_first_trial(journal, tmp_path):
    (tmp_path / "journal.jsonl").write_bytes(b"".join(journal[:2]))
    watcher = Watcher(tmp_path)
    watcher.catch_up()
    assert not watcher.rows and "controls" in watcher.order


def test_every_trial_has_a_place_on_every_axis(tmp_path):
    space = {
        "x": tune.uniform(0, 1),
        "layers": [tune.randint(1, 9), {"width": tune.choice([4, 8])}],
        "betas": (tune.uniform(0.8, 0.9), 0.999),
        "large": tune.randint(0, 2**63),
    }
    analysis = simulated(tmp_path, config=space)
    watcher = Watcher(analysis.experiment_path)
    watcher.catch_up()
    scales = watcher.parts["parallel"]["data"]["scales"]
    assert all(type(value) in (int, float) for scale in scales for value, _ in scale["knots"])
    for trial in analysis.trials:
        (first, second), betas = trial.config["layers"], trial.config["betas"]
        wanted = {"layers/0": first, "layers/1/width": second["width"], "betas/0": betas[0]}
        wanted["large"] = trial.config["large"]
        assert watcher.rows[trial.number]["axes"] == pytest.approx(wanted)
    assert {f"axis/{name}" for name in wanted} < {scale["key"] for scale in scales}


@pytest.mark.parametrize("scores", [(0, 5e-324), (5e-324, 1e-310), (-5e-324, 0), (-1, 0), (-1e308, 1e308)])
def test_scores_at_the_ends_of_the_floats_are_drawn(tmp_path, scores):
    experiment = tune.open_experiment(tmp_path / "ends", config=SPACE, metric="loss", mode="min")
    for score in scores:
        experiment.tell(experiment.ask(), {"loss": score})
    watcher = Watcher(tmp_path / "ends")
    watcher.catch_up()
    assert "scales" in watcher.parts["parallel"]["data"]


def test_added_trials_are_drawn_in_their_order_and_an_idle_experiment_has_no_news(tmp_path):
    experiment = tune.open_experiment(tmp_path / "added", config=SPACE, metric="loss", mode="min")
    experiment._link.send(Add([Row(dict.fromkeys(SPACE, 0.5), [{"loss": loss}]) for loss in (2, 3, 1)]))
    watcher = Watcher(tmp_path / "added")
    watcher.catch_up()
    (figure,) = watcher.parts["best0"]["data"]["figures"]
    assert figure["marks"]["x"] == "n" and figure["data"][0]["x"] == [0, 2, None]
    assert watcher.catch_up() == [len('{"total":3}')]


@pytest.mark.parametrize(
    ("module", "function", "part"),
    [(parameters, "parallel_panel", "parallel"), (composing, "importance_of", "analysis")],
)
def test_a_fault_in_one_panel_leaves_the_others(tmp_path, monkeypatch, module, function, part):
    watcher = Watcher(simulated(tmp_path).experiment_path)
    monkeypatch.setattr(module, function, lambda *_: 1 / 0)
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError"):
        watcher.catch_up()
    assert "ZeroDivisionError" in watcher.parts[part]["html"]
    assert len(watcher.rows) == 4 and {"controls", "answer", "trials", part} <= set(watcher.order)


def test_a_form_leaves_nothing_to_chance_that_the_person_has_given(tmp_path):
    space = {"x": tune.uniform(0, 1), "kind": tune.choice([{"a": tune.uniform(0, 1)}, {"b": 2}])}
    analysis = simulated(tmp_path, config=space, baseline={"x": -3, "kind": {"b": 2}})
    watcher = Watcher(analysis.experiment_path)
    watcher.catch_up()
    state = watcher.reading.view.state
    fields = {field.label: field.attributes for field in enqueue(state, state.trials[0]).fields}
    assert fields["x"]["value"] == -3  # It lies outside its range.
    assert fields["kind/a"]["required"] and not fields["x"]["required"]  # Nothing else names its option.


def test_a_form_tells_apart_options_that_are_one_number_to_a_script(tmp_path):
    options = [1, 1.0, True, "1", "1.0", 1e20, {"a": 2}, {"a": 2.0}]
    experiment = tune.open_experiment(
        tmp_path / "a", config={"x": tune.choice(options)}, metric="y", mode="min"
    )
    field = enqueue(experiment.analysis().view.state).fields[0]
    for _, values in field.options:
        as_a_script_reads = json.loads(values, parse_float=lambda text: int(float(text)))
        assert experiment._link.send(Enqueue(as_a_script_reads)).status == "done"
    assert repr([trial.config["x"] for trial in experiment.analysis().trials]) == repr(options)


def test_the_first_view_and_an_update_do_not_grow_with_the_experiment(tmp_path, monkeypatch):
    monkeypatch.setattr("tune.analysis.importance._MOST_CONFIGS", 50)  # Its fit is slow, and adds no bytes.
    generator = random.Random(0)

    def add(experiment, count, lead=0):
        configs = [{name: generator.random() for name in SPACE} for _ in range(count)]
        rows = [
            Row(each, [{"loss": each["p0"] + 1 / step - lead} for step in range(1, 11)]) for each in configs
        ]
        experiment._link.send(Add(rows))

    experiment = tune.open_experiment(tmp_path / "large", config=SPACE, metric="loss", mode="min", loggers=[])
    add(experiment, 3000)
    watcher = Watcher(tmp_path / "large")
    first, *others = watcher.catch_up()
    assert first < 500_000 < sum(others) and len(watcher.rows) == 3000

    add(experiment, 1, lead=-1)
    assert sum(watcher.catch_up()) < 3000 and len(watcher.rows) == 3001
    add(experiment, 1, lead=2)
    assert sum(watcher.catch_up()) < 30_000 and "trial_03001 leads" in watcher.parts["answer"]["html"]
    experiment.tell(experiment.ask(), error="It boiled over.")
    assert sum(watcher.catch_up()) < 30_000 and "boiled over" in watcher.parts["failures"]["html"]

    studied = watcher.reading.page.composer.studied
    add(experiment, 100)
    watcher.catch_up()
    assert watcher.reading.page.composer.studied == studied + 1

    experiment._link.send(Add([Row(dict.fromkeys(SPACE, 0.5), [], error="Again.")] * 1000))
    watcher.catch_up()
    experiment.tell(experiment.ask(), error="Again.")
    assert sum(watcher.catch_up()) < 3000


def test_the_pages_files_need_no_token_and_have_a_strict_policy(server):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(server.url) as reply:
        policy, page = reply.headers["Content-Security-Policy"], reply.read().decode()
        assert reply.headers.get_all("Cache-Control") == ["no-store"]
    assert "default-src 'none'" in policy and "script-src 'self';" in policy and "unsafe" not in policy
    paths = set(re.findall(r'(?:href|src)="([^#"]+)"', page))
    assert len(paths) > 20 and all(server.request("GET", path, token=None)[0] == 200 for path in paths)
    assert server.request("GET", min(paths).rpartition("/")[0] + "/../../api", token=None)[0] == 401


def test_a_trials_panels_have_users_text_as_text(server):
    trap = "\"'><x-trap a=b>"
    experiment = server.open(
        config={trap: tune.choice([trap, {trap: tune.uniform(0, 1)}])}, metric=trap, mode="min"
    )
    told, failed, _ = (experiment.ask(holder=trap) for _ in range(3))
    experiment.report(told, {trap: 2})
    experiment.tell(told, {trap: 1, "note": trap})
    experiment.tell(failed, error=trap)
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    for number in range(3):
        for part in server.request("GET", f"{experiment.name}/trials/{number}/view")[1]["parts"].values():
            parser.feed(part["html"])
    assert {"form", "select", "pre"} <= set(tags) and not {"x-trap", "a", "style"} & set(tags)
