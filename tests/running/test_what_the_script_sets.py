"""What the script sets on the user's own modules reaches trials, and counts in a resume."""

import signal
import subprocess
import sys
import textwrap

import pytest

import tune

COUNTS_IMPORTS = "with open('imports.txt', 'a') as file:\n    file.write('.')\n"


@pytest.fixture
def write(tmp_path):
    def write_modules(**modules):
        for name, text in modules.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(text))

    return write_modules


def seen(folder):
    return [
        trial.last_result["seen"] for trial in tune.ExperimentAnalysis(folder / "tune_results/train").trials
    ]


def is_stored(folder, text):
    files = (path for path in (folder / "tune_results").rglob("*") if path.is_file())
    return any(text.encode() in path.read_bytes() for path in files)


def test_each_way_of_setting_gives_what_a_plain_call_gives(run_script, write, tmp_path):
    write(
        settings="""
            import enum, types
            EPOCHS, EARLY, LATE = 1, 1, 1
            OPTIONS, LAYERS, PASSED, ALIASED = {"lr": 1, "dropped": 1}, [1], {"lr": 1}, {"lr": 1}
            PRESETS = {"small": {"width": 1}, "big": {"width": 2}}
            PRESET = PRESETS["small"]
            CFG = types.SimpleNamespace(model=types.SimpleNamespace(depth=1))
            Mode = enum.Enum("Mode", "FAST FULL")
            MODE = Mode.FAST
            class Config:
                batch = 1
        """,
        lib="""
            import threading
            PATH, REGISTRY, _SINGLE = "default", {}, None
            class Store:
                def __init__(self):
                    self.lock, self.name = threading.Lock(), "default"
                def rename(self, name):
                    self.name = name
            STORE = Store()
            def configure(path):
                global PATH
                PATH = path
            def single(value=None):
                global _SINGLE
                if _SINGLE is None:
                    _SINGLE = value
                return _SINGLE
            def register(function):
                REGISTRY[function.__name__] = function
                return function
            def loss():
                return "the module's"
        """,
        plugin="import lib\n@lib.register\ndef extra():\n    return 'plugged in'",
        by_text="A = B = 1\ndef update(**values):\n    globals().update(values)",
        by_setattr="A = 1",
        lazy="A = 1\nclass Config:\n    batch = 1",
        deep="A = 1",
        between="import deep\ndef get():\n    return deep.A",
        model="""
            import between, by_setattr, by_text, lib, settings
            from settings import EARLY as early, LATE, ALIASED as aliased
            ARGS = None
            DOUBLE = 2 * settings.EARLY
            def train(config):
                import lazy
                return {"loss": config["x"], "seen": repr([
                    settings.EPOCHS, settings.OPTIONS, settings.LAYERS, settings.PASSED, settings.ADDED,
                    aliased, aliased is settings.ALIASED, settings.PRESET, settings.PRESETS, settings.CFG.model.depth,
                    settings.MODE, settings.Config().batch, early, DOUBLE, LATE, settings.LATE, ARGS.batch,
                    lib.PATH, lib.single(), lib.STORE.name, lib.REGISTRY["extra"](), lib.loss(),
                    by_text.A, by_setattr.A, lazy.A, lazy.Config().batch, between.get(),
                ])}
        """,
    )
    output = run_script(
        """
        import argparse, by_setattr, by_text, deep, lazy, lib, plugin, settings, tune
        settings.EARLY = 2
        import model
        def change(options):
            options["lr"] = 2
        def main():
            parser = argparse.ArgumentParser()
            parser.add_argument("--batch", type=int)
            model.ARGS = parser.parse_args()
            settings.EPOCHS = settings.LATE = settings.ADDED = settings.Config.batch = 2
            settings.OPTIONS["lr"] = settings.ALIASED["lr"] = settings.CFG.model.depth = 2
            del settings.OPTIONS["dropped"]
            settings.LAYERS.append(2)
            change(settings.PASSED)
            settings.PRESET, settings.MODE = settings.PRESETS["big"], settings.Mode.FULL
            lib.configure("chosen")
            lib.single("chosen")
            lib.STORE.rename("chosen")
            lib.loss = lambda: f"the script's, {settings.EPOCHS}"
            by_text.update(A=2)
            setattr(by_setattr, "A", 2)
            lazy.A = lazy.Config.batch = deep.A = 2
            tune.run(model.train, config={"x": tune.grid_search([1, 2])}, metric="loss", mode="min", verbose=0)
            print(model.train({"x": 1})["seen"], end="")
        main()
        """,
        "--batch=2",
    )
    assert seen(tmp_path) == [output] * 2 and "default" not in output
    command = [sys.executable, "-m", "tune", "confirm", "tune_results/train", "--repeats", "2"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
    assert seen(tmp_path) == [output] * 6


def test_the_script_and_the_module_share_what_was_set(run_script, write, tmp_path):
    write(lib="ARGS = None\ndef rate():\n    return ARGS.lr")
    run_script(
        """
        import argparse, lib, tune
        args = lib.ARGS = argparse.Namespace(lr=1, token="s3cr3t")
        def train(config):
            args.lr = 2
            return {"seen": lib.rate()}
        tune.run(train)
        """
    )
    assert seen(tmp_path) == [2]


@pytest.mark.parametrize(
    ("script", "in_trials"),
    [
        ("import data; from data import train", 1),
        ("import data; print(data.CFG, len(data.X), f'{data.X}', data.X.sum(), data.CFG.lr, data.load(), data.Net().rate()); from data import train", 1),
        ("import data; data.UNREAD = 2; from data import train", 1),
        ("from data import OPTIONS, N, X, load\ndef train(config): return N + X[0] + OPTIONS['lr'] + load()", 1),
        ("from data import X\ndef train(config): return X[0]", 0),
    ],
)  # fmt: skip
def test_modules_are_not_imported_again_when_nothing_is_set(run_script, write, tmp_path, script, in_trials):
    module = """
        import numpy, types
        N, UNREAD, OPTIONS, REGISTRY, _LOADED = 1, 1, {"lr": 1}, {}, None
        X, CFG = numpy.random.default_rng(0).permutation(3), types.SimpleNamespace(lr=1)
        def register(kind):
            REGISTRY[kind.__name__] = kind
            return kind
        @register
        class Net:
            width = int("1")
            def rate(self):
                return self.width * CFG.lr
        def load():
            global _LOADED
            if _LOADED is None:
                _LOADED = 1
            return _LOADED
        if __name__ == "__main__":
            X = numpy.random.rand(3)
        def train(config):
            CFG.lr = 2
            return N + X[0] + OPTIONS["lr"] + load() + REGISTRY["Net"]().rate()
    """
    write(data=COUNTS_IMPORTS + textwrap.dedent(module))
    run_script(f"import tune\n{script}\ntune.run(train)")
    assert len((tmp_path / "imports.txt").read_text()) == 1 + in_trials


def test_caches_locks_and_connections_are_made_anew_and_unread_secrets_stay(run_script, write, tmp_path):
    write(
        lib="""
            import logging, os, sqlite3, threading
            LOG, LOCK, DATABASE = logging.getLogger("lib"), threading.Lock(), sqlite3.connect(":memory:")
            DEVICE = os.environ["CUDA_VISIBLE_DEVICES"]
            OPTIONS = {"lr": 1, "device": DEVICE}
            ARGS = KEY = _TOKEN = _CONNECTION = None
            _READY, _CACHE = False, {}
            def reset():
                global LOG, LOCK
                LOG, LOCK = logging.getLogger("other"), threading.Lock()
            def token():
                global _TOKEN
                if _TOKEN is None:
                    _TOKEN = os.environ["SOME_TOKEN"]
                return _TOKEN
            def connection(path=":memory:"):
                global _CONNECTION, _READY
                if not _READY:
                    _CONNECTION, _READY = sqlite3.connect(path), True
                return _CONNECTION
            class Store:
                name, opened, _connection = "default", False, None
                def connection(self):
                    if not self.opened:
                        self._connection, self.opened = sqlite3.connect(":memory:"), True
                    return self._connection
            STORE, POOL = Store(), {}
            def pooled(path):
                try:
                    return POOL[path]
                except KeyError:
                    return POOL.setdefault(path, sqlite3.connect(path))
            def cached(key):
                if key not in _CACHE:
                    _CACHE[key] = os.getpid()
                return _CACHE[key]
            def train(config):
                with LOCK:
                    LOG.info("started")
                    connections = DATABASE, connection(), STORE.connection(), pooled(":memory:")
                    rows = [sum(each.execute("select 1").fetchone()[0] for each in connections), STORE.name]
                fresh = cached(0) == os.getpid()
                return {"seen": [*rows, len(token()), fresh, DEVICE, OPTIONS["device"], OPTIONS["lr"], ARGS.lr]}
        """
    )
    run_script(
        """
        import argparse, os, lib, tune
        lib.reset(), lib.token(), lib.connection(), lib.cached(0), lib.DATABASE.execute("select 1")
        lib.STORE.connection(), lib.pooled(":memory:")
        lib.STORE.name = "chosen"
        lib.KEY = lib.OPTIONS["key"] = os.environ["SOME_TOKEN"]
        lib.OPTIONS["lr"] = 2
        lib.ARGS = argparse.Namespace(lr=2, api_key=lib.KEY)
        tune.run(lib.train, resources_per_trial={"gpu": 1})
        """,
        environment={"CUDA_VISIBLE_DEVICES": "4,5", "SOME_TOKEN": "s3cr3t"},
    )
    assert seen(tmp_path) == [[4, "chosen", 6, True, "4", "4", 2, 2]]
    assert not is_stored(tmp_path, "s3cr3t")


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("lib.DATABASE = sqlite3.connect('other.db')", "lib.DATABASE"),
        ("lib.OPTIONS['rows'] = (row for row in [1])", "lib.OPTIONS['rows']"),
        ("lib.loss = functools.wraps(lib.loss)(lambda: 2)", "lib.loss"),
    ],
)
def test_what_trials_need_and_cannot_get_is_refused_by_name(run_script, write, tmp_path, statement, named):
    write(
        lib="""
            import sqlite3
            DATABASE, OPTIONS = sqlite3.connect(":memory:"), {"rows": []}
            def loss():
                return 1
            def train(config):
                return DATABASE.total_changes + sum(OPTIONS["rows"]) + loss()
        """
    )
    output = run_script(f"import functools, sqlite3, lib, tune\n{statement}\ntune.run(lib.train)", code=1)
    assert f"The script has set {named}, which trials read" in output
    assert not (tmp_path / "tune_results").exists()


def test_a_value_that_was_set_counts_in_a_resume(run_script, write):
    write(
        lazy="DEPTH = 1",
        lib="""
            ARGS = _SINGLE = None
            def single(value=None):
                global _SINGLE
                if _SINGLE is None:
                    _SINGLE = value
                return _SINGLE
            def train(config):
                import lazy
                return {"loss": ARGS.epochs + single() + lazy.DEPTH}
        """,
    )
    source = """
        import argparse, sys, lazy, lib, tune
        samples, value = map(int, sys.argv[1:])
        lib.ARGS, lazy.DEPTH = argparse.Namespace(epochs=value, samples=samples), value
        lib.single(value)
        tune.run(lib.train, metric="loss", mode="min", num_samples=samples, resume=True)
    """
    run_script(source, 1, 2)
    run_script(source, 2, 2)
    output = run_script(source, 2, 3, code=1)
    for name in ("ARGS.epochs", "_SINGLE", "DEPTH"):
        assert f"the variable {name} has changed" in output


def test_a_requeued_job_goes_on_with_what_was_set_or_drawn(run_script, write, tmp_path):
    write(
        lib="SPLIT = None",
        data="""
            import numpy, random
            def split():
                return numpy.random.default_rng().permutation(1000)[:5]
            HELD_OUT, ROWS = split(), list(range(20))
            random.shuffle(ROWS)
            RNG, NAME = numpy.random.default_rng(), str(random.random())
        """,
        labels="from data import HELD_OUT\nY = HELD_OUT * 2",
    )
    source = """
        import os, random, signal, data, labels, lib, tune
        lib.SPLIT = random.random()
        def train(config):
            assert list(labels.Y) == list(data.HELD_OUT * 2)
            return {"loss": 1, "seen": [[lib.SPLIT, data.ROWS, labels.Y.tolist()], data.RNG.random(), data.NAME]}
        def die(trial_id, result):
            if trial_id == os.environ.get("DIE_AT"):
                os.kill(os.getpid(), signal.SIGKILL)
        tune.run(train, metric="loss", mode="min", num_samples=2, max_concurrent_trials=1, stop=die, resume=True)
    """
    run_script(source, environment={"DIE_AT": "trial_00001"}, code=-signal.SIGKILL)
    assert "continues on its stored data" in run_script(source)
    first, second = seen(tmp_path)
    assert first[0] == second[0] and None not in first[0]
    assert first[1] != second[1] and first[2] != second[2]


@pytest.mark.parametrize("seed", ["", "numpy.random.seed(0)"])
def test_a_draw_is_never_sent_in_part(run_script, write, seed):
    write(
        data=f"""
            import ctypes, numpy
            class Matrix:
                def __init__(self, rows):
                    self.handle = ctypes.c_void_p(id(rows))
            {seed}
            Y = numpy.random.rand(3)
            X = Matrix(Y)
            def train(config):
                return Y[0] + bool(X)
        """
    )
    output = run_script("import data, tune\ntune.run(data.train)", code=0 if seed else 1)
    assert ("data.X cannot be pickled" in output and "Give the draw a seed" in output) == (not seed)


@pytest.mark.parametrize("how", ["notebook", "prompt"])
def test_a_script_without_a_file_can_set_things_too(write, tmp_path, how):
    write(lib="A = 1\ndef train(config):\n    return {'seen': A}")
    cells = ["import lib, tune", "lib.A = 2", "tune.run(lib.train)"]
    notebook = f"""
        import linecache
        for number, cell in enumerate({cells}):
            name = f"<ipython-input-{{number}}>"
            linecache.cache[name] = len(cell), None, [cell], name
            exec(compile(cell, name, "exec"))
    """
    program = textwrap.dedent(notebook) if how == "notebook" else "\n".join(cells)
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, check=True)
    assert seen(tmp_path) == [2]
