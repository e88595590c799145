import json
import math
import os
import re
import sys

import jinja2
import pytest
from click.testing import CliRunner
from findings_helpers import ASHA, lucky_second, noise, run, simulate, three

import tune
from tune.analysis.report import page as report_page
from tune.analysis.report import panels
from tune.cli import findings
from tune.cli.main import commands
from tune.web.rendering import render

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

TRAP = "</script><b>x</b>&lt;"
"""Short enough for no label to be cut."""
IMAGE = "<img src=x onerror=alert(1)>"


def page_of(analysis):
    """Without the plotting library."""
    with open(analysis.report(), encoding="utf-8") as file:
        return file.read().partition("<script>")[0]


def data_in(page):
    return json.loads(re.search('id="report-data">(.*?)</script>', page, re.DOTALL)[1])


def titles(page):
    return re.findall("<h2>(.*?)</h2>", page)


def traces(page, name):
    figures = [figure for part in data_in(page)["data"].values() for figure in part["figures"]]
    return [trace for figure in figures for trace in figure["data"] if trace.get("name") == name]


def drawn(browser, part, name):
    """The traces of that name, as the page has made them from its rows."""
    data = browser.run(f"return document.querySelector('[data-part={part}] figure').data")
    return [trace for trace in data if trace.get("name") == name]


def test_the_whole_page_draws_offline_and_keeps_users_text_as_text(browser, tmp_path):
    def train(config):
        if config["rate"] > 0.85:
            raise ValueError(IMAGE + TRAP)
        for step in range(1, 10):
            tune.report({TRAP: config["rate"] + (config["<i>k</i>"] == TRAP) + 0.01 * noise() + 1 / step})

    analysis = run(
        tmp_path,
        train,
        {"rate": tune.uniform(0, 1), "<i>k</i>": tune.choice([TRAP, "%{x}$a$"])},
        metric=TRAP,
        name=IMAGE,
        num_samples=30,
        scheduler=ASHA,
        confirm=True,
        raise_on_failed_trial=False,
        trial_name_creator=lambda trial: f"<a href='x'>{trial.number}</a>",
    )
    browser.resize(1360, 3600)
    browser.open(analysis.report())
    assert browser.texts("h2")[1:] == [
        f"Best {TRAP} over time",
        "Learning curves",
        "What mattered",
        "Parallel coordinates",
        "Trials",
        "Failures",
        "Each parameter's effect",
        "Workers",
        "Set-up",
    ]
    assert analysis.best_trial.name in browser.texts("h2")[0]
    has_points = "return [...document.querySelectorAll('figure')].map((p) => !!p.querySelector('.point'))"
    assert browser.run(has_points) == [True] * 7
    assert browser.texts("h1") == [IMAGE] and browser.texts("summary code") == [f"ValueError: {IMAGE}{TRAP}"]
    assert {TRAP, "%{x}$a$", "<i>k</i>", analysis.best_trial.name} <= set(browser.texts("svg text"))
    browser.run("Plotly.Fx.hover(document.querySelectorAll('figure')[1], [{curveNumber: 1, pointNumber: 0}])")
    assert re.match(rf"<a href='x'>\d+</a>{re.escape(TRAP)}: ", browser.texts(".hovertext")[0])
    assert not browser.texts("main img, main figure a[*|href]")
    assert browser.run("return performance.getEntriesByType('resource').length") == 0

    def column(number):
        browser.settle()
        return browser.texts(f"#trials tbody tr > :nth-child({number})")

    assert column(1)[0] == f"{analysis.best_trial.name}★" and browser.texts("#shown") == ["1 to 15 of 45"]
    rates = sorted(trial.config["rate"] for trial in analysis.trials)
    for expected in (rates, rates[::-1]):
        browser.click("[data-sort='config/rate']")
        assert list(map(float, column(5))) == pytest.approx(expected[:15], rel=1e-3)
    browser.click("#next")
    assert browser.texts("#shown") == ["16 to 30 of 45"]
    browser.fill("#filter", "failed")
    assert column(2) == ["failed"] * sum(trial.status == "ERROR" for trial in analysis.trials)
    assert browser.complaints() == []


def population(tmp_path):
    def model(config, step, previous):
        return {"loss": previous.get("loss", 1) * (0.5 + abs(config["rate"] - step % 10 / 30))}

    space = {"rate": tune.uniform(0.01, 0.3)}
    scheduler = {
        "type": "pbt",
        "time_attr": "training_iteration",
        "perturbation_interval": 2,
        "hyperparam_mutations": space,
    }
    return simulate(
        tmp_path, model, space, num_samples=4, scheduler=scheduler, stop={"training_iteration": 40}
    )


def two_objectives(tmp_path):
    goal = {"metric": ["loss", "size"], "mode": ["min", "max"], "constraints": ["size <= 2"]}
    return run(tmp_path, lambda config: {"loss": config["x"], "size": config["x"]}, three(), **goal)


@pytest.mark.parametrize(
    ("make", "title"), [(population, "Family tree"), (two_objectives, "The Pareto front has 2 trials")]
)
def test_other_kinds_of_experiment_draw(browser, show, tmp_path, make, title):
    show(make(tmp_path).report())
    browser.run("dispatchEvent(new Event('beforeprint'))")
    assert len(browser.texts("figure .plot-container")) == len(browser.texts("figure")) > 3
    assert title in browser.texts("h2") and browser.complaints() == []


def test_the_family_tree_follows_the_winners_schedule(tmp_path):
    analysis = population(tmp_path)
    (ancestors,), schedule = traces(page_of(analysis), "the winner's ancestors"), analysis.pbt_schedule()
    lanes = [int(donor[-5:]) for donor in schedule["donor"][1:]]
    assert len(lanes) > 1 and ancestors["y"][-2::-2] == [*lanes, analysis.best_trial.number]
    assert ancestors["x"][-2::-2] == [step + 1 for step in schedule["step"]]


def test_the_front_is_drawn_apart_from_what_breaks_a_constraint(browser, show, tmp_path):
    show(two_objectives(tmp_path).report())
    assert drawn(browser, "answer", "Pareto front")[0]["x"] == [1, 2]
    assert drawn(browser, "answer", "breaks a constraint")[0]["x"] == [3]


def test_curves_end_where_trials_were_stopped_and_skip_superseded_steps(browser, show, tmp_path):
    def train(config):
        for step in range(1, 10):
            is_first_try = step == 3 and not (tmp_path / "failed").exists()
            tune.report(loss=config["x"] + 1 / step)
            if is_first_try:
                (tmp_path / "failed").touch()
                raise OSError

    analysis = run(tmp_path, train, three(), scheduler=ASHA, max_failures=1)
    show(analysis.report())
    assert drawn(browser, "curves0", "trial_00000")[0]["x"] == [*range(1, 10), None]
    _, crosses = drawn(browser, "curves0", "stopped early")
    assert crosses["marker"]["symbol"] == "x"
    assert crosses["x"] == [trial.last_result["training_iteration"] for trial in analysis.trials[1:]]


def test_a_running_experiment_is_reported_as_it_stood_when_opened(tmp_path):
    opened, pages = [], []

    def train(config):
        opened.append(tune.ExperimentAnalysis(tmp_path / "study"))
        pages.append(page_of(opened[-1]))
        return -config["x"]

    run(tmp_path, train, three())
    assert [titles(page)[0] for page in pages] == [
        "No best trial yet",
        "trial_00000 leads so far",
        "trial_00001 leads so far",
    ]
    assert ">running</span>" in pages[1] and "Too few trials" in pages[1]
    assert "trial_00002" not in page_of(opened[1])


@pytest.mark.parametrize(
    ("train", "options"),
    [
        (lambda config: {"other": 1}, {"metric": None, "mode": None}),
        (lambda config: math.nan, {}),
        (lambda config: [0, math.inf, -math.inf, 1e308][config["x"]], {}),
        (lambda config: 10 ** (100 * config["x"]), {}),
        (lambda config: 10 ** (200 * config["x"]), {}),
        (lambda config: True, {"confirm": True}),
        (lambda config: {"loss": 1, "training_iteration": "first", "odd\udcff": [b"\0"]}, {}),
        (lambda config: 1 / 0, {"raise_on_failed_trial": False}),
        (
            lambda config: 1 / 0,
            {"raise_on_failed_trial": False, "metric": ["a", "b"], "mode": ["min", "min"]},
        ),
    ],
)
def test_odd_experiments_get_a_report_and_a_notebook_table(browser, show, tmp_path, train, options):
    analysis = run(tmp_path, train, three(), num_samples=2, **options)
    assert len(data_in(page_of(analysis))["rows"]) == len(analysis.trials)
    assert analysis._repr_html_().count("<tr>") == 6
    show(analysis.report())
    assert len(browser.texts("#trials tbody tr")) == min(len(analysis.trials), 15)


def test_failures_are_grouped_with_what_they_share(tmp_path):
    def train(config):
        if config["x"] == 3:
            raise MemoryError(f"tried to allocate {config['y']} GB")
        return 1 / (config["y"] > 0)

    space = {"x": tune.grid_search([1, 2, 3]), "y": tune.grid_search(range(6))}
    page = page_of(run(tmp_path, train, space, raise_on_failed_trial=False))
    assert re.findall(r"<b>(\d+) trials</b><code>(\w+).*?<i>(.*?)</i>", page) == [
        ("6", "MemoryError", "all with x=3"),
        ("2", "ZeroDivisionError", ""),
    ]


def test_ten_thousand_trials_stay_under_15_mb(tmp_path, monkeypatch):
    monkeypatch.setattr("tune.analysis.importance._MOST_CONFIGS", 50)  # Its fit is slow, and adds no bytes.

    def model(config, step, previous):
        return {
            "loss": config["p0"] + 1 / step,
            **{f"m{number}": config["p1"] / (number + 1) for number in range(4)},
        }

    space = {f"p{number}": tune.uniform(0, 1) for number in range(8)}
    analysis = simulate(tmp_path, model, space, num_samples=10_000, scheduler=ASHA)
    assert len(data_in(page_of(analysis))["rows"]) == 10_000
    assert os.path.getsize(tmp_path / "study" / "report.html") < 15e6


def test_a_table_that_would_not_fit_keeps_its_best_rows(browser, show, tmp_path, monkeypatch):
    analysis = simulate(tmp_path, lambda config, *_: {"loss": -config["x"], "done": True}, three())
    whole = page_of(analysis)
    monkeypatch.setattr(report_page, "_room", lambda *_: len(json.dumps(data_in(whole)["rows"][:2])))
    show(analysis.report())
    assert browser.texts("#trials [data-open]") == ["trial_00002", "trial_00001"]
    assert browser.texts("#shown") == ["1 to 2 of 2. This page holds 2 of the 3 trials."]


TEXT = TRAP + "\x1b\udcff{{ 7 * 7 }}"


@pytest.mark.parametrize(
    "panel",
    [
        panels.Panel(TEXT, TEXT, cautions=[TEXT]),
        panels.HeaderPanel(TEXT, TEXT, state="open", fates=[("full", TEXT)]),
        panels.NoticesPanel(TEXT, notices=[(0, TEXT)]),
        panels.WinnerPanel("", "", config=panels.ShownConfig(0, TEXT, [(TEXT, TEXT)], 3)),
        panels.FrontPanel("", "", titles=[TEXT], rows={0: [TEXT, TEXT]}),
        panels.FailuresPanel("", "", causes=[panels.Cause([1, 2], *[TEXT] * 5)]),
        panels.SettingsPanel("", "", groups={TEXT: [(TEXT, TEXT)]}),
    ],
    ids=lambda panel: type(panel).__name__,
)
def test_a_panel_renders_by_itself_and_escapes_all_that_it_is_given(panel):
    html = render(panel.template, panel=panel)
    escaped = "&lt;/script&gt;&lt;b&gt;x&lt;/b&gt;&amp;lt;\\x1b\\udcff{{ 7 * 7 }}"
    assert html.count(escaped) == repr(panel).count(repr(TEXT))


def test_what_stands_between_backticks_is_shown_as_code_and_stays_escaped():
    html = panels.Panel("title", "Run `tune <b>` or `not").part.html
    assert "Run <code>tune &lt;b&gt;</code> or `not" in html


def test_a_template_that_lacks_a_value_fails():
    with pytest.raises(jinja2.UndefinedError, match="tally"):
        render("notebook.html", name="study")


def test_the_command_writes_where_it_is_told_and_never_unpickles(tmp_path, monkeypatch):
    path = run(tmp_path, lucky_second, {**three(), "f": tune.choice([math.sin, math.cos])}).experiment_path
    for name in ("pickle.load", "pickle.loads"):
        monkeypatch.setattr(name, None)
    assert CliRunner().invoke(findings.report, [path]).output == f"{path}/report.html\n"
    target = tmp_path / "new" / "mine.html"
    printed = CliRunner().invoke(findings.report, [path, "-o", str(target), "--json"]).output
    assert json.loads(printed) == {"path": str(target), "bytes": target.stat().st_size}


@pytest.mark.parametrize("options", [{"metric": None, "mode": None}, {"confirm": True}])
def test_a_report_can_go_by_another_metric(tmp_path, options):
    path = run(
        tmp_path, lambda config: {"loss": config["x"], "gain": config["x"]}, three(), **options
    ).experiment_path
    CliRunner().invoke(findings.report, [path, "--metric", "gain", "--mode", "max"], catch_exceptions=False)
    page = (tmp_path / "study" / "report.html").read_text()
    assert titles(page)[:2] == ["trial_00002 has the best score", "Best gain over time"]
    assert "<tbody><tr><td>trial_00002" in tune.ExperimentAnalysis(path, "gain", "max")._repr_html_()
    assert "<table>" in tune.ExperimentAnalysis(path, "gain")._repr_html_()


def test_a_misspelt_metric_writes_no_report(tmp_path):
    path = run(tmp_path, lucky_second, three()).experiment_path
    with pytest.raises(tune.ConfigError, match=r"No trial has a number for 'los'\. Did you mean 'loss'"):
        CliRunner().invoke(
            findings.report, [path, "--metric", "los", "--mode", "max"], catch_exceptions=False
        )
    assert not (tmp_path / "study" / "report.html").exists()


def test_what_stands_in_a_reports_way_is_named(tmp_path, monkeypatch):
    analysis = run(tmp_path, lucky_second, three())
    with pytest.raises(tune.ConfigError, match=r"must end in \.html"):
        analysis.report(tmp_path / "study" / "journal.jsonl")
    with pytest.raises(tune.TuneError, match="Cannot write the report"):
        analysis.report(tmp_path / "study" / "journal.jsonl" / "report.html")
    with pytest.raises(tune.ConfigError, match="lower or a higher 'other'"):
        tune.ExperimentAnalysis(analysis.experiment_path, "other").report()
    monkeypatch.setitem(sys.modules, "plotly.offline", None)
    with pytest.raises(tune.TuneError, match="pip install plotly"):
        analysis.report()
    done = CliRunner().invoke(commands, ["report", analysis.experiment_path])
    assert done.exit_code == 1 and "pip install plotly" in done.output


def test_a_notebook_shows_the_verdict_and_the_best_few(tmp_path):
    shown = run(tmp_path, lucky_second, {**three(), IMAGE: tune.choice([TRAP])}, confirm=True)._repr_html_()
    assert "Verdict: trial_00000 wins" in shown and "<tbody><tr><td>trial_00000</td>" in shown
    assert (
        shown.count("<tr>") == 6 and "<img" not in shown and "</script>" not in shown and "&lt;img" in shown
    )
