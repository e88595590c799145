"""`tune serve` and `tune token` as commands."""

import json
import math
import os
import pty
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from click.testing import CliRunner

import tune
from tune.cli.main import commands
from tune.core.commands import Ask
from tune.core.errors import ConfigError
from tune.server.gate import Gate
from tune.server.refusals import HttpError
from tune.server.tokens import TokenFile
from tune.service.client import ServerLink
from tune.service.client_session import UnreachableError
from tune.storage.folder import ExperimentFolder
from tune.storage.lock import DriverLock

SEARCH = {"config": {"x": tune.uniform(0, 1)}, "metric": "loss", "mode": "min"}
TUNE = [sys.executable, "-m", "tune"]


def cli(*words):
    return CliRunner().invoke(commands, [str(word) for word in words])


def open_stream(server, path):
    connection = socket.create_connection(("127.0.0.1", server.port))
    connection.sendall(
        f"GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {server.token}\r\n\r\n".encode()
    )
    assert connection.recv(1 << 16).startswith(b"HTTP/1.1 200")
    return connection


def read_to_the_end(stream):
    with stream, stream.makefile("rb") as file:
        return any(line == b"0\r\n" for line in file)


def test_tokens_are_private_outlast_a_restart_and_can_be_replaced_while_it_runs(start_server):
    server = start_server()
    old = server.token
    assert server.link == f"http://127.0.0.1:{server.port}/#token={old}"
    file = server.folder / ".tune-server/tokens.json"
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert [each.laddr.ip for each in psutil.Process(server.process.pid).net_connections()] == ["127.0.0.1"]
    server.restart()
    assert server.token == old == cli("token", server.folder).stdout.strip()
    assert cli("token", server.folder, "--read").stdout.strip() == server.read_token != old

    stream = open_stream(server, "/api/changes")
    new = json.loads(cli("token", server.folder, "--new", "--json").stdout)
    for token, status in (
        (old, 401),
        (server.read_token, 401),
        (new["token"], 200),
        (new["read_token"], 200),
    ):
        assert server.request("GET", "/api", token=token)[0] == status
    assert read_to_the_end(stream)

    file.chmod(0o644)
    refused = cli("token", server.folder)
    assert (
        refused.exit_code == 1 and "not yours alone" in refused.stderr and new["token"] not in refused.output
    )


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_streams_frees_every_lock_and_writes_the_trials_files(start_server, how):
    server = start_server()
    experiment = server.open("oven", **SEARCH)
    experiment.report(experiment.ask(lease_s=60), 0.5)
    stream = open_stream(server, "/api/experiments/oven/changes")
    assert server.stop(how) == 128 + how
    assert read_to_the_end(stream) and server.log.read_text() == ""
    assert not os.listdir(server.folder / "oven/.claims")
    assert (server.folder / "oven/trial_00000/progress.csv").exists()


def test_a_call_that_waits_while_the_server_stops_goes_to_the_next_server(start_server, wait_for):
    server = start_server()
    tune.open_experiment(server.folder / "busy", **SEARCH)
    experiment = server.open("busy")
    with ThreadPoolExecutor(1) as pool:
        with DriverLock(ExperimentFolder(str(server.folder / "busy"))):
            asked = pool.submit(experiment.ask)
            wait_for(lambda: os.listdir(server.folder / "busy/.staging/commands"))
            assert server.stop() == 143
        server.start()
        assert asked.result().trial_id == "trial_00000"
    assert "Traceback" not in server.log.read_text()


def test_only_a_terminal_is_shown_the_tokens(tmp_path):
    def first_lines(count, reader, writer):
        process = subprocess.Popen(
            [*TUNE, "serve", "--port", "0"], cwd=tmp_path, stdout=writer, stderr=writer
        )
        os.close(writer)
        with open(reader) as file:
            try:
                return "".join(file.readline() for _ in range(count))
            finally:
                process.kill()
                process.wait()

    logged = first_lines(2, *os.pipe())
    token = cli("token", tmp_path / "tune_results").stdout.strip()
    assert f"tune token {tmp_path / 'tune_results'}" in logged and token not in logged
    assert f"/#token={token}" in first_lines(4, *pty.openpty())


def test_mistakes_are_named_before_it_serves(server, tmp_path):
    def refusal(*words):
        done = subprocess.run([*TUNE, "serve", *map(str, words)], capture_output=True, text=True)
        assert done.returncode in (1, 2) and not done.stdout and "Traceback" not in done.stderr
        return done.stderr

    assert f"Port {server.port} is in use" in refusal(tmp_path, "--port", server.port)
    assert f"already served by process {server.process.pid}" in refusal(server.folder, "--port", 0)
    (tmp_path / "no.pem").write_text("nothing")
    assert "PEM" in refusal(tmp_path, "--port", 0, "--tls-cert", tmp_path / "no.pem")
    tune.open_experiment(tmp_path / "oven", **SEARCH)
    for words, text in (
        ([tmp_path / "oven"], "is one experiment"),
        ([tmp_path / "a/b"], "There is no folder"),
        ([tmp_path / "no.pem"], "is not a folder"),
        (["--tls-key", tmp_path / "no.pem"], "--tls-cert"),
        (["--root-path", "https://example.com/tune"], "such as /tune"),
        (["--allow-host", "*"], "one name"),
    ):
        done = cli("serve", *words)
        assert done.exit_code == 2 and text in done.stderr


def test_without_the_extra_it_says_what_to_install_and_the_client_works(server, run_script):
    script = """
    import sys
    sys.modules.update(dict.fromkeys(["starlette", "uvicorn", "httptools", "uvloop"]))
    import tune
    from tune.cli.main import main

    experiment = tune.open_experiment("bare", server=sys.argv.pop(), config={"x": 1}, metric="loss", mode="min")
    experiment.tell(experiment.ask(), 0.5)
    print(experiment.analysis().best_result["loss"])
    main()
    """
    output = run_script(script, "serve", server.url, environment={"TUNE_TOKEN": server.token}, code=1)
    assert "0.5\n" in output and "pip install 'tune-hpo[serve]'" in output


def test_tls_is_checked_and_an_own_certificate_can_be_trusted(
    start_server, tmp_path, require, monkeypatch, capsys
):
    require(shutil.which("openssl"), "openssl")
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    subprocess.run(
        [
            *["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"],
            *[
                "-subj",
                "/CN=test",
                "-addext",
                "subjectAltName=IP:127.0.0.1",
                "-out",
                certificate,
                "-keyout",
                key,
            ],
        ],
        check=True,
        capture_output=True,
    )
    server = start_server("--tls-cert", certificate, "--tls-key", key, "--root-path", "/ml/tune/")
    assert server.url == f"https://127.0.0.1:{server.port}/ml/tune"
    with pytest.raises(ConfigError, match=r"cannot be trusted: self.signed.*TUNE_CA_FILE"):
        server.open("oven", **SEARCH)
    monkeypatch.setattr("tune.service.client_session._FIRST_PATIENCE_S", 0)
    monkeypatch.setattr("tune.service.client_session._NOTICE_AFTER_S", 0)
    without_tls = ServerLink(
        server.url.replace("https", "http"), "t", "oven", patience_s=math.inf
    )  # A worker's.
    with pytest.raises(UnreachableError, match="write https://"):
        without_tls.send(Ask("me"))
    without_tls.session.has_answered = True  # As if the server had been given its certificate since.
    with pytest.raises(UnreachableError):
        without_tls.send(Ask("me"), patience_s=1)
    assert "write https://" in capsys.readouterr().err
    monkeypatch.setenv("TUNE_CA_FILE", str(certificate))
    experiment = server.open("oven", **SEARCH)
    experiment.tell(experiment.ask(), 0.5)
    assert experiment.analysis().best_result["loss"] == 0.5
    with pytest.raises(ConfigError, match="cannot be trusted"):
        server.open("oven", server=server.url.replace("127.0.0.1", "localhost"))


def test_behind_a_proxy_and_beyond_its_rate(start_server):
    server = start_server("--root-path", "tune", "--allow-host", "ML.example.com", "--rate-limit", 4)
    assert server.request("GET", "/tune/openapi.json")[1]["servers"] == [{"url": "/tune"}]
    assert server.request("GET", "/tune")[1] == server.request("GET", "/")[1]
    origin = {"Origin": "https://ml.example.com"}
    assert server.request("GET", "/tune/api", headers=origin | {"Host": "ml.example.com"})[0] == 200
    assert server.request("GET", "/api", headers=origin)[0] == 200  # A proxy may change both Host and path.
    status, refusal = server.request("GET", "/api", headers={"Host": "other.example.com"})
    assert status == 403 and "--allow-host other.example.com" in refusal["text"]
    experiment = server.open("oven", **SEARCH)
    refusals = [body for status, body in (server.request("GET", "/api") for _ in range(100)) if status == 429]
    assert refusals[0]["text"] == "The limit is 4 requests a second."
    assert experiment.ask().trial_id == "trial_00000"  # The client waits its turn.


def test_beyond_loopback_any_address_is_its_own_and_no_other_name(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "GPU-box")
    monkeypatch.setattr(socket, "getfqdn", lambda: "gpu-box.example.com")
    gate = Gate(TokenFile(str(tmp_path)), "0.0.0.0", [], 1)
    for host in (b"192.0.2.1:8642", b"gpu-box:8642", b"gpu-box.example.com"):
        gate.check_place({b"host": host})
    with pytest.raises(HttpError):
        gate.check_place({b"host": b"gpu-box.rebound.example"})


def test_stalled_requests_and_too_many_commands_or_streams_are_turned_away(start_script, tmp_path, wait_for):
    script = """
    from tune.cli.main import main
    from tune.server import limits, running

    limits.STALL_S = 0.3
    limits.MOST_WAITING = limits.MOST_STREAMS = running._TICKS_A_SWEEP = 1
    main()
    """
    tune.open_experiment(tmp_path / "results/busy", **SEARCH)
    line = json.loads(start_script(script, "serve", "results", "--json", "--port", 0).stdout.readline())

    def sent(request, end="\r\n"):
        connection = socket.create_connection(("127.0.0.1", int(line["url"].rpartition(":")[2])))
        head = f"{request} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {line['token']}\r\n"
        connection.sendall((head + end).encode())
        return connection

    def status_of(connection):
        with connection:
            return connection.recv(1 << 16)[9:12]

    with DriverLock(ExperimentFolder(str(tmp_path / "results/busy"))), sent("GET /api/changes") as stream:
        waiting = sent("POST /api/experiments/busy/ask")
        assert stream.recv(100)
        wait_for(lambda: os.listdir(tmp_path / "results/busy/.staging/commands"))
        assert (
            status_of(sent("POST /api/experiments/busy/ask")) == status_of(sent("GET /api/changes")) == b"429"
        )
        for end in ("X: ", "Content-Length: 9\r\n\r\n{"):
            assert status_of(sent("POST /api/experiments/busy/ask", end)) == b""
    assert status_of(waiting) == b"200"  # To wait for an answer is not to stall.
