"""The dashboard against optuna-dashboard, in one browser. docs/performance.md has the figures.

python benchmarks/dashboard.py [--only first-view|updates] [--trials 10000] [--rounds 1]

It needs chromium-headless-shell and chromedriver. Both servers have their default settings, and listen
on loopback.
"""

import argparse
import json
import os
import random
import socket
import statistics
import sys
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import contextmanager

import psutil
from browser import chromium
from service import running

import tune
from tune.core.commands import Add, Row
from tune.testing import SimulatedExecutor, SimulatedTrainable

STEPS = 10
SPACE = {f"p{number}": tune.uniform(0, 1) for number in range(10)}
GOAL = {"config": SPACE, "metric": "loss", "mode": "min"}
PATIENCE_S = 120.0
"""A page that has not shown something by then is counted as showing it then."""
UPDATES = 220
"""Enough for the slow panels to be made anew at 10,000 trials."""

# The page notes the times itself, so that asking for them does not slow it.
WATCH = """
const times = (window.times = {});
new MutationObserver(() => {
  const afterPaint = (call) => requestAnimationFrame(() => setTimeout(call));
  const note = (name) => afterPaint(() => (times[name] ??= performance.now() / 1000));
  if (!times.best && document.body?.textContent.includes(BEST)) note("best");
  if (!times.plot && document.querySelector(".scatterlayer .point")) note("plot");
}).observe(document, { childList: true, subtree: true });
"""
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def loss_of(config, step):
    return sum((value - 0.3) ** 2 / (place + 1) for place, value in enumerate(config.values())) + 1 / step


def store_both(folder, count):
    """Gives the first digits of the best score, which both pages show."""
    import optuna
    from optuna.storages.journal import JournalFileBackend

    model = SimulatedTrainable(lambda config, step, _: {"loss": loss_of(config, step), "done": step == STEPS})
    how = {"executor": SimulatedExecutor(cpus=8), "verbose": 0, "loggers": [], "seed": 0}
    analysis = tune.run(model, **GOAL, num_samples=count, name="large", storage_path=f"{folder}/tune", **how)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        storage=optuna.storages.JournalStorage(JournalFileBackend(f"{folder}/optuna.log"))
    )
    ranges = dict.fromkeys(SPACE, optuna.distributions.FloatDistribution(0, 1))
    for trial in analysis.trials:
        curve = {step: loss_of(trial.config, step) for step in range(1, STEPS + 1)}
        values = {"value": curve[STEPS], "intermediate_values": curve}
        study.add_trial(optuna.trial.create_trial(params=trial.config, distributions=ranges, **values))
    return str(analysis.best_result["loss"])[:5]


@contextmanager
def tune_server(storage):
    with running(sys.executable, "-m", "tune", "serve", storage, "--json", "--port", "0") as process:
        yield json.loads(process.stdout.readline()) | {"process": psutil.Process(process.pid)}


def events_of(server, name):
    """Each update of an experiment's view, with its size in bytes."""
    headers = {"Authorization": f"Bearer {server['token']}"}
    with opener.open(
        urllib.request.Request(f"{server['url']}/api/experiments/{name}/view", headers=headers)
    ) as reply:
        for line in reply:
            if line.startswith(b"data: "):
                yield json.loads(line[6:]), len(line)


def until_loaded(events):
    """The sizes of the updates until all rows and the slow panels have come."""
    sizes = []
    is_studied = False
    for update, size in events:
        sizes.append(size)
        is_studied |= "effects0" in update.get("parts", ())
        if is_studied and not update.get("more"):
            break
    return sizes


@contextmanager
def ours(folder):
    """The page's address, and a function that gives the bytes of data for its first view and for all."""
    with tune_server(f"{folder}/tune") as server:

        def sizes():
            found = until_loaded(events_of(server, "large"))
            return found[0], sum(found)

        yield f"{server['link']}&experiment=large", sizes


@contextmanager
def optunas(folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    program = os.path.join(os.path.dirname(sys.executable), "optuna-dashboard")
    with running(program, f"{folder}/optuna.log", "--host", "127.0.0.1", "--port", str(port), "--quiet"):
        for _ in range(1200):
            try:
                opener.open(f"{url}/dashboard").close()
                break
            except urllib.error.URLError:
                time.sleep(0.1)
        yield (
            f"{url}/dashboard/studies/0",
            lambda: [len(opener.open(f"{url}/api/studies/0?after=0").read())] * 2,
        )


def visit(url, best):
    """With an empty cache. Gives the seconds until the best score shows, and until a plot does."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile, chromium(profile) as browser:
        browser.devtools(
            "Page.addScriptToEvaluateOnNewDocument", source=WATCH.replace("BEST", json.dumps(best))
        )
        deadline = time.monotonic() + PATIENCE_S
        browser.visit(url)
        while (times := noted(browser)).keys() != {"best", "plot"} and time.monotonic() < deadline:
            time.sleep(0.2)
        print(url.partition("#")[0], times, file=sys.stderr, flush=True)
        return [times.get(name, PATIENCE_S) for name in ("best", "plot")]


def noted(browser):
    try:
        return browser.run("return times")
    except RuntimeError:  # A page that is too busy to answer has not shown anything more.
        return {}


def first_view(count, rounds):
    with tempfile.TemporaryDirectory() as folder:
        best = store_both(folder, count)
        times = {ours: [], optunas: []}
        sizes = {}
        for _ in range(rounds):
            for server, found in times.items():
                started = time.monotonic()
                with server(folder) as (url, measure):
                    start_s = time.monotonic() - started
                    found.append([start_s, *visit(url, best), *visit(url, best)])
                    sizes[server] = sizes.get(server) or measure()
    medians = {server: [*map(statistics.median, zip(*found, strict=True))] for server, found in times.items()}
    titles = ["the server's start", "first visit: the best score", "first visit: a plot"]
    titles += ["second visit: the best score", "second visit: a plot"]
    print(f"{count:,} trials, medians of {rounds}\n| | tune | optuna-dashboard | ratio |")
    for title, own, other in zip(titles, *medians.values(), strict=True):
        print(f"| {title} | {own:.1f} s | {other:.1f} s | {own / other:.2f} |")
    for title, own, other in zip(["data for the first view", "data in all"], *sizes.values(), strict=True):
        print(f"| {title} | {own / 1e6:.2f} MB | {other / 1e6:.1f} MB | {own / other:.3f} |")


def updates(count):
    """Another process ends one trial at a time, and waits until the stream has shown it."""
    generator = random.Random(0)

    def row():
        config = {name: generator.random() for name in SPACE}
        return Row(config, [{"loss": loss_of(config, step)} for step in range(1, STEPS + 1)])

    with tempfile.TemporaryDirectory() as folder, tune_server(folder) as server:
        experiment = tune.open_experiment("growing", storage_path=folder, **GOAL)
        experiment._link.send(Add([row() for _ in range(count)]))
        events = events_of(server, "growing")
        until_loaded(events)
        before = sum(server["process"].cpu_times()[:2])
        sizes = []
        for _ in range(UPDATES):
            experiment._link.send(Add([row()]))
            sizes.append(0)
            for update, size in events:
                sizes[-1] += size
                if update.get("rows"):
                    break
        cpu_ms = (sum(server["process"].cpu_times()[:2]) - before) / UPDATES * 1000
    kilobytes = [f"{each(sizes) / 1000:.1f} kB" for each in (statistics.median, statistics.mean)]
    print(f"| {count:,} | {' | '.join(kilobytes)} | {cpu_ms:.0f} ms |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["first-view", "updates"])
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    if arguments.only != "first-view":
        print("| trials so far | median update | mean update | the server's processor time |")
        for count in (arguments.trials // 100, arguments.trials // 10, arguments.trials):
            updates(count)
    if arguments.only != "updates":
        first_view(arguments.trials, arguments.rounds)


if __name__ == "__main__":
    main()
