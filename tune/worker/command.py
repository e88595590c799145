"""Any program as a trainable."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tune.core.errors import ConfigError, TuneError, did_you_mean
from tune.worker.command_line import as_json, filled, placeholders, split
from tune.worker.command_output import CHECKPOINT_KEY, ResultFinder, compiled
from tune.worker.command_process import Program
from tune.worker.exits import describe_exit
from tune.worker.session import current_session, get_checkpoint, get_context, report

__all__ = ["command"]

_SCRIPT = re.compile(r"[^-{][^{]*\.(py|sh|R|r|jl|js|rb|pl|lua)")
_INTERPRETER = re.compile(r"python[\d.]*|(ba|da|z)?sh|Rscript|julia|node|ruby|perl|lua")
_LINES_IN_AN_ERROR = 20
# What argparse and click say when a flag is given a value.
_REFUSED_BOOLEAN = re.compile(
    r"ignored explicit argument '(true|false)'|unrecognized arguments: (true|false)\b|does not take a value"
)
_FLAG_HINT = "For a flag that takes no value, write {args:flags} or {name:flag} in the command."
_PLAIN_OUTPUT = {"PYTHONUNBUFFERED": "1", "TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat"}


class CommandError(TuneError):
    """The program failed, or gave no result."""


def command(
    line: str | Sequence[str | os.PathLike[str]],
    *,
    regex: str | Sequence[str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
) -> Command:
    """A trainable that runs a program, and reads results from what it prints.

    Args:
        line: Such as `python train.py --lr {lr}`, or its words. It is split once and no shell is used.
            `{args}` gives `--key=value` for every parameter, `{config_file}` a JSON file of them,
            and `{trial_dir}` the trial's folder. `{args:flags}` and `{name:flag}` give a boolean as
            `--name` if it is true, and leave it out if it is false.
        regex: Finds results, with a named group for each value or one group for the metric. By default,
            JSON lines and `name=value` or `name: value` pairs are read from lines that have the metric.
        cwd: The folder that it runs in. By default, the current one.
        env: More environment variables.
    """
    if not isinstance(env, Mapping | None) or any(not name or "=" in str(name) for name in env or ()):
        raise ConfigError(f"The command's env must map names of variables to values, not {env!r}.")
    patterns: Any = regex if isinstance(regex, list | tuple) else [] if regex is None else [regex]
    return Command(
        split(line),
        tuple(map(compiled, patterns)),
        os.path.abspath(os.path.expanduser(cwd or ".")),
        {str(name): str(value) for name, value in (env or {}).items()},
    )


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]
    patterns: tuple[re.Pattern[str], ...]
    cwd: str
    env: Mapping[str, str]

    @property
    def __name__(self) -> str:
        script = next(filter(_SCRIPT.fullmatch, self.words[:3]), self.words[0])
        return os.path.splitext(os.path.basename(script))[0]

    def check_program(self) -> None:
        """Refuses one that cannot start on this machine."""
        program = self.words[0]
        if not os.path.isdir(self.cwd):
            raise ConfigError(f"The command's cwd, {self.cwd}, is not a folder.")
        if placeholders([program]):
            return
        path = os.path.join(self.cwd, program)
        if not shutil.which(path if os.sep in program else program, path=self._search_path()):
            if os.path.isfile(path):
                raise ConfigError(
                    f"The command starts with the file {program}. Put its interpreter first, such as python "
                    f"or sh, or make it executable and write {os.path.join('.', os.path.normpath(program))}."
                )
            raise ConfigError(f"The command's program {program!r} is neither on the PATH nor in {self.cwd}.")
        script = self.words[1] if self.words[1:] and _INTERPRETER.fullmatch(os.path.basename(program)) else ""
        if (
            _SCRIPT.fullmatch(script)
            and " " not in script
            and not os.path.exists(os.path.join(self.cwd, script))
        ):
            hint = did_you_mean(script, [name for name in os.listdir(self.cwd) if _SCRIPT.fullmatch(name)])
            raise ConfigError(f"The command's script {script} is not in {self.cwd}.{hint}")

    def _local_files(self) -> list[str]:
        """What an executor copies to a node that cannot see this machine's folders."""
        named = (os.path.normpath(os.path.join(self.cwd, _split_option(word)[1])) for word in self.words)
        return [self.cwd, *(path for path in named if _is_own_file(path))]

    def _relocated(self, move: Callable[[str], str]) -> Command:
        words = (
            option + (move(value) if os.path.isabs(value) and _is_own_file(value) else value)
            for option, value in map(_split_option, self.words)
        )
        return replace(self, words=tuple(words), cwd=move(self.cwd))

    def _search_path(self) -> str:
        """With this Python's folder last, so that `python` is found where no environment is activated."""
        given = self.env.get("PATH", os.environ.get("PATH", os.defpath))
        return os.pathsep.join([given, os.path.dirname(sys.executable)])

    def __call__(self, config: dict[str, Any]) -> None:
        session = current_session()
        with tempfile.TemporaryDirectory(
            prefix="command_",
            dir=session.surroundings.staging if session else None,
            ignore_cleanup_errors=True,
        ) as scratch:
            built_in = self._prepare(scratch, config)
            words = filled(self.words, config, built_in)
            finder = ResultFinder(session.surroundings.metrics if session else (), self.patterns)
            cwd = self.cwd if os.path.isdir(self.cwd) else os.getcwd()  # Another node may lack the folder.
            if session and session.surroundings.chdir_to_trial_dir:
                words[:2] = [
                    os.path.join(cwd, word) if os.path.isfile(os.path.join(cwd, word)) else word
                    for word in words[:2]
                ]
                cwd = os.getcwd()
            variables = {f"TUNE_{name.upper()}": value for name, value in built_in.items()}
            environment = {
                **os.environ,
                **_PLAIN_OUTPUT,
                **self.env,
                **variables,
                "PATH": self._search_path(),
            }
            print(f"$ {shlex.join(words)}", flush=True)
            try:
                program = Program(words, cwd, environment)
            except (OSError, ValueError) as error:
                raise CommandError(f"{words[0]} could not be started: {error}") from None
            try:
                _follow(program, finder, _Checkpoints(built_in["checkpoint_dir"], cwd), self.__name__)
            finally:
                program.end()

    @staticmethod
    def _prepare(scratch: str, config: dict[str, Any]) -> dict[str, str]:
        """The values of the built-in placeholders, with their files in place."""
        context, checkpoint = get_context(), get_checkpoint()
        with open(config_file := os.path.join(scratch, "config.json"), "w", encoding="utf-8") as file:
            file.write(as_json(config, indent=2))
        os.mkdir(checkpoint_dir := os.path.join(scratch, "checkpoints"))
        return {
            "config_file": config_file,
            "trial_dir": context.trial_dir,
            "trial_id": context.trial_id,
            "seed": str(context.seed),
            "checkpoint_dir": checkpoint_dir,
            # A copy, so that the program cannot change a stored checkpoint.
            "restore_dir": checkpoint.to_directory(os.path.join(scratch, "restore")) if checkpoint else "",
        }


def _split_option(word: str) -> tuple[str, str]:
    """`--config=` and `base.yaml`. Any other word is all value."""
    cut = word.find("=") + 1 if word.startswith("-") else 0
    return word[:cut], word[cut:]


def _is_own_file(path: str) -> bool:
    """An installed program is the node's to have."""
    installed = {os.path.dirname(sys.executable), *os.get_exec_path()}
    return os.path.isfile(path) and os.path.dirname(path) not in installed


class _Checkpoints:
    """The program runs on while a checkpoint is copied, so each must have a folder of its own."""

    def __init__(self, folder: str, cwd: str) -> None:
        self._folder, self._cwd = folder, cwd
        self._used: set[str] = set()

    def find(self, name: str) -> str:
        places = [os.path.normpath(os.path.join(base, name)) for base in (self._folder, self._cwd)]
        if self._folder in places or self._used.intersection(places):
            raise CommandError(
                f"{CHECKPOINT_KEY}={name} could be overwritten while it is copied. "
                "Save each checkpoint to a new folder, such as $TUNE_CHECKPOINT_DIR/$epoch."
            )
        if (path := next(filter(os.path.isdir, places), None)) is None:
            raise CommandError(
                f"{CHECKPOINT_KEY}={name} is not a folder. Save first, then print it last on its line."
            )
        self._used.add(path)
        return path

    def discard(self, path: str) -> None:
        if path.startswith(self._folder + os.sep):
            shutil.rmtree(path, ignore_errors=True)


def _follow(program: Program, finder: ResultFinder, checkpoints: _Checkpoints, name: str) -> None:
    last_lines: deque[str] = deque(maxlen=_LINES_IN_AN_ERROR)
    checkpoint, has_reported = None, False
    for line in program.lines():
        last_lines.append(line[:500])
        result, named = finder.read(line)
        checkpoint = checkpoint if named is None else checkpoints.find(named)
        if result is not None:
            report(result, checkpoint=checkpoint)
            if checkpoint is not None:
                checkpoints.discard(checkpoint)
            checkpoint, has_reported = None, True
    ending = (
        "\n".join(["Its last lines:", *(f"  {line}" for line in last_lines)])
        if last_lines
        else "It printed nothing."
    )
    if code := program.exit_code():
        hint = f"\n{_FLAG_HINT}" if _REFUSED_BOOLEAN.search(ending) else ""
        raise CommandError(f"{name} {describe_exit(code)}. {ending}{hint}")
    if checkpoint is not None:
        raise CommandError(
            f"{name} printed {CHECKPOINT_KEY}= after its last result. "
            "Print it before the result that it belongs to, or at the end of that line."
        )
    if not has_reported and get_checkpoint() is None and (wanted := finder.wanted()):
        raise CommandError(f"{name} ended without printing {wanted} {ending}")
