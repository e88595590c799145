"""Experiments in a bucket, against an S3 server on loopback. Each "machine" is a cache folder of its own."""

import gzip
import importlib
import io
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import tune
from tune.cli.main import commands
from tune.core import events as ev
from tune.service.courier import Courier
from tune.storage import lock
from tune.storage.folder import ExperimentFolder
from tune.storage.mirror import bucket as buckets
from tune.storage.mirror import claiming, mirror, retries, uploader
from tune.storage.mirror.link import status_of
from tune.storage.mirror.segments import Chain, Stored, Writer
from tune.storage.records import header_line, to_line

ROOT = Path(__file__).parents[2]


class Store:
    """One new bucket, as any other tool sees it."""

    def __init__(self, server, tmp_path, monkeypatch):
        self.server = server
        self.name = f"test-{uuid.uuid4().hex}"
        self.url = f"s3://{self.name}/runs"
        self.exp = f"{self.url}/exp"
        self._tmp_path = tmp_path
        self._monkeypatch = monkeypatch
        with buckets.Bucket(self.url)._client() as self.client:
            self.client.create_bucket(Bucket=self.name)
        self.move_to("first")

    def move_to(self, machine):
        self._monkeypatch.setenv("XDG_CACHE_HOME", str(self._tmp_path / machine))
        self.folder = self._tmp_path / machine / "tune/s3" / self.name / "runs/exp"
        self.server.requests.clear()

    def names(self, start=""):
        found = self.client.list_objects_v2(Bucket=self.name, Prefix=f"runs/exp/{start}")
        return [each["Key"].removeprefix("runs/exp/") for each in found.get("Contents", ())]

    def read(self, key):
        return self.client.get_object(Bucket=self.name, Key=f"runs/exp/{key}")["Body"].read()

    def delete(self, start=""):
        for key in self.names(start):
            self.client.delete_object(Bucket=self.name, Key=f"runs/exp/{key}")

    def fetched_checkpoints(self):
        paths = (path for method, path in self.server.requests if method == "GET")
        return sorted(found for path in paths for found in re.findall(r"checkpoints/(\w+/\w+)", path))

    def run(self, trainable=None, **options):
        usual = {"config": {"x": tune.grid_search([1, 2])}, "stop": {"step": 2}, "loggers": ["json"]}
        usual |= {"metric": "loss", "mode": "min", "storage_path": self.url, "name": "exp", "verbose": 0}
        return tune.run(trainable or train, **{"executor": "inline", **usual, **options})

    def go_down(self):
        self.server.meddle = lambda *_: 403  # Unlike a 503, the client does not sleep on it.

    def come_back(self):
        self.server.meddle = None


@pytest.fixture
def store(s3_server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(mirror, "SEGMENT_EVERY_S", 0.05)
    monkeypatch.setattr(retries, "_LONGEST_PAUSE_S", 0.25)
    yield Store(s3_server, tmp_path, monkeypatch)
    s3_server.meddle = None


def train(config):
    checkpoint = tune.get_checkpoint()
    for step in range(checkpoint.to_dict()["step"] + 1 if checkpoint else 1, 100):
        print(f"at step {step}")
        while step == config.get("waits_at") and not os.path.exists(config["gate"]):
            time.sleep(0.02)
        state = tune.Checkpoint.from_dict({"step": step, "x": config["x"]})
        tune.report({"loss": config["x"] + 1 / step, "step": step}, checkpoint=state)


def cli(*words, code=0):
    result = CliRunner().invoke(commands, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def steps_of(analysis):
    return [list(frame["step"]) for frame in analysis.trial_dataframes.values()]


def results_in(folder):
    journal = folder / "journal.jsonl"
    return journal.read_bytes().count(b'"type":"result"') if journal.exists() else 0


@pytest.fixture
def gated(store, tmp_path):
    """Starts a run on a thread. Its one trial waits before step 2, until `gate` exists."""
    gate = tmp_path / "gate"
    with ThreadPoolExecutor() as pool:

        def start(**options):
            config = {"x": 1, "waits_at": 2, "gate": str(gate)}
            return pool.submit(store.run, config=config, **options)

        start.open = gate.touch
        yield start
        gate.touch()
        store.come_back()


def wait_for_first_result(store, wait_for):
    wait_for(
        lambda: results_in(store.folder) and status_of(ExperimentFolder(store.folder)).behind_since is None
    )


def test_another_machine_reads_it_and_fetches_only_what_is_used(store, tmp_path):
    ran = store.run(executor="local", loggers=["json", "tensorboard"])
    assert ran.experiment_path == str(store.folder)
    store.move_to("second")
    analysis = tune.ExperimentAnalysis(store.exp)
    assert analysis.experiment_path == store.exp
    assert analysis.results_df.drop(columns="logdir").equals(ran.results_df.drop(columns="logdir"))
    assert analysis.results_df["logdir"].iloc[0] == f"{store.exp}/files/trial_00000"
    assert re.search(r"exp +finished +2/2", cli("ls", store.url))
    assert f"The mirror at {store.exp} is complete." in cli("status", store.exp)
    assert cli("logs", store.exp, "1") == "at step 1\nat step 2\n"
    assert len(json.loads(cli("export", store.exp, "--json"))) == 2
    assert cli("report", store.exp).strip() == str(tmp_path / "exp.html")
    place = json.loads(cli("best", store.exp, "--json"))["checkpoint"]
    assert store.names(place.removeprefix(f"{store.exp}/") + "/checkpoint_dict.pkl")
    printed = cli("status", store.exp, "--json") + cli("export", store.exp) + Path("exp.html").read_text()
    assert analysis.view.state.path not in printed
    assert store.fetched_checkpoints() == []
    assert analysis.best_checkpoint.to_dict() == {"step": 2, "x": 1}
    cli("export", store.exp, "--best", "winner")
    assert tune.Checkpoint("winner/checkpoint").to_dict() == {"step": 2, "x": 1}
    assert store.fetched_checkpoints() == ["trial_00000/checkpoint_000001"]
    assert {method for method, _ in store.server.requests} <= {"GET", "HEAD"}
    assert not (tmp_path / "second").exists()


def test_another_machine_resumes_it_and_the_first_follows(store, capsys):
    how = {"executor": "local", "loggers": None, "resume": True}
    store.run(**how)
    store.move_to("second")
    finished = store.run(**how, verbose=1)
    assert "checkpoint_000001 (not here yet" in "".join(capsys.readouterr())
    assert store.fetched_checkpoints() == []
    assert finished.best_checkpoint.to_dict() == {"step": 2, "x": 1}
    assert cli("logs", store.folder, "1") == "at step 1\nat step 2\n"
    store.move_to("third")
    assert steps_of(store.run(**how, stop={"step": 3})) == [[1, 2, 3]] * 2
    assert store.fetched_checkpoints() == ["trial_00000/checkpoint_000001", "trial_00001/checkpoint_000001"]
    store.move_to("first")
    assert steps_of(store.run(**how, stop={"step": 4})) == [[1, 2, 3, 4]] * 2
    assert store.read("files/trial_00001/output.log").count(b"at step") == 4
    assert len(store.names("files/trial_00001/events.out")) == 1
    assert len(store.read("files/trial_00001/result.json").splitlines()) == 4
    assert len(store.read("files/trial_00001/progress.csv").splitlines()) == 5


def test_the_manuals_example_runs(store, run_script):
    page = (ROOT / "docs/object-storage.md").read_text()
    code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1].replace("my-bucket", store.name)
    assert f"The mirror at {store.url}/study is complete." in run_script(code)


def test_a_name_that_the_bucket_has_is_not_used_again(store):
    store.run()
    store.move_to("second")
    assert store.run(stop={"step": 1}).experiment_path == f"{store.folder}_2"
    store.move_to("third")
    assert store.run(stop={"step": 1}, resume=True).experiment_path == f"{store.folder}_2"
    assert steps_of(tune.ExperimentAnalysis(store.exp)) == [[1, 2]] * 2


def test_an_outage_holds_up_no_trial_shows_as_lag_and_loses_nothing(store, gated, wait_for, monkeypatch):
    monkeypatch.setattr(mirror, "OUTAGE_AFTER_S", 0.05)
    run = gated(stop={"step": 30}, keep_checkpoints_num=1)
    wait_for_first_result(store, wait_for)
    store.go_down()
    gated.open()
    wait_for(lambda: b'"run_ended"' in (store.folder / "journal.jsonl").read_bytes())
    wait_for(lambda: status_of(ExperimentFolder(store.folder)).error)
    assert re.search(r"The mirror at \S+ is .+ behind\. Cannot use .*403", cli("status", store.folder))
    assert not run.done()
    store.come_back()
    run.result()
    assert steps_of(analysis := tune.ExperimentAnalysis(store.exp)) == [list(range(1, 31))]
    assert analysis.best_checkpoint.to_dict()["step"] == 30
    assert len(store.names("checkpoints/")) == 1
    assert status_of(ExperimentFolder(store.folder)).error is None


def test_a_run_says_what_is_missing_and_upload_completes_it(store, gated, wait_for):
    run = gated(upload_timeout_s=0.01)
    wait_for_first_result(store, wait_for)
    store.go_down()
    gated.open()
    with pytest.raises(tune.TuneError, match=r"1 of the results.*trial_00000/checkpoint_000001") as caught:
        run.result()
    assert steps_of(caught.value.analysis) == [[1, 2]]
    assert f"tune upload {store.folder}" in str(caught.value)
    assert "is not complete" in cli("status", store.folder)
    assert "Cannot use" in cli("upload", store.folder, code=1)
    store.come_back()
    store.move_to("second")
    assert "has not run here" in cli("upload", store.exp, code=1)
    store.move_to("first")
    assert "is complete" in cli("upload", store.exp)
    assert tune.ExperimentAnalysis(store.exp).best_checkpoint.to_dict()["step"] == 2


def test_a_mirror_that_is_deleted_during_the_run_is_not_called_complete(store, gated, wait_for):
    run = gated()
    wait_for_first_result(store, wait_for)
    store.delete()
    gated.open()
    with pytest.raises(tune.TuneError, match="has deleted segments"):
        run.result()
    store.delete()
    cli("upload", store.folder)
    assert len(store.names("checkpoints/")) == 2
    assert steps_of(tune.ExperimentAnalysis(store.exp)) == [[1, 2]]


def test_a_proxys_404_is_not_taken_for_a_deleted_experiment(store):
    store.run()
    store.server.meddle = lambda environ, _: ".gz" in environ["PATH_INFO"] and 404
    with pytest.raises(tune.TuneError, match="Cannot use"):
        store.run(resume=True)
    assert results_in(store.folder) == 4


def test_an_inline_trials_own_keys_are_not_the_mirrors(store, monkeypatch):
    signers = set()
    store.server.meddle = lambda environ, _: signers.add(environ["HTTP_AUTHORIZATION"].split("/")[0])

    def sets_keys(config):
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "FORTHEDATA")
        train(config)

    store.run(sets_keys)
    assert len(signers) == 1


def test_ctrl_c_ends_the_wait_and_says_what_is_missing(store, start_script, tmp_path, wait_for):
    script = """
        import os, sys, time, tune
        def train(config):
            open("begun", "w").close()
            while not os.path.exists("gate"):
                time.sleep(0.02)
            return 1
        tune.run(train, storage_path=sys.argv[1], name="exp", executor="inline", loggers=[])
    """
    process = start_script(script, store.url)
    wait_for((tmp_path / "begun").exists)
    store.go_down()
    (tmp_path / "gate").touch()
    next(line for line in process.stdout if "Waiting for the upload" in line)
    process.send_signal(signal.SIGINT)
    assert "1 of the results" in process.stdout.read()
    assert process.wait() != 0


def test_a_second_driver_is_refused_while_the_first_lives(store, gated, wait_for, monkeypatch):
    monkeypatch.setattr(claiming, "BEAT_S", 0.2)
    run = gated()
    wait_for_first_result(store, wait_for)
    assert "exp: running" in cli("status", store.exp)
    store.move_to("second")
    with pytest.raises(tune.TuneError, match=rf"is being run by process {os.getpid()} on .*first"):
        gated(resume=True).result()
    assert "Steer it there" in cli("stop", store.exp, code=1)
    assert "is being run by" in cli("enqueue", store.exp, "x=1", "--outside-ranges", code=1)
    gated.open()
    assert steps_of(run.result()) == [[1, 2]]


def test_a_silent_driver_of_another_host_is_waited_out(store, tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "LAPSE_S", 3)
    store.run()
    chain = Chain(buckets.Bucket(store.exp))
    chain.read_on(None)
    began = time.time()
    assert chain.create(chain.next_header(WRITER, chain.size, {}), store.folder / "journal.jsonl", tmp_path)
    analysis = store.run(stop={"step": 3}, resume=True)
    assert analysis.view.run.time > began + 2
    assert steps_of(analysis) == [[1, 2, 3]] * 2


def test_a_run_that_waits_for_a_checkpoint_can_be_stopped(store, wait_for):
    store.run(executor="local")
    store.move_to("second")
    store.server.meddle = lambda environ, _: "/checkpoints/" in environ["PATH_INFO"] and 403
    with ThreadPoolExecutor() as pool:
        run = pool.submit(store.run, executor="local", stop={"step": 3}, resume=True)
        wait_for(store.fetched_checkpoints)
        cli("stop", store.exp)
        assert steps_of(run.result()) == [[1, 2]] * 2
    store.come_back()
    assert steps_of(store.run(executor="local", stop={"step": 3}, resume=True)) == [[1, 2, 3]] * 2


def test_a_driver_that_was_taken_over_changes_nothing(store, gated, wait_for, monkeypatch, capsys, tmp_path):
    """It wakes with a checkpoint of the same name as its successor's."""
    monkeypatch.setattr(lock, "LAPSE_S", 0)
    monkeypatch.setattr(claiming, "BEAT_S", 1000)
    monkeypatch.setattr(mirror, "FILES_EVERY_S", 1000)

    def successor(config):
        train({"x": 7})

    config = {"x": 1, "waits_at": 2, "gate": str(tmp_path / "gate")}
    old = gated(executor="local")
    wait_for_first_result(store, wait_for)
    store.move_to("second")
    store.run(successor, config=config, resume=True)
    before = {key: store.read(key) for key in store.names()}
    gated.open()
    with pytest.raises(tune.TuneError, match="Another run has taken over"):
        old.result()
    assert {key: store.read(key) for key in before} == before
    assert tune.ExperimentAnalysis(store.exp).best_checkpoint.to_dict() == {"step": 2, "x": 7}
    store.move_to("first")
    store.run(successor, config=config, resume=True)
    assert f"moved to {store.folder}.aside" in capsys.readouterr().err
    assert tune.ExperimentAnalysis(f"{store.folder}.aside").best_checkpoint.to_dict() == {"step": 2, "x": 1}
    assert sorted(store.names("checkpoints/")) == sorted(key for key in before if "checkpoints/" in key)


def test_a_segment_whose_answer_was_lost_is_not_taken_for_anothers(store):
    seen = set()

    def lose_first_answer(environ, serve):
        path = environ["PATH_INFO"]
        if environ["REQUEST_METHOD"] == "PUT" and path.endswith(("2.gz", "3.gz")) and path not in seen:
            seen.add(path)
            serve()
            return 500
        return None

    store.server.meddle = lose_first_answer
    store.run()
    assert len(seen) == 2
    assert steps_of(tune.ExperimentAnalysis(store.exp)) == [[1, 2]] * 2


def test_a_store_that_cannot_fence_is_refused(store):
    store.server.meddle = lambda environ, _: environ.pop("HTTP_IF_NONE_MATCH", None) and None
    with pytest.raises(tune.TuneError, match="ignores If-None-Match"):
        store.run()
    assert store.names() == []
    assert not store.folder.exists()


def test_no_key_is_stored_and_the_trainable_goes_up_only_on_request(store, tmp_path):
    how = {"executor": "local", "config": {"x": 1}, "resume": True}
    trainable = tune.with_parameters(lambda config, data: train(config), data="a private data set")
    store.run(trainable, **how)
    stored = [gzip.decompress(store.read(key)) if ".gz" in key else store.read(key) for key in store.names()]
    assert not any(b"a private data set" in each for each in stored)
    stored += [path.read_bytes() for path in store.folder.rglob("*") if path.is_file()]
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        assert not any(os.environ[name].encode() in each for each in stored)
    store.move_to("second")
    cli("set", store.exp, "num_samples=2")
    assert "without upload_trainable" in cli("resume", store.exp, code=1)
    assert len(store.run(trainable, **how, upload_trainable=True).trials) == 2
    store.move_to("third")
    cli("set", store.exp, "num_samples=3")
    cli("resume", store.exp)
    assert (store.folder / "trainable").stat().st_mode & 0o777 == 0o700
    assert steps_of(tune.ExperimentAnalysis(store.exp)) == [[1, 2]] * 3
    store.run(trainable, **how)
    assert store.names("trainable") == []


def test_another_machine_debugs_a_trial_from_its_checkpoint(store, tmp_path):
    store.run(executor="local", config={"x": 1}, upload_trainable=True)
    store.move_to("second")
    done = subprocess.run(
        [sys.executable, "-m", "tune", "debug", store.exp, "0"], capture_output=True, text=True
    )
    assert "at step 3" in done.stdout, done.stderr
    with pytest.raises(tune.TuneError, match="tune export URL --best"):
        tune.Checkpoint(json.loads(cli("best", store.exp, "--json"))["checkpoint"])


def test_a_command_resumes_on_a_machine_that_lacks_its_folder(store, tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    (project / "program.py").write_text("""print('{"loss": 1}')""")
    monkeypatch.chdir(project)
    program = tune.command([sys.executable, "program.py", "{x}"])
    store.run(program, executor="local", config={"x": 1}, stop=None, upload_trainable=True)
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(project)
    store.move_to("second")
    cli("set", store.exp, "num_samples=2")
    cli("resume", store.exp)
    assert list(tune.ExperimentAnalysis(store.exp).results_df["loss"]) == [1, 1]


def test_config_objects_reach_another_machine(store):
    def halves(config):
        assert isinstance(config["x"], Fraction)
        train({"x": float(config["x"])})

    config = {"x": tune.sample_from(lambda _: Fraction(1, 2))}
    store.run(halves, config=config)
    store.move_to("second")
    assert steps_of(store.run(halves, config=config, stop={"step": 3}, resume=True)) == [[1, 2, 3]]


def test_large_and_odd_files_come_back_as_they_were(store, tmp_path, monkeypatch):
    monkeypatch.setattr(buckets, "IN_PARTS_FROM", 6 * 2**20)
    files = {"big.bin": os.urandom(11 * 2**20), "a b/ü+%41?.txt": b"odd", "new\nline": b"", "\udcff": b"raw"}
    source = tmp_path / "source"
    (source / "empty").mkdir(parents=True)
    for name, content in files.items():
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_bytes(content)

    def saves(config):
        Path(tune.get_context().get_trial_dir(), "plot.png").write_text("mine")
        Path(tune.get_context().get_trial_dir(), "link").symlink_to(source / "big.bin")
        tune.report({"loss": 0, "step": 2}, checkpoint=tune.Checkpoint(source))

    store.run(saves, config={})
    assert sum(path.endswith("big.bin") for method, path in store.server.requests if method == "PUT") == 3
    fetched = Path(tune.ExperimentAnalysis(store.exp).best_checkpoint.path)
    assert {name: (fetched / name).read_bytes() for name in files} == files
    assert (fetched / "empty").is_dir()
    assert store.read("files/trial_00000/plot.png") == b"mine"
    assert store.names("files/trial_00000/link") == []


def test_links_in_a_checkpoint_do_not_hold_up_the_mirror(store, tmp_path):
    class Links(tune.Trainable):
        def step(self):
            Path(self.logdir, "checkpoint_100000_steps").mkdir()
            Path(self.logdir, "checkpoint_100000_steps/own").touch()
            return {"loss": 0, "step": 2}

        def load_checkpoint(self, folder):
            pass

        def save_checkpoint(self, folder):
            Path(folder, "weights").write_text("w")
            (tmp_path / "base").write_text("b")
            for name, target in {"latest": "weights", "base": tmp_path / "base", "itself": "."}.items():
                Path(folder, name).symlink_to(target)

    def remove_base(environ, _):
        if "/checkpoints/" in environ["PATH_INFO"] and (tmp_path / "base").exists():
            (tmp_path / "base").unlink(missing_ok=True)
            return 403
        return None

    store.server.meddle = remove_base
    store.run(Links, config={}, checkpoint_at_end=True, upload_timeout_s=30)
    fetched = Path(tune.ExperimentAnalysis(store.exp).best_checkpoint.path)
    assert {each.name: each.read_text() for each in fetched.iterdir()} == {
        "weights": "w",
        "latest": "w",
        "base": "b",
    }
    assert store.names("files/trial_00000/checkpoint") == ["files/trial_00000/checkpoint_100000_steps/own"]


def test_a_key_that_leads_out_of_a_checkpoint_is_not_followed(store):
    store.run(config={"x": 1})
    key = store.names("checkpoints/")[-1].replace("checkpoint_dict.pkl", "%2E%2E/%2E%2E/%2E%2E/planted")
    store.client.put_object(Bucket=store.name, Key=f"runs/exp/{key}", Body=b"")
    fetched = Path(tune.ExperimentAnalysis(store.exp).best_checkpoint.path)
    assert not list(fetched.parents[1].rglob("planted"))


def test_a_trial_goes_further_back_if_its_checkpoint_was_deleted_from_the_bucket(store, capsys):
    store.run(config={"x": 1})
    store.delete("checkpoints/trial_00000/checkpoint_000001")
    store.move_to("second")
    with pytest.raises(tune.TuneError, match="is gone from"):
        tune.ExperimentAnalysis(store.exp).best_checkpoint.to_dict()
    assert steps_of(store.run(config={"x": 1}, stop={"step": 3}, resume=True)) == [[1, 2, 3]]
    assert "goes further back" in capsys.readouterr().err


def test_what_was_deleted_from_the_bucket_does_not_come_back(store):
    store.run()
    store.delete()
    assert steps_of(store.run(stop={"step": 1}, resume=True)) == [[1]] * 2
    assert steps_of(tune.ExperimentAnalysis(store.exp)) == [[1]] * 2
    assert steps_of(tune.ExperimentAnalysis(f"{store.folder}.aside")) == [[1, 2]] * 2


def test_upload_dir_gives_a_local_experiment_a_mirror_which_it_keeps(store, tmp_path, capsys):
    store.run(storage_path="local")
    assert store.run(storage_path="local", upload_dir=store.url, resume=True).experiment_path.endswith(
        "local/exp"
    )
    assert tune.ExperimentAnalysis(store.exp).best_checkpoint.to_dict()["step"] == 2
    store.run(storage_path="local", stop={"step": 3}, resume=True)
    assert "is still mirrored" in capsys.readouterr().err
    assert steps_of(tune.ExperimentAnalysis(store.exp)) == [[1, 2, 3]] * 2
    with pytest.raises(tune.ConfigError, match="second mirror"):
        store.run(storage_path="local", upload_dir=f"{store.url}2", resume=True)
    store.run(storage_path="other")
    with pytest.raises(tune.ConfigError, match="two different experiments"):
        store.run(storage_path="other", upload_dir=store.url, resume=True)
    assert not (tmp_path / "first").exists()


def test_an_experiment_of_format_1_gets_a_mirror(store, tmp_path):
    old = next(
        path.parent
        for path in sorted(ROOT.glob("tests/fixtures/**/journal.jsonl"))
        if b'"format":1' in path.read_bytes()
    )
    folder = Path(shutil.copytree(old, tmp_path / "old"))
    (folder / ".mirror.json").write_text(json.dumps({"url": store.exp}))
    cli("upload", folder)
    assert Path(tune.ExperimentAnalysis(store.exp).view.reader.folder.journal).read_bytes() == (
        (folder / "journal.jsonl").read_bytes()
    )


@pytest.mark.parametrize("line", ["storage_path: URL", "upload_dir: URL", "sync_config: {upload_dir: URL}"])
def test_a_file_can_name_a_bucket(store, tmp_path, line):
    text = "name: exp\nrun: builtins:len\nexecutor: inline\nconfig: {x: 1}\n"
    (tmp_path / "e.yaml").write_text(text + line.replace("URL", store.url))
    cli("run", "e.yaml", "--dry-run")
    assert store.server.requests == []
    output = cli("run", "e.yaml")
    assert f"The mirror at {store.exp} is complete." in output
    assert "no effect" not in output
    assert "cannot be mirrored" in cli("create", "e.yaml", code=2)


def test_a_tuner_is_restored_from_the_url(store):
    def fails_once(config):
        if not tune.get_checkpoint():
            tune.report({"step": 1}, checkpoint=tune.Checkpoint.from_dict({"step": 1}))
            raise RuntimeError("preempted")
        train(config)

    how = tune.RunConfig(name="exp", sync_config=tune.SyncConfig(upload_dir=store.url), stop={"step": 2})
    search = tune.TuneConfig(metric="loss", mode="min", scheduler=tune.schedulers.ASHAScheduler(max_t=9))
    assert not tune.Tuner.can_restore(store.exp)
    assert tune.Tuner(fails_once, param_space={"x": 1}, tune_config=search, run_config=how).fit().num_errors
    assert tune.Tuner.can_restore(store.exp)
    results = tune.Tuner.restore(store.exp, fails_once, resume_errored=True).fit()
    assert results.get_best_result().checkpoint.to_dict() == {"step": 2, "x": 1}
    assert tune.ExperimentAnalysis(store.exp).view.run.settings["scheduler"]["max_t"] == 9


def test_a_search_learns_from_a_url(store, tmp_path):
    how = {"config": {"x": tune.uniform(0, 1)}, "search_alg": "tpe", "stop": {"step": 1}, "seed": 0}
    first = store.run(**how, num_samples=12, loggers=[])
    picks = [
        [trial.config for trial in store.run(**how, storage_path="local", num_samples=2, **source).trials]
        for source in (
            {"warm_start": first},
            {"warm_start": tune.ExperimentAnalysis(store.exp)},
            {"warm_start": []},
        )
    ]
    assert picks[0] == picks[1] != picks[2]
    assert list(tune.ExperimentAnalysis("local/exp_2").view.run.warm_start) == [store.exp]
    cli("enqueue", "local/exp_2", "x=0.5")
    with pytest.raises(tune.ConfigError, match="There is no experiment at"):
        store.run(**how, storage_path="local", warm_start=f"{store.url}/typo")


def test_an_order_without_a_run_reaches_the_bucket_or_is_refused(store):
    store.run()
    store.move_to("second")
    tune.open_experiment(store.exp).enqueue({"x": 1})
    assert len(tune.ExperimentAnalysis(store.exp).trials) == 3
    store.go_down()
    assert "Cannot use" in cli("enqueue", store.folder, "x=2", code=1)
    store.come_back()
    store.move_to("first")
    cli("enqueue", store.folder, "x=2")
    assert [trial.config["x"] for trial in store.run(resume=True).trials] == [1, 2, 1, 2]


def test_prune_shrinks_the_bucket_and_rm_leaves_it(store):
    store.run()
    store.move_to("second")
    assert f"They go from {store.exp} too" in cli("prune", store.exp, "--top=1", "--thin", "--final", "--yes")
    assert [name.split(".")[0] for name in store.names("checkpoints/")] == [
        "checkpoints/trial_00000/checkpoint_000001"
    ]
    assert "removes folders only" in cli("rm", store.exp, "--yes", code=2)
    assert f"Its mirror at {store.exp} stays" in cli("rm", store.folder, "--yes")
    assert not store.folder.exists()
    assert store.run(resume=True).best_checkpoint.to_dict() == {"step": 2, "x": 1}


def test_what_cannot_have_a_bucket_says_so(store):
    with pytest.raises(tune.ConfigError, match="cannot be mirrored"):
        tune.open_experiment("exp", storage_path=store.url, config={"x": tune.uniform(0, 1)})
    assert "not on a URL" in cli("serve", store.url, code=2)
    assert store.server.requests == []
    store.run()
    assert "Did you mean 'exp'?" in cli("status", f"{store.url}/exq", code=1)
    assert f"such as {store.exp}" in cli("status", store.url, code=1)
    with pytest.raises(tune.TuneError, match="It is mirrored to"):
        Courier(ExperimentFolder(str(store.folder)), print, is_server=True).stand_in.serve()


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("s3://key:hunter2@bucket/runs", "Put keys in AWS_ACCESS_KEY_ID"),
        ("s3://bucket/runs?endpoint_override=hunter2", "AWS_ENDPOINT_URL"),
        ("s3://", "must name a bucket"),
        ("s3://bucket/../runs", "must name a bucket"),
        ("s3://no-such-bucket", "Create the bucket"),
        (Path("s3://no-such-bucket/runs"), "Create the bucket"),
    ],
)
def test_a_bad_url_is_refused_before_anything_is_written(store, tmp_path, url, cause):
    with pytest.raises(tune.TuneError, match=cause) as caught:
        store.run(storage_path=url)
    assert "hunter2" not in str(caught.value)
    assert list(tmp_path.iterdir()) == []


def test_a_missing_client_or_key_is_named(store, monkeypatch):
    assert os.environ["AWS_EC2_METADATA_SERVICE_ENDPOINT"] == store.server.endpoint
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(tune.TuneError, match="Set AWS_ACCESS_KEY_ID"):
        store.run()
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(tune.ConfigError, match="pip install boto3"):
        store.run()
    assert cli("status", store.exp, code=2).startswith("An s3:// URL needs boto3")


def test_a_damaged_segment_is_named(store):
    store.run()
    store.client.put_object(Bucket=store.name, Key="runs/exp/journal/00000003.gz", Body=b"not gzip")
    assert f"{store.exp}/journal/00000003.gz is damaged" in cli("status", store.exp, code=1)


def test_a_killed_driver_whose_disk_is_wiped_leaves_a_bucket_that_resumes(store, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    chaos = importlib.import_module("chaos_s3")
    kills, _ = chaos.play_round(store.server, "pbt", str(tmp_path), random.Random(1), most_kills=3)
    assert kills > 0


class Memory(buckets.Bucket):
    """For properties, which take more requests than a server could answer quickly."""

    def __init__(self, after_write=lambda: None):
        super().__init__("s3://memory")
        self.objects = {}
        self.reads = 0
        self._after_write = after_write
        self._turn = threading.RLock()

    def opened(self, name):
        self.reads += 1
        if name not in self.objects:
            raise buckets.NoSuchObjectError(name)
        return io.BytesIO(self.objects[name])

    def create(self, name, file):
        file.seek(0)
        return name not in self.objects and not self.put(name, file.read())

    def put(self, name, content):
        with self._turn:
            self.objects[name] = content
            self._after_write()

    def delete(self, name):
        with self._turn:
            del self.objects[name]
            self._after_write()

    def sizes(self, start):
        return {name: len(content) for name, content in self.objects.copy().items() if name.startswith(start)}


WRITER = Writer("token", 1, "a test", "", 0)


def test_a_reader_catches_up_from_anywhere_with_few_segments(tmp_path):
    generator = random.Random(0)
    journal = tmp_path / "journal"
    journal.write_bytes(generator.randbytes(20_000))
    written = Chain(Memory())
    followers = [(Chain(written.bucket), (tmp_path / str(n)).open("w+b"), 0.5**n) for n in range(9)]
    for number in range(1234):
        folders = {f"path{generator.randrange(40)}": generator.choice([None, Stored(str(number), 1, 1)])}
        header = written.next_header(WRITER, written.size + generator.randrange(16), folders)
        assert written.create(header, journal, tmp_path)
        for chain, file, chance in followers:
            if generator.random() < chance:
                chain.read_on(file)
                assert Path(file.name).read_bytes() == journal.read_bytes()[: written.size]
                assert (chain.number, chain.folders) == (written.number, written.folders)
    for _, file, _ in followers:
        file.close()
    written.bucket.reads = 0
    Chain(written.bucket).read_on(None)
    assert written.bucket.reads <= 20


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(st.sampled_from(["save", "clone", "delete", "upload"]), st.integers(0, 3)), max_size=30
    )
)
def test_after_any_write_the_bucket_has_the_checkpoints_that_it_names(tmp_path_factory, actions):
    """Names are used again, and every checkpoint ends a batch."""
    folder = ExperimentFolder(str(tmp_path_factory.mktemp("exp")))
    os.mkdir(folder.staging)
    Path(folder.journal).write_bytes(header_line())
    kept = {}
    kept_at = {len(header_line()): {}}

    def check():
        chain = Chain(bucket)
        chain.read_on(None)
        stored = {path: bucket.objects[f"{each.key}/weights"] for path, each in chain.folders.items()}
        assert stored == kept_at.get(chain.size, {})

    def record(event):
        with open(folder.journal, "ab") as file:
            file.write(to_line(event))
            kept_at[file.tell()] = dict(kept)

    bucket = Memory(check)
    mirrored = uploader.Uploader(folder, Chain(bucket), WRITER, retries.Retries(), dict, dict)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(uploader, "_BATCH", 1)
        for number, (action, name) in enumerate([*actions, ("upload", 0)]):
            path = f"trial/checkpoint_{name}"
            if action == "upload":
                mirrored.catch_up()
                mirrored.delete_dropped()
            elif action == "delete" and kept.pop(path, None):
                record(ev.CheckpointDeleted(0, "trial", path))
                shutil.rmtree(f"{folder.path}/{path}")
            elif action != "delete" and path not in kept:
                donor = next(iter(kept), None) if action == "clone" else None
                kept[path] = kept[donor] if donor else b"%d" % number
                os.makedirs(f"{folder.path}/{path}")
                Path(folder.path, path, "weights").write_bytes(kept[path])
                cloned = ev.TrialCloned(0, "trial", "trial", donor, 1, path, 1, 0, {}, {})
                record(cloned if donor else ev.CheckpointSaved(0, "trial", path))
    assert {content for name, content in bucket.objects.items() if "weights" in name} == set(kept.values())
    assert os.listdir(folder.staging) == []
