"""`tune serve` and `tune token`."""

from __future__ import annotations

import importlib.util
import os
import re
import shlex
import sys
import time

import click

from tune.cli.lookup import DEFAULT_STORAGE
from tune.cli.output import complain, json_option, print_json, say
from tune.core.errors import ConfigError, TuneError
from tune.core.garbage import rarely_collecting
from tune.server.limits import REQUESTS_PER_S
from tune.server.tokens import LOOK_EVERY_S, TokenFile
from tune.storage.folder import ExperimentFolder
from tune.storage.mirror.urls import is_url

_PORT = 8642
_LIBRARIES = ("starlette", "uvicorn", "httptools", "uvloop", "plotly")
_FILE = click.Path(exists=True, dir_okay=False)

_folder_argument = click.argument("folder", metavar="[FOLDER]", default=DEFAULT_STORAGE)
_token_file_option = click.option(
    "--token-file", metavar="FILE", help="Where the tokens are kept.  [default: in FOLDER/.tune-server]"
)


@click.command(short_help="Open a dashboard and an HTTP API on a folder's experiments.")
@_folder_argument
@click.option("--host", default="127.0.0.1", show_default=True, help="0.0.0.0 lets other machines in.")
@click.option("--port", type=click.IntRange(0, 65535), default=_PORT, show_default=True, help="0 is any.")
@click.option("--tls-cert", type=_FILE, help="Serve HTTPS with this certificate.")
@click.option("--tls-key", type=_FILE, help="Its private key, unless the same file has it.")
@click.option("--root-path", default="", metavar="PATH", help="Where a proxy shows it, such as /tune.")
@click.option(
    "--allow-host",
    "names",
    multiple=True,
    metavar="NAME",
    help="A name that it is reached by. May be repeated.",
)
@click.option(
    "--rate-limit",
    type=click.IntRange(min=1),
    default=REQUESTS_PER_S,
    show_default=True,
    metavar="N",
    help="Requests a second from one address.",
)
@_token_file_option
@click.option("--json", "as_json", is_flag=True, help="First print a line with the URL and the tokens.")
def serve(
    folder: str,
    host: str,
    port: int,
    tls_cert: str | None,
    tls_key: str | None,
    root_path: str,
    names: tuple[str, ...],
    rate_limit: int,
    token_file: str | None,
    as_json: bool,
) -> None:
    """Offer the experiments in a folder, by default ./tune_results, in a dashboard and over HTTP.

    It runs none of their code. Every request needs a token, which `tune token` prints.
    """
    for library in _LIBRARIES:
        if importlib.util.find_spec(library) is None:  # To import plotly would slow the start.
            raise TuneError(f"tune serve needs {library}. Install it with: pip install 'tune-hpo[serve]'")
    with rarely_collecting():
        from tune.server.running import Listening, run_server
        from tune.service.client_http import is_loopback

    if tls_key and not tls_cert:
        raise ConfigError("--tls-key needs its certificate too, as --tls-cert.")
    host = host.strip("[]")
    how = Listening(host, port, tls_cert, tls_key, _root_path(root_path), [*map(_name, names)], rate_limit)
    storage = _storage(folder, creates=True)
    tokens = TokenFile(storage, token_file)

    def announce(url: str) -> None:
        _announce(url, storage, tokens, token_file, as_json)
        if not (is_loopback(host) or tls_cert):
            complain(
                "Without TLS, whoever can watch the network can read the tokens. Use --tls-cert, a proxy "
                "with TLS, or an SSH tunnel, unless you trust this network."
            )

    sys.exit(128 + run_server(storage, tokens, how, announce))


def _announce(url: str, storage: str, file: TokenFile, token_file: str | None, as_json: bool) -> None:
    tokens = file.tokens
    link = f"{url}/#token={tokens.token}"
    if as_json:
        print_json({"url": url, "token": tokens.token, "read_token": tokens.read_token, "link": link}, None)
        return
    say(f"Serving {storage} at {url}")
    if sys.stdout.isatty():
        say(f"  dashboard:   {link}\n  token:       {tokens.token}\n  read token:  {tokens.read_token}")
    else:  # It may be a log.
        own_file = ["--token-file", file.path] if token_file else []
        say(f"For its token, run: {shlex.join(['tune', 'token', storage, *own_file])}")


def _root_path(given: str) -> str:
    path = f"/{given.strip('/')}".rstrip("/")
    if not re.fullmatch(r"(/[\w.~@-]+)*", path, re.ASCII) or f"{path}/".startswith("/api/"):
        raise ConfigError(f"--root-path must be a path such as /tune, and outside /api, not {given!r}.")
    return path


def _name(given: str) -> str:
    if not re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d+)?", given, re.ASCII):
        raise ConfigError(f"--allow-host takes one name, such as tune.example.com, not {given!r}.")
    return given


def _storage(folder: str, *, creates: bool) -> str:
    if is_url(folder):
        raise ConfigError(
            "A server works on a folder, not on a URL. To follow a run that has a bucket, serve the folder "
            "that it works in. From elsewhere, `tune status URL` and `tune report URL` read the bucket."
        )
    path = os.path.abspath(os.path.expanduser(folder))
    if os.path.isfile(ExperimentFolder(path).journal):
        raise ConfigError(f"{path} is one experiment. Name the folder that holds it: {os.path.dirname(path)}")
    if os.path.isdir(path):
        return path
    if os.path.lexists(path) or not creates:
        raise ConfigError(f"{path} is not a folder. Name the one that holds the experiments.")
    try:
        os.mkdir(path)
    except OSError as error:
        raise ConfigError(f"There is no folder {path}, and it cannot be made: {error.strerror}.") from None
    return path


@click.command(short_help="Print or replace a server's token.")
@_folder_argument
@click.option("--read", "only_reads", is_flag=True, help="The token that only reads.")
@click.option("--new", "replaces", is_flag=True, help="Replace both first. A running server follows at once.")
@_token_file_option
@json_option
def token(folder: str, only_reads: bool, replaces: bool, token_file: str | None, as_json: bool) -> None:
    """Print the token for `tune serve FOLDER`, as in: export TUNE_TOKEN=$(tune token)"""
    storage = folder if token_file else _storage(folder, creates=False)
    tokens = TokenFile(storage, token_file, replaces=replaces).tokens
    if replaces:
        time.sleep(LOOK_EVERY_S)
    if as_json:
        print_json({**({} if only_reads else {"token": tokens.token}), "read_token": tokens.read_token}, None)
    else:
        say(tokens.read_token if only_reads else tokens.token)
