import importlib.util
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import tune
from tune.executors import LocalExecutor, machine


def last(analysis, key):
    return [trial.last_result[key] for trial in analysis.trials]


def count_calls(config):
    sys.calls = getattr(sys, "calls", 0) + 1
    return {"calls": sys.calls}


def test_nothing_leaks_between_trials_unless_workers_are_reused(run_here):
    assert last(run_here(count_calls, num_samples=3, max_concurrent_trials=1), "calls") == [1, 1, 1]
    assert last(
        run_here(count_calls, num_samples=3, max_concurrent_trials=1, reuse_actors=True), "calls"
    ) == [1, 2, 3]


@pytest.mark.parametrize(
    ("resets", "events"),
    [(True, "setup reset reset cleanup"), (False, "setup reset cleanup setup reset cleanup setup cleanup")],
)
def test_a_reused_class_is_reset_if_it_can_be(run_here, tmp_path, resets, events):
    def note(event):
        with open(tmp_path / "events", "a") as file:
            print(event, file=file)

    class Resettable(tune.Trainable):
        def setup(self, config):
            note("setup")

        def step(self):
            return {"x": self.config["x"], "before": self.iteration, "done": True}

        def reset_config(self, new_config):
            note("reset")
            return resets and self.config is new_config

        def cleanup(self):
            note("cleanup")

    analysis = run_here(
        Resettable, config={"x": tune.grid_search([1, 2, 3])}, reuse_actors=True, max_concurrent_trials=1
    )
    assert (last(analysis, "x"), last(analysis, "before")) == ([1, 2, 3], [0, 0, 0])
    assert (tmp_path / "events").read_text().split() == events.split()


@pytest.mark.parametrize("reuse_actors", [False, True])
def test_parameters_are_mapped_and_each_trial_may_change_its_own(run_here, reuse_actors):
    def train(config, data, label):
        data += 1
        return {
            "sum": data.sum(),
            "label": label,
            "copied": data.flags.owndata,
            "aligned": data.flags.aligned,
        }

    trainable = tune.with_parameters(train, data=np.zeros(1000), label="x")
    analysis = run_here(trainable, num_samples=3, reuse_actors=reuse_actors)
    assert (
        analysis.results_df[["sum", "label", "copied", "aligned"]].values.tolist()
        == [[1000, "x", False, True]] * 3
    )


def most_at_once(run_here, tmp_path, expected, **options):
    """The first `expected` trials wait for each other, which they can only do if they run together."""

    def train(config):
        (tmp_path / f"here_{tune.get_context().trial_id}").touch()
        while len(list(tmp_path.glob("here_*"))) < expected:
            time.sleep(0.01)
        return 1

    counts = []

    class Count(tune.Callback):
        def on_trial_start(self, iteration, trials, trial):
            counts.append(sum(each.status == "RUNNING" for each in trials))

    run_here(train, num_samples=expected + 2, callbacks=[Count()], **options)
    return max(counts)


@pytest.mark.parametrize(
    ("machine_has", "options", "expected"),
    [
        ({"cpus": 5}, {}, 5),
        ({"cpus": 5}, {"resources_per_trial": {"CPU": 2}}, 2),
        ({"cpus": 1}, {"resources_per_trial": {"cpu": 1 / 3}}, 3),
        ({"cpus": 5}, {"max_concurrent_trials": 3}, 3),
        ({"cpus": 2}, {"max_concurrent_trials": 8}, 2),
        ({"cpus": 1, "gpus": 3}, {"resources_per_trial": {"cpu": 0, "gpu": 1}}, 3),
        ({"cpus": 8, "gpus": 2}, {"resources_per_trial": {"gpu": 0.4}}, 4),
        (
            {"cpus": 8, "resources": {"licence": 1}},
            {"resources_per_trial": {"custom_resources": {"licence": 0.5}}},
            2,
        ),
    ],
)
def test_resources_decide_how_many_trials_run_at_once(
    run_here, tmp_path, monkeypatch, machine_has, options, expected
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert (
        most_at_once(run_here, tmp_path, expected, executor=LocalExecutor(**machine_has), **options)
        == expected
    )


@pytest.mark.linux
def test_threads_match_each_trials_cpus(run_here, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def train(config):
        import threadpoolctl

        np.ones((300, 300)) @ np.ones((300, 300))
        return {
            "limit": os.environ["OMP_NUM_THREADS"],
            "blas": threadpoolctl.threadpool_info()[0]["num_threads"],
        }

    trainable = tune.with_resources(train, lambda config: {"cpu": config["cpus"]})
    analysis = run_here(
        trainable,
        config={"cpus": tune.grid_search([0.5, 16, 2, 99])},
        executor=LocalExecutor(cpus=16),
        raise_on_failed_trial=False,
    )
    *ran, refused = analysis.trials
    cores = len(os.sched_getaffinity(0))
    assert [(trial.last_result["limit"], trial.last_result["blas"]) for trial in ran] == [
        ("1", 1),
        ("16", min(16, cores)),
        ("2", min(2, cores)),
    ]
    assert "needs 99 CPUs" in refused.error


@pytest.mark.linux
def test_cpu_affinity_limits_the_trials_at_once(run_script):
    output = run_script(
        """
        import os, tune
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        tune.run(lambda config: 1)
        """
    )
    assert "1 at a time (1 CPU," in output


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/jobs/one", {"jobs/one/cpu.max": "max 100000", "jobs/cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        (
            "3:cpu,cpuacct:/not/mounted",
            {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"},
            3,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
@pytest.mark.linux
def test_a_containers_quota_limits_the_cpus(tmp_path, monkeypatch, membership, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert machine.available_cpus(tmp_path, tmp_path / "membership") == expected


def test_a_script_needs_no_main_guard_and_its_classes_pickle(run_script, tmp_path):
    (tmp_path / "search.py").write_text("OFFSET = 10\n")
    output = run_script(
        """
        import multiprocessing, pickle, sys, tune, search
        print("top level")
        class Net:
            size = 3
        def double(x):
            return 2 * x
        def train(config):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                return search.OFFSET + pool.apply(double, (pickle.loads(pickle.dumps(Net())).size,)) + int(sys.argv[1])
        print(tune.run(train, verbose=0, log_to_file=False).trials[0].last_result["_metric"])
        """,
        100,
    )
    assert output == "top level\n116\n"


def test_a_module_loaded_from_off_the_path_is_sent_whole(run_here, tmp_path, monkeypatch):
    (tmp_path / "faraway.py").write_text("def train(config):\n    return 5\n")
    spec = importlib.util.spec_from_file_location("faraway", tmp_path / "faraway.py")
    monkeypatch.setitem(sys.modules, "faraway", importlib.util.module_from_spec(spec))
    spec.loader.exec_module(sys.modules["faraway"])
    assert last(run_here(sys.modules["faraway"].train), "_metric") == [5]


@pytest.mark.linux
def test_the_libraries_of_a_module_from_off_the_path_are_loaded_though_it_never_names_them(
    run_here, tmp_path, monkeypatch
):
    (tmp_path / "distant.py").write_text(
        "import sortedcontainers, sys\ndef train(config):\n    return int('sortedcontainers' in sys.modules)\n"
    )
    spec = importlib.util.spec_from_file_location("distant", tmp_path / "distant.py")
    monkeypatch.setitem(sys.modules, "distant", importlib.util.module_from_spec(spec))
    spec.loader.exec_module(sys.modules["distant"])
    for name in ("first", "second"):
        assert last(run_here(sys.modules["distant"].train, name=name), "_metric") == [1]


def test_trials_do_not_hang_after_an_openmp_fit_in_the_driver(run_script):
    output = run_script(
        """
        import numpy as np, tune
        from sklearn.ensemble import HistGradientBoostingRegressor
        from tune.executors import LocalExecutor
        data = np.random.rand(200, 3)
        def train(config):
            return HistGradientBoostingRegressor(max_iter=2).fit(data, data[:, 0]).n_iter_
        train({})
        tune.run(train, num_samples=2, resources_per_trial={"cpu": 2}, executor=LocalExecutor(cpus=2))
        """
    )
    assert "2 trained in full" in output


@pytest.mark.linux
def test_the_template_learns_what_trials_import_unless_they_set_variables_first(run_script):
    output = run_script(
        """
        import os, sys, tune
        def train(config):
            was_ready = "numpy" in sys.modules
            os.environ.update(config)
            import numpy
            return {"was_ready": was_ready, "draw": numpy.random.rand()}
        runs = [tune.run(train, config=config, num_samples=2, max_concurrent_trials=1, seed=0, verbose=0, name=f"n{len(config)}").results_df
                for config in ({}, {"SOME_BACKEND": "x"})]
        print(*(run.was_ready.tolist() for run in runs), runs[0].draw.tolist() == runs[1].draw.tolist())
        """
    )
    assert output == "[False, True] [False, False] True\n"


@pytest.mark.linux
def test_no_trial_searches_the_installed_packages_for_scikit_learn(run_script):
    output = run_script(
        """
        import sys, tune
        from sklearn.utils import check_array
        def train(config):
            opened = []
            sys.addaudithook(lambda event, arguments: event == "open" and opened.append(str(arguments[0])))
            check_array([[1.0]])
            return {"read": sum(path.endswith("entry_points.txt") for path in opened)}
        print(tune.run(train, verbose=0).trials[0].last_result["read"])
        """
    )
    assert output == "0\n"


def test_a_library_that_starts_a_thread_gets_plain_processes(run_script, tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/threaded.py").write_text(
        "import threading\nthread = threading.Thread(target=threading.Event().wait, "
        "daemon=True)\nthread.start()\n"
    )
    output = run_script(
        """
        import sys
        sys.path.append("site-packages")
        import threaded, tune
        print(tune.run(lambda config: {"alive": threaded.thread.is_alive()}, verbose=0).trials[0].last_result["alive"])
        """
    )
    assert output == "True\n"


def test_exit_handlers_run_at_the_end_of_a_trial(run_here, tmp_path):
    def train(config):
        import atexit

        atexit.register((tmp_path / "flushed").touch)

    run_here(train)
    assert (tmp_path / "flushed").exists()


def test_breakpoint_works_inline_and_is_explained_elsewhere(run_script):
    source = """
        import sys, tune
        def train(config):
            breakpoint()
            return 1
        tune.run(train, config={"lr": 0.25}, executor=sys.argv[1])
        """
    assert "0.75" in run_script(source, "inline", typed="p config['lr'] * 3\ncontinue\n")
    assert 'executor="inline"' in run_script(
        source.replace("return 1", "return 1  # no terminal"), "local", code=1
    )


def test_inline_trials_share_the_callers_objects(run_here):
    seen = []
    run_here(
        tune.with_parameters(lambda config, into: into.append(os.getpid()), into=seen),
        num_samples=2,
        executor="inline",
    )
    assert seen == [os.getpid()] * 2


def test_a_run_leaves_no_open_file_or_thread_behind(run_script):
    output = run_script(
        """
        import os, threading, tune
        def used(name):
            tune.run(lambda config: 1, num_samples=5, verbose=0, name=name)
            return len(os.listdir("/proc/self/fd")), threading.active_count()
        print(used("a") == used("b"), threading.active_count())
        """
    )
    assert output == "True 1\n"


@pytest.mark.linux
def test_a_short_run_loads_no_heavy_library(run_script):
    output = run_script(
        """
        import sys, tune
        tune.run(lambda config: config["x"], config={"x": tune.uniform(1, 2)}, mode="min", num_samples=12, seed=1)
        heavy = {"numpy", "pandas", "scipy", "torch", "ray", "rich", "psutil", "jinja2", "ruamel", "click", "boto3"}
        heavy |= {"asyncio", "multiprocessing", "ssl", "email", "importlib.metadata", "tune.specfile", "tune.service"}
        heavy |= {"ctypes", "difflib", "google.protobuf", "tune.executors.inline", "tune.executors.slurm"}
        print(sorted(heavy & set(sys.modules)))
        """
    )
    assert "is at the lower edge of its range" in output
    assert output.endswith("[]\n")


def test_functions_imported_from_the_global_generators_follow_the_trials_seed(run_script):
    output = run_script(
        """
        from random import gauss, random
        from numpy.random import rand
        import tune
        trials = tune.run(lambda config: {"draws": (gauss(0, 1), random(), rand())}, num_samples=3, verbose=0).trials
        print(len({value for trial in trials for value in trial.last_result["draws"]}))
        """
    )
    assert output == "9\n"


def _report_once_told(told):
    told.wait()
    tune.report(stray=1)


def _leave_a_thread(told):
    threading.Thread(target=_report_once_told, args=(told,), daemon=True).start()


def _leave_a_timer(told):
    timer = threading.Timer(1000, tune.report, kwargs={"stray": 1})
    timer.daemon, timer.finished = True, SimpleNamespace(wait=told.wait, is_set=bool, set=bool)
    timer.start()


def _leave_a_pools_task(told):
    sys.pool, has_begun = ThreadPoolExecutor(), threading.Event()
    sys.pool.submit(lambda: (has_begun.set(), _report_once_told(told)))
    has_begun.wait()


@pytest.mark.parametrize("leave", [_leave_a_thread, _leave_a_timer, _leave_a_pools_task])
def test_a_thread_that_a_trial_left_cannot_report_into_the_next(run_here, leave):
    def train(config):
        if hasattr(sys, "told"):
            sys.told.set()
            time.sleep(0.5)
        elif config["is_first"]:
            sys.told = threading.Event()
            leave(sys.told)
        return {"own": 1}

    analysis = run_here(
        train,
        config={"is_first": tune.grid_search([True, False])},
        reuse_actors=True,
        executor=LocalExecutor(cpus=1, grace_s=0.5),
    )
    assert last(analysis, "training_iteration") == [1, 1]


def test_idle_threads_of_libraries_keep_their_worker_and_can_serve_later_trials(run_here):
    def train(config):
        if not hasattr(sys, "pool"):
            sys.pool = ThreadPoolExecutor(1)
            threading.Thread(target=threading.Event().wait, daemon=True).start()
        sys.pool.submit(tune.report, count_calls(config)).result()

    analysis = run_here(train, num_samples=3, reuse_actors=True, executor=LocalExecutor(cpus=1, grace_s=0.5))
    assert last(analysis, "calls") == [1, 2, 3]


@pytest.mark.parametrize("reuse_actors", [False, True])
def test_a_report_that_is_under_way_when_its_trial_returns_is_completed(run_here, reuse_actors):
    def train(config):
        is_reporting = threading.Event()

        class Slow(dict):
            def items(self):
                is_reporting.set()
                time.sleep(0.2)
                return super().items()

        threading.Thread(target=tune.report, args=(Slow(x=config["x"]),), daemon=True).start()
        is_reporting.wait()

    analysis = run_here(
        train, config={"x": tune.grid_search([1, 2])}, reuse_actors=reuse_actors, max_concurrent_trials=1
    )
    assert last(analysis, "x") == [1, 2]
