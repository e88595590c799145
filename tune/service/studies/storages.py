"""Reads a study from one of Optuna's storages, and writes nothing there."""

from __future__ import annotations

import filecmp
import os
import re
import shutil
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from tune.core.credentials import error_without_passwords
from tune.core.errors import ConfigError, TuneError, did_you_mean, first_few, needing

_URL = re.compile(r"([a-zA-Z][\w+]+):(/|.*@)")
_SERVERS = ("postgresql", "mysql", "mariadb", "mssql", "oracle")
_SQLITE = b"SQLite format 3\0"
_JOURNAL = b'{"op_code"'
_OF_SQLITE = ("", "-wal", "-journal")
"""The ends of the names of a database's files. The last two hold what is not yet settled."""
_MOST_COPIES = 100
_MOST_NAMED = 20


@dataclass(frozen=True)
class Study:
    """All that a study has stored."""

    name: str
    directions: list[str]
    """`min` or `max` for each objective."""
    metric_names: list[str] | None
    trials: list[Any]


def is_storage(source: str) -> bool:
    """Whether it is a URL, or a file that begins as a database or as Optuna's journal does."""
    return _start_of(source).startswith((_SQLITE, _JOURNAL)) or _scheme_of(source) is not None


def _scheme_of(source: str) -> str | None:
    found = None if os.path.exists(source) else _URL.match(source)
    return found[1].partition("+")[0].lower() if found else None


def _start_of(path: str) -> bytes:
    with suppress(OSError):
        if os.path.isfile(path):  # A pipe can be read only once.
            with open(path, "rb") as file:
                return file.read(len(_SQLITE))
    return b""


def read_study(source: str, name: str | None) -> Study:
    """Without a name, the only one. Raises TuneError, whose message has no part of a server's URL."""
    path = _file_of(source)
    with needing("Importing a study", "Optuna", "optuna"):
        import optuna
    try:
        with _database(source, is_copy=False) if path is None else _copy_of(path) as storage:
            study = optuna.load_study(
                study_name=_chosen(optuna.get_all_study_names(storage), name), storage=storage
            )
            directions = [direction.name[:3].lower() for direction in study.directions]
            return Study(study.study_name, directions, study.metric_names, study.get_trials(deepcopy=False))
    except TuneError:
        raise
    except Exception as error:
        # Optuna wraps the causes that say what to do, such as which driver is missing.
        cause = error_without_passwords(error.__cause__ or error, source).partition("\n")[0]
        raise TuneError(f"Optuna cannot read that storage ({cause}). Nothing was imported.") from None


def _chosen(names: list[str], name: str | None) -> str:
    if not names:
        raise ConfigError("That storage has no study.")
    if name is None and len(names) > 1:
        raise ConfigError(
            f"That storage has several studies. Name one with --study: {first_few(names, _MOST_NAMED)}"
        )
    if name is not None and name not in names:
        raise ConfigError(f"That storage has no study {name!r}.{did_you_mean(name, names)}")
    return name or names[0]


def _file_of(source: str) -> str | None:
    """None for a database on a server."""
    if (scheme := _scheme_of(source)) is None:
        return source
    if scheme in _SERVERS:
        return None
    if scheme != "sqlite":
        raise ConfigError(
            f"A URL with {scheme}: cannot be imported. Give a file on this machine, or an Optuna storage's "
            "URL with sqlite:, postgresql: or mysql:."
        )
    if (found := re.fullmatch(r"[^:]+:///(?:file:)?([^?]+)(?:\?.*)?", source)) is None:
        raise ConfigError("A SQLite URL has three slashes and then the path, as in sqlite:///study.db.")
    if not os.path.exists(path := os.path.expanduser(found[1])):
        raise ConfigError(
            f"There is no file {path}. An absolute path takes four slashes: sqlite:////data/s.db"
        )
    if not is_storage(path):
        raise ConfigError(f"{path} cannot be read as a SQLite database or as Optuna's journal.")
    return path


@contextmanager
def _copy_of(path: str) -> Iterator[Any]:
    """To open the file itself could create, lock, recover or upgrade something."""
    from optuna.storages import JournalStorage
    from optuna.storages.journal import JournalFileBackend

    with tempfile.TemporaryDirectory(prefix="tune-study-") as folder:
        copy = os.path.join(folder, "study")
        if _start_of(path).startswith(_JOURNAL):
            yield JournalStorage(JournalFileBackend(shutil.copyfile(path, copy)))
            return
        _copy_database(os.path.realpath(path), copy)
        with _database(f"sqlite:///{copy}", is_copy=True) as storage:
            yield storage


def _copy_database(path: str, copy: str) -> None:
    """A study may be running, so a copy counts only if the files are the same after it."""
    for _ in range(_MOST_COPIES):
        with suppress(FileNotFoundError):
            ends = [end for end in _OF_SQLITE if os.path.exists(path + end)]
            for end in _OF_SQLITE:
                with suppress(FileNotFoundError):
                    os.remove(copy + end)
            for end in ends:
                shutil.copyfile(path + end, copy + end)
            filecmp.clear_cache()
            is_same = all(filecmp.cmp(path + end, copy + end, shallow=False) for end in ends)
            if is_same and ends == [end for end in _OF_SQLITE if os.path.exists(path + end)]:
                return
        time.sleep(0.02)
    raise TuneError(f"{path} is written to faster than it can be copied. Import it when its study has ended.")


@contextmanager
def _database(url: str, *, is_copy: bool) -> Iterator[Any]:
    import sqlalchemy
    from optuna.storages import RDBStorage

    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    if not {"studies", "trials", "alembic_version"} <= set(sqlalchemy.inspect(engine).get_table_names()):
        raise ConfigError("That database has no tables of Optuna's. For other results, write them as CSV.")
    storage = RDBStorage(url, skip_compatibility_check=is_copy, skip_table_creation=True)
    try:
        if is_copy and storage.get_current_version() != storage.get_head_version():
            with warnings.catch_warnings(action="ignore"):  # Of the deprecated classes that it replaces.
                storage.upgrade()
        yield storage
    finally:
        storage.remove_session()
        storage.engine.dispose()
