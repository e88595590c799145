"""Finds a running Ray cluster and connects to it. It never starts one."""

from __future__ import annotations

import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import ray

from tune.core.errors import ConfigError, TuneError

_HOW_TO_START = (
    "Start one with `ray start --head` (if that asks for a token, run `ray get-auth-token --generate` "
    "first), and add machines with `ray start --address=HOST:6379`. "
    "To use one that is running, set RAY_ADDRESS=HOST:6379 or pass RayExecutor(address=...)."
)
_PROBE_TIMEOUT_S = 10.0
_connecting = threading.Lock()


def host_and_port(address: object, source: str) -> tuple[str, int]:
    """Splits an address. A bad one raises a ConfigError that calls it `source`."""
    if isinstance(address, str) and "://" in address:
        raise ConfigError(
            f"{source} is {address!r}, but the driver must run on a node of the cluster, with the head's "
            "HOST:PORT as the address. From another machine, send the script with `ray job submit`."
        )
    host, _, port = address.rpartition(":") if isinstance(address, str) else ("", "", "")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise ConfigError(f'{source} must be "auto" or HOST:PORT, not {address!r}. {_HOW_TO_START}')
    return host.strip("[]"), int(port)


def connect(address: str | None) -> None:
    """Joins the cluster, unless this process has. The connection stays open for later runs."""
    with _connecting:
        if not ray.is_initialized():
            _join(*_locate(address))
        elif ray.util.client.ray.is_connected():
            raise ConfigError(
                "This process uses Ray Client (ray://), but the driver must run on a node of the cluster. "
                "Send the script with `ray job submit`."
            )
        current = str(ray.get_runtime_context().gcs_address)
    if address not in (None, "auto") and not _is_same(str(address), current):
        raise ConfigError(
            f"RayExecutor was given the address {address}, but this process is connected to {current}. "
            "Leave the address out, or call ray.shutdown() first."
        )


def _locate(address: str | None) -> tuple[str, str]:
    """An address, and where it came from."""
    if address is not None and address != "auto":
        return address, "RayExecutor's address"
    if (variable := os.environ.get("RAY_ADDRESS") or "auto") != "auto":
        return variable, "RAY_ADDRESS"
    # Not Ray's own "auto", which searches every process and so can pick another user's cluster.
    temporary = os.environ.get("RAY_TMPDIR") or (
        os.environ.get("TMPDIR") if sys.platform == "linux" else None
    )
    note = os.path.join(temporary or "/tmp", "ray", "ray_current_cluster")
    try:
        with open(note) as file:
            return file.read().strip(), note
    except OSError:
        raise TuneError(f"No Ray cluster is running on this machine. {_HOW_TO_START}") from None


def _join(address: str, source: str) -> None:
    try:
        # Ray itself would try for many minutes.
        socket.create_connection(host_and_port(address, source), _PROBE_TIMEOUT_S).close()
    except OSError as error:
        raise TuneError(
            f"No Ray cluster answers at {address} (from {source}): {error.strerror or error}. {_HOW_TO_START}"
        ) from None
    try:
        with keeping_sigterm():
            ray.init(address=address, logging_level=logging.ERROR)
    except Exception as error:
        raise TuneError(
            f"Cannot join the Ray cluster at {address}: {error}\n"
            "The driver must run on one of its nodes, with the same versions of Ray and Python."
        ) from error


@contextmanager
def keeping_sigterm() -> Iterator[None]:
    """Around `ray.init`. Ray's handler exits at once, where a run's or a trial's stops in order."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _is_same(given: str, current: str) -> bool:
    (host, port), (current_host, current_port) = (host_and_port(one, "address") for one in (given, current))
    names = {host}
    if host != current_host:
        with suppress(OSError):
            names.update(str(found[4][0]) for found in socket.getaddrinfo(host, port))
    if any(name == "::1" or name.startswith("127.") for name in names):
        names.add(ray.util.get_node_ip_address())
    return port == current_port and current_host in names
