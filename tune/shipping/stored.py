"""What an experiment keeps so that it can be run without its script: to debug, confirm or restore it."""

from __future__ import annotations

import os
import pickle
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from subprocess import DEVNULL
from typing import Any

import msgspec

from tune.core.errors import TuneError, first_few
from tune.core.version import __version__
from tune.shipping.context import read_context
from tune.shipping.interpreter import import_path
from tune.shipping.libraries import namespace_of
from tune.shipping.packing import PARAMETERS_FILE, TRAINABLE_FILE, pack, unpack, unpack_file
from tune.shipping.snapshot import importing_from
from tune.shipping.wrappers import Wrapped
from tune.storage.files import write_privately
from tune.storage.folder import ExperimentFolder

OPTIONS_FILE = "options.pkl"
_OF_ONE_RUN_ONLY = ("callbacks", "progress_reporter", "storage_path", "upload_dir", "resume", "verbose")


class StoredRun(msgspec.Struct, frozen=True):
    """What the latest run was given, as `load_stored` finds it."""

    trainable: Wrapped
    options: dict[str, Any]
    """As they were given to the latest run, less its callbacks and how it was shown."""
    lost_options: list[str]
    """The names of those that could not be pickled."""
    launch_directory: str


def pack_options(options: Mapping[str, Any], trainable: Wrapped | None) -> bytes:
    """Call this before the scheduler and the searcher are set up, while they hold no state."""
    packed: dict[str, bytes | None] = {}
    resources = (trainable and trainable.resources) or options.get("resources_per_trial")
    given = {**options, "resources_per_trial": resources}
    for name, value in given.items():
        if name not in _OF_ONE_RUN_ONLY and value is not None:
            try:
                packed[name] = pack(value).pickled
            except Exception:
                packed[name] = None
    return pickle.dumps((os.getcwd(), import_path(), packed))


def write_options(folder: ExperimentFolder, packed: bytes) -> None:
    """Stores what `pack_options` gave, for the owner alone."""
    write_privately(folder.bundle, {OPTIONS_FILE: [packed]}, folder.staging)


@contextmanager
def modules_as_they_ran(folder: ExperimentFolder) -> Iterator[None]:
    """Meanwhile, the user's modules are imported as the experiment stored them. They stay on `sys.path`."""
    sources = read_context(folder.bundle).sources
    sys.path[:0] = sources.import_path
    with importing_from(sources):
        yield


def load_stored(folder: ExperimentFolder, *, as_it_ran: bool = False) -> StoredRun:
    """This unpickles, so it is for commands that run trials. The run's `sys.path` is added to this one's.

    With `as_it_ran`, it loads whatever has become of the user's modules since.
    """
    if as_it_ran:
        with modules_as_they_ran(folder):
            return load_stored(folder)
    launch_directory, packed = _packed_options(folder, "trainable")
    try:
        trainable = Wrapped(
            unpack_file(folder.bundle, TRAINABLE_FILE),
            unpack_file(folder.bundle, PARAMETERS_FILE),
            workers=read_context(folder.bundle).workers,
        )
        options = {name: unpack(value) for name, value in packed.items() if value is not None}
    except Exception as error:
        raise TuneError(
            f"The trainable stored in {folder.path} cannot be loaded ({type(error).__name__}: {error}). "
            f"It needs the modules and the Python version that it ran with, in {launch_directory}."
        ) from error
    return StoredRun(trainable, options, [name for name in packed if name not in options], launch_directory)


def load_options(folder: ExperimentFolder, names: Sequence[str]) -> dict[str, Any]:
    """Those of these options that the latest run was given. This unpickles too."""
    launch_directory, packed = _packed_options(folder, first_few(names, 3))
    options = {}
    for name in packed.keys() & names:
        try:
            if (pickled := packed[name]) is None:
                raise pickle.PicklingError("it could not be pickled")
            options[name] = unpack(pickled)
        except Exception as error:
            raise TuneError(
                f"The {name} stored in {folder.path} cannot be loaded ({type(error).__name__}: {error}). "
                f"It needs the modules and the Python version that it ran with, in {launch_directory}."
            ) from error
    return options


def _packed_options(folder: ExperimentFolder, wanted: str) -> tuple[str, dict[str, bytes | None]]:
    """With the launch directory. The run's `sys.path` is added to this one's."""
    try:
        with open(os.path.join(folder.bundle, OPTIONS_FILE), "rb") as file:
            launch_directory, path, packed = pickle.load(file)
    except FileNotFoundError:
        is_mirrored = os.path.exists(folder.mirror)
        cause = (
            "a run elsewhere without upload_trainable" if is_mirrored else "a run with the inline executor"
        )
        raise TuneError(
            f"{folder.path} has no stored {wanted}, as after {cause}. "
            f"Run its script again{', with resume=True' * is_mirrored}."
        ) from None
    sys.path += [entry for entry in path if entry not in sys.path and not entry.startswith(sys.base_prefix)]
    return launch_directory, packed


def versions(libraries: Iterable[str]) -> dict[str, str]:
    """Of Python, tune and the trainable's libraries."""
    found = {"python": sys.version.split()[0], "tune": __version__}
    for name in sorted({library.partition(".")[0] for library in libraries} - sys.stdlib_module_names):
        if isinstance(version := namespace_of(name).get("__version__"), str):
            found[name] = str.__str__(version)
    return found


@contextmanager
def asking_git() -> Iterator[Callable[[], dict[str, str]]]:
    """Gives a function for the `git_commit`, if there is one. git works meanwhile, as it reads many files."""
    # Not `describe --dirty`: that locks the index despite this flag, and leaves the lock if it is killed.
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "-uno", "-b", "--no-ahead-behind"]
    try:
        git = subprocess.Popen(command, stdin=DEVNULL, stdout=subprocess.PIPE, stderr=DEVNULL)
    except OSError:
        git = None

    def answer() -> dict[str, str]:
        with suppress(subprocess.TimeoutExpired):
            status = git.communicate(timeout=2)[0] if git else b""
            if commit := re.match(rb"# branch.oid (\w+)", status):
                is_dirty = any(not line.startswith(b"#") for line in status.splitlines())
                return {"git_commit": commit[1].decode() + "-dirty" * is_dirty}
        return {}

    with git or nullcontext():
        try:
            yield answer
        finally:
            if git:
                git.kill()
