"""Selecting trials, and what the table shows. The report and the dashboard share all of this."""

import random
import re

import numpy as np
import pytest
from findings_helpers import ASHA, noise, run, simulate, three
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import tune
from tune.views.text import told_apart

LONG = "models/a_very_long_name_that_is_the_same_for_forty_characters/"


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Twelve parameters, and more trials than a plot draws lines for."""

    def model(config, step, _):
        return {"loss": config["p0"] + config["p1"] / 2 + 1 / step}

    space = {f"p{number}": tune.uniform(0, 1) for number in range(10)}
    space |= {"lr": tune.loguniform(1e-4, 1), "kind": tune.choice(["a", "b", None])}
    analysis = simulate(tmp_path_factory.mktemp("wide"), model, space, num_samples=400, scheduler=ASHA)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tune.analysis.importance._MOST_CONFIGS", 80)  # The fit only puts the plots in order.
        return analysis, analysis.report()


def count_of(browser):
    browser.settle()
    return int(re.search(r"of (\d+)", browser.texts("#shown")[0] + " of 0")[1])


def brought_out(browser, part):
    """The numbers of the trials that the panel's first plot has in colour, once it is on the screen."""
    browser.box(f"[data-part={part}] figure")
    browser.run("return new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    browser.settle()
    data = browser.run(f"return document.querySelector('[data-part={part}] figure').data")
    return {number for trace in data for number in trace.get("customdata", ())}


def lines_of(browser):
    return set(
        browser.run("return [...document.querySelectorAll('[data-line]')].map((e) => +e.dataset.line)")
    )


def ranges_of(browser):
    return browser.run("return JSON.parse(new URLSearchParams(location.hash.slice(1)).get('ranges'))")


def grip(key):
    return f"#parallel [data-key='{key}'] .grip"


def test_ranges_on_several_axes_combine_and_every_panel_follows(browser, show, wide):
    analysis, page = wide
    show(page)
    assert browser.texts("#parallel .title title") == [*analysis.trials[0].config, "steps", "loss"]
    browser.drag(grip("axis/lr"), (0.5, 0.2), (0.5, 0.5))
    browser.settle()
    browser.drag(grip("axis/kind"), (0.5, 0.05), (0.5, 0.3))
    browser.settle()
    ranges = ranges_of(browser)
    low, high = ranges["axis/lr"]["low"], ranges["axis/lr"]["high"]
    assert 1e-3 < low < 1e-2 < 0.1 < high < 0.5 and ranges["axis/kind"] == {"values": ["None"]}
    wanted = {t.number for t in analysis.trials if low <= t.config["lr"] <= high and t.config["kind"] is None}
    assert 20 < len(wanted) == count_of(browser) and lines_of(browser) == wanted
    for part in ("best0", "curves0", "effects0", "workers"):
        assert brought_out(browser, part) == wanted, part

    browser.visit(browser.run("return location.href"))  # The address holds it all.
    assert count_of(browser) == len(wanted) and len(browser.texts("#parallel .range")) == 2
    browser.point(grip("axis/lr"), (0.5, 0.5), presses=True)  # A click lifts a range.
    assert count_of(browser) == sum(trial.config["kind"] is None for trial in analysis.trials)
    browser.press("Escape")
    assert count_of(browser) == 400 and browser.run("return location.hash") == ""


def test_a_box_or_a_click_in_a_plot_selects_and_so_does_a_tick(browser, show, wide):
    analysis, page = wide
    show(page)
    brought_out(browser, "effects0")
    assert browser.texts("[data-part=effects0] .xtitle")[0] == "p0"
    browser.drag("[data-part=effects0] .nsewdrag", (0.01, 0.01), (0.27, 0.99))
    browser.sees("#selection", "chosen")
    browser.settle()
    chosen = lines_of(browser)
    assert len(chosen) == count_of(browser) and chosen == brought_out(browser, "curves0")
    assert {t.number for t in analysis.trials if t.config["p0"] < 0.24} <= chosen
    assert all(analysis.trials[number].config["p0"] < 0.26 for number in chosen)

    browser.click("#trials tbody tr:nth-child(4) input")
    ticked = int(browser.texts("#trials [data-open]")[3][-5:])
    browser.sees("#trials tbody tr:nth-child(4)[data-ticked]")
    assert brought_out(browser, "curves0") == lines_of(browser) == {ticked} and count_of(browser) == len(
        chosen
    )

    browser.click("#clear")
    brought_out(browser, "best0")
    browser.point("[data-part=best0] .trace:nth-last-child(2) .point", (0.5, 0.5), presses=True)
    browser.sees("#selection .one")
    (name,) = browser.texts("#trials [data-open]")
    assert browser.texts("#selection dt") == [*analysis.trials[0].config] and name in browser.texts(".one")[0]


def test_the_filter_takes_words_and_tests(browser, show, wide):
    analysis, page = wide
    show(page)
    for text, test in {
        "p0<0.3 lr >= 1e-2": lambda trial: trial.config["p0"] < 0.3 and trial.config["lr"] >= 0.01,
        "kind=none status!=stopped": lambda trial: trial.config["kind"] is None and trial.is_trained_in_full,
        '"trial_0001" steps=1': lambda trial: trial.number // 10 == 1 and trial.progress.iteration == 1,
        "p0<": lambda trial: True,
        "p00<1": lambda trial: False,
    }.items():
        browser.fill("#filter", text)
        assert count_of(browser) == sum(map(test, analysis.trials)), text
    assert "No column is called p00" in browser.texts("#filter-note")[0]


def test_the_table_neither_misleads_nor_drops_a_value(browser, show, tmp_path):
    def train(config):
        if config["x"] > 2:
            raise ValueError(f"cause of {config['x']}")
        return {"loss": config["x"], "lr": 0.5, "size": 123456789.0, **{f"m{n}": n for n in range(11)}}

    space = {"x": tune.grid_search(range(20)), "lr": tune.choice([None])}
    space["model"] = tune.sample_from(lambda config: LONG + "ab"[config["x"] % 2])
    show(run(tmp_path, train, space, raise_on_failed_trial=False).report())
    best = dict(
        zip(browser.texts("#trials thead th"), browser.texts("#trials tbody tr:first-child > *"), strict=True)
    )
    assert best["trial"] == "trial_00000★" and best["size"] == "123456789" and best["m10"] == "10"
    assert (best["config/lr"], best["metrics/lr"], best["model"]) == ("None", "0.5", f"{LONG}a")
    assert len(set(browser.texts("[data-key='axis/model'] > text:not(.title)"))) == 2
    browser.fill("#filter", "characters/b")
    assert count_of(browser) == 10

    browser.click("[data-part=failures] summary")
    browser.click("[data-part=failures] [data-select]")
    assert count_of(browser) == 17
    browser.fill("#filter", '"cause of 19"')
    assert count_of(browser) == 1 and browser.texts("#trials .why") == ["ValueError: cause of 19"]


@given(st.lists(st.text("ab", max_size=60).map(lambda text: "x" * 30 + text), unique=True, max_size=2))
def test_two_labels_that_differ_still_do_when_they_are_cut(labels):
    cut = told_apart(labels, 24)
    assert len(set(cut)) == len(labels) and all(len(each) <= 27 for each in cut)


def test_a_parameter_in_a_list_and_trials_beside_an_axis_can_be_selected(browser, show, tmp_path):
    space = {"layers": [tune.grid_search([1, 2, 3]), 8]}
    analysis = run(tmp_path, lambda config: {"loss": float("nan") if config["layers"][0] == 2 else 1}, space)
    show(analysis.report())
    browser.fill("#filter", "layers/0>1")
    assert count_of(browser) == 2
    browser.drag(grip("score/0"), (0.5, 0.9), (0.5, 0.99))
    assert count_of(browser) == 1 and lines_of(browser) == {1}


def test_a_constraint_is_named_and_those_that_break_it_are_marked(browser, show, tmp_path):
    analysis = run(tmp_path, lambda c: {"loss": -c["x"], "size": c["x"]}, three(), constraints=["size <= 2"])
    show(analysis.report())
    assert browser.texts(".answer h2") == ["trial_00001 is the best trial within size <= 2"]
    assert browser.texts("#trials tbody td:nth-child(2)") == ["done", "done", "done, breaks size <= 2"]


def test_a_front_of_means_lists_all_its_configs_with_one_labelled_score(browser, show, tmp_path):
    analysis = run(
        tmp_path,
        lambda config: {"loss": config["x"] + 0.1 * noise(config["x"]), "size": -config["x"]},
        {"x": tune.grid_search(range(33))},
        metric=["loss", "size"],
        mode=["min", "min"],
        seeds_per_config=2,
    )
    show(analysis.report())
    assert browser.texts(".front th") == ["trial", "mean loss", "mean size", "x"]
    assert browser.texts(".front td:last-child") == [str(x) for x in range(33)]
    mean = sum(trial.last_result["loss"] for trial in analysis.trials if trial.config["x"] == 16) / 2
    browser.point(".answer .trace:last-child .point:nth-child(17)", (0.5, 0.5), presses=True)
    browser.sees("#selection dd", "16")
    for shown in (
        browser.texts(".one p")[0].partition("loss: ")[2],
        browser.texts(".front td:nth-child(2)")[16],
    ):
        assert float(shown.split()[0]) == pytest.approx(mean, rel=1e-4)
    assert "mean of 2 seeds" in browser.texts(".one p")[0]


def test_many_short_trials_fill_the_workers_plot_as_its_caption_says(browser, show, tmp_path):
    generator = random.Random(0)
    trainable = tune.testing.SimulatedTrainable(lambda *_: {"loss": generator.random(), "done": True})
    executor = tune.testing.SimulatedExecutor(cpus=2)
    show(run(tmp_path, trainable, {}, num_samples=3000, executor=executor).report())
    busy = int(re.search(r"busy (\d+)%", browser.texts("[data-part=workers] .caption")[0])[1])
    brought_out(browser, "workers")
    box = browser.box("[data-part=workers] .nsewdrag")
    browser.screenshot(tmp_path / "shot.png")
    red = np.asarray(Image.open(tmp_path / "shot.png"))[:, :, 0] / 255
    lane = red[int(box["y"] + box["height"] * 0.27), int(box["left"]) + 2 : int(box["right"]) - 2]
    assert 100 * (1 - lane.mean()) / (1 - 0x2F / 255) == pytest.approx(busy, abs=5) and lane.max() < 0.6
