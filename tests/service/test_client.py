"""The Python client, against a real server."""

import math
import multiprocessing
import os
import pickle
import random
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

import tune
from tune.core.commands import Ask
from tune.core.errors import ConfigError
from tune.schedulers import ASHAScheduler, Decision
from tune.service.client import ServerLink
from tune.service.client_session import AccessError, UnreachableError
from tune.testing import check_invariants

SEARCH = {"config": {"x": tune.uniform(0, 1)}, "metric": "loss", "mode": "min", "seed": 1, "loggers": []}


def work_through(experiment):
    configs = []
    while (trial := experiment.ask()) is not None:
        experiment.tell(trial, trial.config["x"] + trial.seed % 100 / 1000)
        configs.append(trial.config)
    return configs


def test_it_tries_and_finds_what_it_does_in_a_folder(server, tmp_path):
    space = {
        "x": tune.uniform(0, 1),
        "shape": tune.choice([(1, 2), (3, 4)]),
        "text": {"choice": ["stays", "a constant"]},
        "limit": math.inf,
        "width": tune.choice(range(8, 64, 8)),
    }
    options = SEARCH | {"config": space, "num_samples": np.int64(5), "time_budget_s": timedelta(hours=1)}
    options |= {"search_alg": "tpe", "confirm": {"top": 2, "repeats": 2}}
    here = tune.open_experiment(tmp_path / "here", **options, scheduler=ASHAScheduler(max_t=9))
    there = server.open(**options, scheduler=ASHAScheduler(max_t=9))
    assert work_through(there) == work_through(here)
    found, expected = there.analysis(), here.analysis()
    assert isinstance(found, tune.ExperimentAnalysis)
    assert found.best_config == expected.best_config
    assert found.verdict.equals(expected.verdict)
    assert found.trial_dataframes["trial_00001"]["loss"].equals(
        expected.trial_dataframes["trial_00001"]["loss"]
    )
    check_invariants(server.folder / there.name)


def test_every_call_reaches_the_experiment(server):
    experiment = server.open("ofen #1, 50% größer?", **SEARCH, num_samples=1)
    first = experiment.ask(lease_s=60, holder="me")
    assert experiment.report(first, {"loss": math.nan}) is Decision.CONTINUE
    assert experiment.renew(first) is Decision.CONTINUE
    experiment.release(first)
    experiment.tell(experiment.ask(), error=ValueError("it boiled over"))
    experiment.retry()
    experiment.tell(experiment.ask(), 0.5)
    experiment.tell(0, 0.4, correct=True)
    experiment.add({"x": 0.1}, 0.1)
    experiment.set(num_samples=3, max_concurrent_trials=2)
    experiment.pause()
    with pytest.raises(tune.TuneError, match="paused"):
        experiment.ask()
    experiment.stop(experiment.enqueue({"x": 0.2}))
    experiment.retry("trial_00002")
    experiment.resume()
    assert experiment.ask().config == {"x": 0.2}
    experiment.release(2)
    experiment.stop()
    assert experiment.ask() is None
    analysis = experiment.analysis()
    assert [trial.last_result.get("loss") for trial in analysis.trials] == [0.4, 0.1, None]
    assert analysis.view.summary().state == "stopped"
    experiment.resume()
    assert len(work_through(experiment)) == 3
    check_invariants(server.folder / experiment.name)


def test_mistakes_raise_as_they_do_in_a_folder(server):
    experiment = server.open("typos", **SEARCH)
    trial = experiment.ask()
    with pytest.raises(ConfigError, match="no value for 'loss'"):
        experiment.tell(trial, {"los": 1})
    for name in ("trial_7", "../7", ".."):
        with pytest.raises(ConfigError, match="no trial"):
            experiment.tell(name, 1)
    with pytest.raises(ConfigError, match="Did you mean 'typos'"):
        server.open("typo")
    with pytest.raises(ConfigError, match="not plain data"):
        server.open(**SEARCH | {"config": {"x": tune.sample_from(lambda: 1)}})
    with pytest.raises(ConfigError, match="Did you mean 'metric'"):
        server.open(**SEARCH, metrik="loss")
    with pytest.raises(ConfigError, match="Leave out storage_path"):
        server.open(storage_path="results")
    with pytest.raises(ConfigError, match="token is for a server"):
        tune.open_experiment("typos", token="t")


def test_what_creation_warns_of_is_shown_to_the_creator(server, capsys):
    server.open(**SEARCH, checkpoint_score_attr="loss")
    assert "checkpoint_score_attr has no effect" in capsys.readouterr().err


def test_a_warm_start_names_an_experiment_on_the_server(server):
    earlier = server.open(**SEARCH)
    earlier.add({"x": 0.125}, 0.0)
    earlier.add({"x": 0.9}, 1.0)
    for given in (earlier.name, earlier.analysis()):
        later = server.open(**SEARCH, search_alg="auto", warm_start=given)
        assert later.ask().config == {"x": 0.125}


def test_tokens(server, monkeypatch):
    name = server.open(**SEARCH).name
    monkeypatch.delenv("TUNE_TOKEN", raising=False)
    with pytest.raises(AccessError, match="Set TUNE_TOKEN"):
        server.open(name, token=None)
    with pytest.raises(AccessError, match="token is wrong") as caught:
        server.open(name, token="tune_w_mistaken")
    assert "mistaken" not in str(caught.value)
    with pytest.raises(ConfigError, match="URL alone") as caught:
        server.open(name, server=server.link)
    assert server.token not in str(caught.value)
    monkeypatch.setenv("TUNE_TOKEN", f"{server.read_token}\n")
    reader = server.open(name, token=None)
    assert reader.analysis().trials == []
    assert server.read_token.encode() not in pickle.dumps(reader)
    with pytest.raises(AccessError, match="only reads"):
        reader.ask()


def test_threads_and_forked_processes_share_one_object(server):
    experiment = server.open(**SEARCH, num_samples=60)
    context = multiprocessing.get_context("fork")
    children = [context.Process(target=work_through, args=[experiment]) for _ in range(2)]
    for child in children:
        child.start()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work_through, [experiment, experiment, pickle.loads(pickle.dumps(experiment))]))
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0]
    trials = experiment.analysis().trials
    assert all(trial.last_result["loss"] == trial.config["x"] + trial.seed % 100 / 1000 for trial in trials)
    assert len(trials) == 60


def test_it_rides_out_a_restart_with_one_notice_and_then_gives_up_clearly(start_server, capsys, wait_for):
    server = start_server()
    experiment = server.open("oven", **SEARCH)
    impatient = ServerLink(server.url, server.token, "oven", patience_s=0.2)
    assert impatient.send(Ask("me")).status == "trial"
    trial = experiment.ask(lease_s=60)
    server.kill()
    with pytest.raises(UnreachableError, match="has not answered for 0 s: Connection refused"):
        impatient.send(Ask("me"))
    with ThreadPoolExecutor(1) as pool:
        told = pool.submit(experiment.tell, trial, 0.3)
        assert "does not answer" in wait_for(lambda: capsys.readouterr().err)
        server.start()
        told.result()
    assert capsys.readouterr().err == f"The server at {server.url} answers again.\n"
    assert experiment.analysis().best_result["loss"] == 0.3


@pytest.fixture
def lossy(server):
    """The URL of a relay that passes each request on, and loses all or the end of every other reply."""
    listener = socket.create_server(("127.0.0.1", 0))
    chance = random.Random(0)

    def relay():
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                with client, socket.create_connection(("127.0.0.1", server.port)) as upstream:
                    request = client.recv(1 << 16).replace(b"\r\n", b"\r\nConnection: close\r\n", 1)
                    upstream.sendall(request)
                    reply = b"".join(iter(lambda: upstream.recv(1 << 16), b""))
                    client.sendall(chance.choice([reply, reply, b"", reply[:-3]]))

    threading.Thread(target=relay, daemon=True).start()
    yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    listener.shutdown(socket.SHUT_RDWR)
    listener.close()


def test_lost_replies_double_nothing(server, lossy):
    experiment = server.open(**SEARCH, num_samples=4, server=lossy)
    experiment.enqueue({"x": 0.5})
    experiment.add({"x": 0.6}, 0.6)
    while (trial := experiment.ask()) is not None:
        experiment.report(trial, 1.0)
        experiment.tell(trial, 0.5)
    assert [trial.progress.results for trial in experiment.analysis().trials] == [2, 1, 2, 2, 2, 2]


@pytest.fixture
def stranger():
    """A web server that is not ours. It answers with `status`, and notes the paths that it is asked for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            other.paths.append(self.path)
            self.send_response(other.status)
            self.send_header("Location", f"{other.url}/elsewhere")
            self.end_headers()
            self.wfile.write(b"<html>")

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as other:
        other.url = f"http://127.0.0.1:{other.server_port}"
        other.paths = []
        threading.Thread(target=other.serve_forever, args=[0.01], daemon=True).start()
        yield other
        other.shutdown()


@pytest.mark.parametrize(
    ("status", "message"), [(200, "is not `tune serve`"), (404, "is not `tune serve`"), (307, "redirects to")]
)
def test_another_kind_of_server_is_named_and_no_redirect_is_followed(stranger, status, message):
    stranger.status = status
    with pytest.raises(ConfigError, match=message):
        tune.open_experiment("oven", server=stranger.url, token="t")
    assert stranger.paths == ["/api/experiments/oven/settings"]


def test_a_proxy_in_the_environment_serves_other_hosts_and_never_loopback(server, stranger, monkeypatch):
    stranger.status = 404
    monkeypatch.setenv("http_proxy", stranger.url)
    monkeypatch.setenv("no_proxy", "")
    server.open(**SEARCH).ask()
    assert stranger.paths == []
    with pytest.raises(ConfigError):
        tune.open_experiment("oven", server="http://tune.invalid:1/x", token="t")
    assert stranger.paths == ["http://tune.invalid:1/x/api/experiments/oven/settings"]


def test_a_server_that_was_never_reached_fails_with_the_likely_cause(server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        link = ServerLink(f"127.0.0.1:{unused.getsockname()[1]}", "t", "oven", patience_s=0)
        with pytest.raises(UnreachableError, match=r"Connection refused\. Check that `tune serve` runs"):
            link.send(Ask("me"))
    with pytest.raises(UnreachableError, match="write http://"):
        ServerLink(server.url.replace("http", "https"), "t", "oven", patience_s=0).send(Ask("me"))


def test_an_analysis_fetches_only_what_is_new_and_outlasts_its_experiment(server):
    experiment = server.open(**SEARCH)
    experiment.add({"x": 0.5}, 0.5)
    before = experiment.analysis()
    journal = os.path.join(before.experiment_path, "journal.jsonl")
    assert os.stat(os.path.dirname(before.experiment_path)).st_mode & 0o777 == 0o700
    inode = os.stat(journal).st_ino
    experiment.add({"x": 0.25}, 0.25)
    assert len(experiment.analysis().trials) == 2 and os.stat(journal).st_ino == inode
    shutil.rmtree(server.folder / experiment.name)
    again = server.open(experiment.name, **SEARCH)
    again.add({"x": 0.75}, 0.75)
    assert [trial.config["x"] for trial in again.analysis().trials] == [0.75]
    assert list(before.trial_dataframes["trial_00000"]["loss"]) == [0.5]


def test_a_journal_of_a_later_format_calls_for_an_upgrade_and_no_repair(server, monkeypatch):
    experiment = server.open("later", **SEARCH)
    monkeypatch.setattr("tune.storage.reader.FORMAT", 1)
    with pytest.raises(tune.TuneError, match=r"^The journal of http.* Upgrade tune to open it\.$"):
        experiment.analysis()


def test_options_change_while_others_keep_asking(server):
    experiment = server.open(**SEARCH)
    with ThreadPoolExecutor(4) as pool:
        working = [pool.submit(work_through, experiment) for _ in range(4)]
        server.open(experiment.name, num_samples=20)
    assert sum(len(each.result()) for each in working) == len(experiment.analysis().trials) >= 20
    check_invariants(server.folder / experiment.name)
