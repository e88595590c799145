"""What gives a command's scores their meaning: its line, its variables and the files that it names."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from tune.core import events as ev
from tune.core.trial import Trial
from tune.core.view import View
from tune.spec.fingerprint.imports import Imports
from tune.spec.fingerprint.syntax import digest_of
from tune.spec.fingerprint.values import Digests, is_credential, sampled_digest, without_inherited
from tune.storage.files import write_atomically
from tune.storage.folder import ExperimentFolder
from tune.worker.libraries import is_installed_path

LINE = "command's line"

_OUTPUTS_FILE = ".outputs.json"
_SHELL_SCRIPTS = (".sh", ".bash", ".zsh", ".sbatch", ".slurm")
_OTHER_SCRIPTS = (".r", ".jl", ".rb", ".pl")
_LARGEST_PARSED = 1 << 20
_COMMENT = re.compile(r"""(^|\s)#(?!!)[^'"]*$|^\s*#(?!!).*""")
_WORD = re.compile(r"[\w.~/+-]+")


class NamedFiles:
    """The user's files among a command's words, and those that its scripts lead to."""

    def __init__(self, command: Any, constants: Iterable[Any]) -> None:
        self.paths: dict[str, str] = {}
        """Where each file that could be an output is or would be, by the name of its part."""
        self._cwd: str = command.cwd
        self._digests: dict[str, Callable[[Digests], str]] = {}
        self._seen: set[str] = set()
        self._python_path = [
            os.path.join(self._cwd, folder)
            for folder in command.env.get("PYTHONPATH", os.environ.get("PYTHONPATH", "")).split(os.pathsep)
        ]
        self._code: dict[str, str] = {}
        texts = [*command.words, *without_inherited(command.env).values()]
        texts += [os.fspath(each) for each in constants if isinstance(each, str | os.PathLike)]
        for text in texts:
            for word in dict.fromkeys([text, text.partition("=")[2], *text.split(",")]):
                self._add(word)
            if " " in text:  # Such as what `sh -c` is given.
                self._add_scripts(_WORD.findall(text))
        self._add_scripts(command.words)

    def parts(self, digests: Digests) -> dict[str, str]:
        """A digest of each file, and of each function and class in those that are Python."""
        return {**{name: digest(digests) for name, digest in self._digests.items()}, **self._code}

    def _add_scripts(self, words: Iterable[str]) -> None:
        previous = ""
        for word in words:
            if previous == "-m":
                imports = Imports([self._cwd, *self._python_path])
                imports.run_module(word)
                self._code |= imports.parts()
            elif word.lower().endswith((".py", *_SHELL_SCRIPTS, *_OTHER_SCRIPTS)):
                self._add(word)
            previous = word

    def _add(self, word: str) -> None:
        path = os.path.normpath(os.path.join(self._cwd, word))
        if not word or path in self._seen or _is_installed(path) or os.path.isdir(path):
            return
        self._seen.add(path)
        shown = os.path.basename(path) if os.path.isabs(word) else os.path.normpath(word)
        imports = Imports([os.path.dirname(path), *self._python_path])
        if path.endswith(".py") and imports.run(path, shown):
            for name, digest in imports.parts().items():
                self._code[name] = digest_of(self._code.get(name), digest)
            return
        while (name := f"file {shown}") in self.paths:
            shown += "'"
        self.paths[name] = path
        with contextlib.suppress(OSError):
            if os.path.isfile(path):
                contents = _contents(path)
                self._digests[name] = lambda digests: digest_of(digests.of(contents))
                if path.lower().endswith(_SHELL_SCRIPTS) and isinstance(contents, list):
                    self._add_scripts(_WORD.findall(" ".join(contents)))


def _is_installed(path: str) -> bool:
    programs = (os.path.dirname(sys.executable), *os.get_exec_path())
    is_program = (
        os.path.basename(os.path.dirname(path)) in ("bin", "sbin") and os.path.dirname(path) in programs
    )
    return (
        is_program
        or path == sys.executable
        or path.startswith(("/dev/", "/proc/"))
        or is_installed_path(path)
    )


def _contents(path: str) -> Any:
    """What a script or a file of settings says, without comments and layout. Of any other file, a digest."""
    suffix, size = os.path.splitext(path)[1].lower(), os.path.getsize(path)
    with open(path, "rb") as file:
        if size <= _LARGEST_PARSED:
            with contextlib.suppress(Exception):  # It is not what its name says, so its bytes count.
                if suffix in (*_SHELL_SCRIPTS, *_OTHER_SCRIPTS, ".ini", ".cfg", ".gin"):
                    lines = (_COMMENT.sub("", line).strip() for line in file.read().decode().splitlines())
                    return list(filter(None, lines))
                if suffix in (".yaml", ".yml"):
                    from ruamel.yaml import YAML

                    return list(YAML(typ="base", pure=True).load_all(file))
                if suffix in (".json", ".toml"):
                    return json.load(file) if suffix == ".json" else tomllib.load(file)
        return sampled_digest(size, lambda start, length: os.pread(file.fileno(), length, start))


def words_of(command: Any, digests: Digests) -> Iterator[str]:
    """A short digest of each word. The value of an option such as `--api-key` is left out."""
    for previous, word in zip(("", *command.words), command.words, strict=False):
        name, _, value = word.partition("=")
        if (
            previous.startswith("-")
            and "=" not in previous
            and is_credential(previous.replace("-", "_"), word)
        ):
            word = ""
        elif value and is_credential(name.replace("-", "_"), value):
            word = name
        elif word == sys.executable:
            word = "python"
        yield digest_of(digests.of(word))[:8]


def command_parts(command: Any, digests: Digests) -> dict[str, str]:
    """All but its files."""
    parts = {
        LINE: " ".join(words_of(command, digests)),
        "command's regex": digest_of([pattern.pattern for pattern in command.patterns]),
    }
    for name, value in without_inherited(command.env).items():
        if not is_credential(name, value):
            parts[f"command's variable {name}"] = digest_of(digests.of(value))
    return parts


def known_outputs(folder: ExperimentFolder) -> set[str]:
    """The parts that are files which this experiment's trials write."""
    try:
        with open(os.path.join(folder.path, _OUTPUTS_FILE), "rb") as file:
            return set(json.load(file))
    except (OSError, ValueError):
        return set()


class OutputWatch(View):
    """Notes which of the files that a command names are written by its trials.

    Such a file is new, or has changed when the first trial ends, or keeps changing. One that changes once,
    later on, has been edited by someone.
    """

    def __init__(self, folder: ExperimentFolder, paths: Mapping[str, str]) -> None:
        self._folder, self._outputs = folder, known_outputs(folder)
        self._paths = {name: path for name, path in paths.items() if name not in self._outputs}
        self._states = {name: _state_of(path) for name, path in self._paths.items()}
        self._suspects = set(self._paths)
        self._changed: set[str] = set()
        self._next_look = 0.0

    def observe(self, event: ev.Event, trial: Trial | None) -> None:
        """Looks when a trial has ended, and at most once a second after the first."""
        if isinstance(event, ev.TrialEnded) and event.time >= self._next_look:
            self._next_look = event.time + 1
            self.close()
            self._suspects = self._changed | {name for name, state in self._states.items() if state is None}

    def tick(self, now: float) -> None:
        """Looks while the first trial runs, in case the driver is killed."""
        if not self._next_look:
            self.close()

    def close(self) -> None:
        """Looks once more."""
        states = {name: _state_of(self._paths[name]) for name in self._states}
        changed = {name for name, state in states.items() if state != self._states[name]}
        self._changed |= changed
        found = {name for name in changed & self._suspects if not _is_script(self._paths[name])}
        self._states = {name: state for name, state in states.items() if name not in found}
        if found:
            self._outputs |= found
            text = json.dumps(sorted(self._outputs)).encode()
            write_atomically(
                os.path.join(self._folder.path, _OUTPUTS_FILE), text, staging=self._folder.staging
            )


def _is_script(path: str) -> bool:
    return path.lower().endswith((*_SHELL_SCRIPTS, *_OTHER_SCRIPTS))


def _state_of(path: str) -> tuple[int, int] | None:
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    return found.st_mtime_ns, found.st_size
