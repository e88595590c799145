"""The dashboard in a real browser, with a real server and real runs."""

import signal
from contextlib import contextmanager

import pytest

import tune

TRAP = "<img src=x onerror=alert(1)>&amp;\"'"

RUN = """
import itertools, pathlib, sys, time, tune

def train(config):
    x = config["x"]
    for step in itertools.count(1):
        print(f"step {step} of <b>{x}</b>\\r\\x1b[1mdrawn over {step}\\x1b[0m", flush=True)
        saved = tune.Checkpoint.from_dict({}) if step == 1 else None
        tune.report({"loss": x + 1 / step, "gain": x}, checkpoint=saved)
        if x == 1 and not pathlib.Path(sys.argv[1], "mended").exists():
            raise ValueError("<i>broken</i>")
        if x < 3 and step >= 3:
            return
        time.sleep(0.3)
        while step >= 3 and not pathlib.Path(sys.argv[1], "news").exists():
            time.sleep(0.1)

space = {"x": tune.grid_search(range(6)), "rate": tune.loguniform(1e-4, 1)}
tune.run(
    train, config=space, metric="loss", mode="min", name="live", storage_path=sys.argv[1],
    baseline={"x": 2, "rate": 0.5}, max_concurrent_trials=2, resources_per_trial={"cpu": 0.1},
    raise_on_failed_trial=False,
)
"""


KEEP_TOASTS = """
window.toasts = [];
const keep = (box) => box.id === "toast" && box.checkVisibility() && toasts.push(box.textContent);
document.addEventListener("beforetoggle", ({ target }) => queueMicrotask(() => keep(target)), true);
"""


def visit(browser, server, view="", token=None):
    browser.visit(f"{server.url}/#token={token or server.token}&{view}")
    browser.run(KEEP_TOASTS)


def is_told(browser, text):
    """Waits until a toast has shown it. On a loaded machine, that may have gone before the next look."""
    browser.until("toasts.some((each) => each.includes(arguments[0]))", text)


def act(browser, name, within="main", **values):
    """Presses the button, fills the form by its labels, and sends it."""
    holder = f"{within} [data-action={name}]"
    browser.click(f"{holder} [data-act]")
    fill(browser, holder, **values)
    if browser.texts(f"{holder} form"):
        browser.click(f"{holder} form .primary")


def fill(browser, holder, /, **values):
    for name, value in values.items():
        field = f"{holder} [data-to$='\"{name}\"]']"
        if browser.texts(f"{field} option"):
            browser.click(f"{field} option:nth-child({browser.texts(f'{field} option').index(value) + 1})")
        else:
            browser.fill(field, value)


def named(number):
    return f"#trials [data-open='{number}']"


@pytest.fixture
def live(start_server, start_script):
    """Trials 0 to 2 end, the last of them badly. The others never do, and go on whenever `news` is asked for."""
    server = start_server()
    server.run = start_script(RUN, server.folder)
    return server


@contextmanager
def news(live):
    """Only where a test needs it, since the page redraws its plots for each."""
    (live.folder / "news").touch()
    yield
    (live.folder / "news").unlink()


def test_a_run_is_followed_without_disturbing_the_person(browser, live):
    visit(browser, live)
    browser.sees(".entry", "1 failed")
    browser.sees(".entry", "B")
    assert "token" not in browser.run("return location.href")
    browser.click(".entry a")
    browser.sees(".activity", "2 trials are running")
    browser.sees("[data-fate=full]", "2 trained")
    browser.sees(".activity h2", "3 of 6 trials ended, about")
    browser.sees("[data-part=baseline] h2")
    browser.settle(is_live=True)
    browser.until("!!document.querySelector(arguments[0])", "#parallel [data-key='axis/x'] .grip")

    browser.click("[data-part=failures] summary")
    browser.fill("#filter", "x>")
    browser.drag("#parallel [data-key='axis/x'] .grip", (0.5, 0.01), (0.5, 0.45))
    curves = "document.querySelector('[data-part=curves0] figure')"
    browser.run(f"window.kept = {curves}")
    browser.point("[data-part=curves0] figure", (0.5, 0.5))
    browser.click("[data-part=curves0] [data-title=Zoom]")
    browser.drag("[data-part=curves0] .nsewdrag", (0.1, 0.1), (0.6, 0.9))
    zoom = browser.until("!kept.layout.xaxis.autorange && kept.layout.xaxis.range")
    browser.click("main [data-action=enqueue] [data-act]")
    fill(browser, "[data-action=enqueue]", rate="0.0")
    longest = "Math.max(...kept.data.flatMap((trace) => trace.x))"
    with news(live):
        browser.until(f"{longest} > arguments[0] + 5", browser.run(f"return {longest}"))
        browser.press("2", "5")
    assert browser.run("return document.activeElement.value") == "0.025"
    assert browser.run(f"return kept === {curves} && kept.layout.xaxis.range") == zoom
    assert browser.run(
        "return [filter.value, document.querySelector('[data-part=failures] details').open]"
    ) == [
        "x>",
        True,
    ]
    assert browser.texts("#trials tbody td:nth-child(2)") == ["running"] * 2
    browser.press("Escape")

    browser.click("#clear")
    browser.click("#metric [value='max gain']")
    browser.sees("h2", "Best gain over time")
    browser.sees(".answer .caption", "Its gain is")
    steps = (
        "Math.max(...[...document.querySelectorAll('#trials td:nth-child(4)')].map((e) => +e.textContent))"
    )
    with news(live):
        browser.until(f"{steps} > arguments[0]", browser.run(f"return {steps}"))

    live.run.send_signal(signal.SIGKILL)
    browser.sees(".activity", f"tune resume {live.folder}/live")
    browser.sees("#trials", "interrupted")
    assert browser.texts("header .state") == ["crashed"] and not browser.texts("[data-action=pause]")


def test_a_trial_is_read_and_a_run_is_steered(browser, live):
    visit(browser, live, "experiment=live&trial=2")
    browser.sees(".traceback", "ValueError: <i>broken</i>")
    browser.sees("#trial .caption", "It differs from the best in 2 values. It differs from the baseline in 2")
    browser.sees("#trial td", "checkpoint_")
    (live.folder / "mended").touch()
    act(browser, "retry", "#trial")
    is_told(browser, "run again")
    browser.press("Escape")
    browser.sees(".activity", "1 trial is waiting for another to end, since max_concurrent_trials is 2")

    browser.click(named(4))
    browser.sees("#output pre", "drawn over 2")
    shown = len(browser.texts("#output")[0])
    with news(live):
        browser.until("output.textContent.length > arguments[0]", shown)
    assert "step" not in browser.texts("#output pre")[0] and "[1m" not in browser.texts("#output pre")[0]
    browser.until("document.querySelectorAll('#trial figure .js-line').length >= 2")
    browser.click("#trial [data-action=stop] [data-act]")
    browser.press("Enter")  # It asks first, and the default is no.
    assert not browser.run("return document.querySelector('#trial dialog[open]')")
    assert live.request("GET", "live/trials/4")[1]["status"] == "RUNNING"
    with news(live):
        act(browser, "stop", "#trial")
        browser.sees("#trial .state", "stopped on request")
    browser.click("#trial > nav [data-close]")
    browser.until("!document.querySelector('[data-fate=failed]')")

    with news(live):
        act(browser, "pause")
        browser.sees(".activity", "It is paused")
    act(browser, "enqueue", x="0", rate=0.125)
    browser.sees(".activity", "waiting for the pause to end")
    act(browser, "set", max_concurrent_trials=4)
    is_told(browser, "The limits are set")
    act(browser, "resume")
    browser.fill("#filter", "rate=0.125 status=done")
    browser.sees("#shown", "1 to 1 of 1")
    with news(live):
        act(browser, "stop")
        browser.sees(".activity", "stopped on request")
        live.run.wait()
    settings = live.request("GET", "live/settings")[1]["options"]
    assert (settings["max_concurrent_trials"], settings["num_samples"]) == (4, 1)


SPACE = {
    "heat": tune.uniform(150, 250),
    "minutes": tune.qrandint(10, 60, 5),
    "flour": tune.choice([{"kind": "rye", "share": tune.uniform(0, 1)}, {"kind": "wheat"}]),
    "glaze": tune.choice([None, (1, 2), tune.uniform(1, 2)]),
}


def test_trials_are_asked_for_and_told_by_hand_through_forms_that_check(browser, start_server):
    server = start_server()
    oven = server.open("oven", config=SPACE, metric="yield", mode="max")
    visit(browser, server, "experiment=oven")
    browser.sees(".answer", "No trials yet")
    act(browser, "ask", holder="the night shift")
    browser.sees("#trial dd", "the night shift")
    act(browser, "report", "#trial", **{"yield": 0.25})
    is_told(browser, "Go on")
    browser.sees("#trial dd", "0.25")
    browser.click("#trial [data-action=tell] [data-act]")
    browser.fill("[data-action=tell] [data-metric=name]", "taste")
    browser.fill("[data-action=tell] [data-metric=value]", 3)
    browser.fill("[data-action=tell] [data-to]", 0.5)
    browser.press("Enter")
    browser.sees("#trial .state", "done")
    act(browser, "correct", "#trial", **{"yield": 0.75})
    browser.sees("#trial dd", "0.75")
    act(browser, "enqueue", "#trial", heat=151)
    is_told(browser, "Enqueued")
    browser.press("Escape")

    add = "[data-action=add]"
    act(browser, "add", **{"yield": 0.9}, heat=300, minutes=12, flour="kind=rye", glaze="uniform(1, 2)")
    assert browser.texts(f"{add} label:has(:invalid) span") == ["heat", "minutes", "flour/share", "glaze"]
    fill(browser, add, minutes=15, flour="kind=wheat", glaze="(1, 2)")
    browser.click(f"{add} [type=checkbox]")
    browser.click(f"{add} form .primary")
    browser.sees(".answer h2", "trial_00002 leads")

    act(browser, "ask")
    browser.sees("#trial h1", "trial_00001")
    act(browser, "release", "#trial")
    browser.sees("#trial .state", "pending")
    browser.press("Escape")
    act(browser, "ask")
    act(browser, "fail", "#trial", error=TRAP)
    browser.sees(".traceback", TRAP)

    first, varied, added = oven.analysis().trials
    assert first.last_result["yield"] == 0.75 and varied.config == first.config | {"heat": 151}
    assert added.config == {"heat": 300, "minutes": 15, "flour": {"kind": "wheat"}, "glaze": (1, 2)}


def test_a_shared_link_shows_the_same_view_and_only_reads(browser, server):
    name = "a b&c#d=%20+<i>"
    odd = server.open(
        name,
        config={TRAP: tune.choice([TRAP, "$a$"]), "constructor": tune.uniform(0, 1)},
        metric=TRAP,
        mode="min",
    )
    for score in (1, 2):
        odd.tell(odd.ask(), {TRAP: score, "__proto__": TRAP})
    odd.ask(holder=TRAP)
    visit(browser, server)
    browser.fill("#find", "a b&")
    browser.click(".part:not([hidden]) .entry a")
    browser.sees(".activity", TRAP)
    browser.sees("#trials thead", "__proto__")
    browser.fill("#filter", "status=running")
    browser.click(named(2))
    browser.sees("#trial [data-action=tell]")
    assert TRAP in browser.texts("[data-action=tell] label span") and not browser.texts(
        "main img, dialog img"
    )
    browser.click("#trial [data-share]")
    link = browser.until("sharing.open && sharing.querySelector('input').value")
    assert server.read_token in link and server.token not in link

    browser.visit(link)
    browser.sees("#trial h1", "trial_00002")
    browser.sees("#shown", "1 to 1 of 1")
    browser.sees("#read-only")
    assert browser.texts("main h1") == [name] and not browser.texts("[data-action], main form")
    assert (
        "token" not in browser.run("return location.href") and browser.run("return localStorage.length") == 0
    )
    requested = browser.run("return performance.getEntriesByType('resource').map((each) => each.name)")
    assert all(url.startswith(f"{server.url}/") and server.read_token not in url for url in requested)


def test_each_state_of_trouble_explains_itself(browser, start_server):
    server = start_server("--root-path", "/behind/proxy")
    browser.visit(server.url)
    browser.sees("#message", "tune token")
    browser.fill("#sign-in input", "wrong")
    browser.press("Enter")
    browser.sees("#message", "That token is wrong")
    browser.fill("#sign-in input", server.link)
    browser.press("Enter")
    browser.sees(".message", "no experiments in this folder yet")

    browser.run("location.hash = 'experiment=later'")
    browser.sees("#message", "Not found")
    later = tune.open_experiment(
        server.folder / "later", config={"x": tune.uniform(0, 1)}, metric="y", mode="min"
    )
    later.add({"x": 0.5}, {"y": 2})
    browser.sees("#shown", "of 1")
    server.kill()
    browser.sees("#offline", "does not answer")
    act(browser, "enqueue")
    browser.sees(".refusal", "did not answer")
    later.add({"x": 0.25}, {"y": 1})
    server.start()
    browser.sees(".answer h2", "trial_00001 leads")
    browser.click("[data-action=enqueue] form .primary")
    browser.sees("#shown", "of 3")
    assert browser.run("return offline.hidden")

    browser.run("location.hash += '&metric=z&mode=min'")
    browser.sees("#message", "No trial has a number for 'z'")
    browser.click("#back")
    browser.sees(".entry", "open")
    server.stop()
    with (server.folder / "later/journal.jsonl").open("a") as journal:
        journal.write("damaged\n")
    server.start()
    browser.sees(".entry", "tune repair")
    browser.click(".entry a")
    browser.sees("#message", "tune repair")
    browser.devtools("Network.clearBrowserCache")


def test_the_page_stays_true_when_things_change_under_the_person(browser, start_server):
    server = start_server()
    space = {"reset": tune.uniform(0, 1), "name": tune.choice(["a", "b"])}
    oven = server.open("oven", config=space, metric="seconds", mode="min")
    oven.add({"reset": 0.5, "name": "a"}, {"seconds": 2, "taste": 1})
    visit(browser, server, "experiment=oven")
    browser.sees(named(0))
    browser.point(named(0), (0.5, 0.5))
    oven.add({"reset": 0.5, "name": "b"}, {"seconds": 1, "taste": 0})
    browser.sees(named(1))
    assert browser.texts("#trials [data-open]") == ["trial_00000", "trial_00001"]
    browser.point("[data-part=trials] h2", (0.5, 0.5))
    browser.sees("#trials tbody tr:first-child", "trial_00001")
    assert len(set(titles := browser.texts("#trials thead th"))) == len(titles)
    browser.fill("#filter", "name=b")
    browser.sees("#shown", "1 to 1 of 1")

    browser.click("#metric [value='max taste']")
    browser.sees(".answer .caption", "Its taste is")
    browser.run("history.back()")
    browser.sees(".answer .caption", "Its seconds is")
    assert browser.run("return metric.value") == ""

    browser.click("main [data-action=enqueue] [data-act]")
    browser.sees("dialog[open]", "reset")
    (server.folder / "oven").rename(server.folder / "gone")
    browser.sees("#message", "Not found")
    browser.click("#back")  # The form no longer blocks the page.
    browser.sees(".entry", "gone")


def test_experiments_are_compared_by_keyboard_in_a_narrow_dark_window(browser, start_server):
    server = start_server()
    for name, high in (("first", 1), ("second", 2)):
        space = {"x": tune.uniform(0, high), "data": name}
        experiment = server.open(name, config=space, metric="y", mode="min")
        for x in (0.5, 0.25 * high):
            experiment.add({"x": x}, {"y": x})
    browser.resize(360, 700)
    dark = [{"name": "prefers-color-scheme", "value": "dark"}]
    browser.devtools("Emulation.setEmulatedMedia", features=dark)

    def fits():
        return browser.run("return document.documentElement.scrollWidth") <= 360

    def tab_to(selector):
        for _ in range(60):
            if browser.run("return document.activeElement.matches(arguments[0])", selector):
                return
            browser.press("Tab")
        raise AssertionError(f"{selector} cannot be reached")

    visit(browser, server)
    browser.sees(".entry", "second")
    assert fits()
    for name in ("first", "second"):
        tab_to(f"[data-compare={name}]")
        browser.press(" ")
    tab_to("#compare")
    browser.press("Enter")
    browser.sees(".caution", "may not compare")
    browser.settle()
    assert {"0.25", "0.5", "uniform(0, 2)"} <= set(browser.texts("mark")) and fits()
    assert browser.texts(".legendtext")[:2] == ["first", "second"]
    assert browser.run("return document.querySelector('figure').layout.paper_bgcolor") == "#181e28"

    tab_to(".comparison a")
    browser.press("Enter")
    browser.sees("#shown", "of 2")
    browser.settle()
    browser.press("/", "x", "<", ".", "3")
    browser.sees("#shown", "of 1")
    tab_to(named(1))
    browser.press("Enter")
    browser.sees("#trial h1", "trial_00001")
    assert fits() and browser.run("return trial.scrollWidth") <= 360
    browser.press("Escape")
    browser.until("!location.hash.includes('trial=') && document.activeElement.dataset.open === '1'")
    browser.devtools("Emulation.setEmulatedMedia", features=[])
