"""Finds the user's files that a command, its scripts or the config name."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tune.core.errors import TuneError
from tune.fingerprint.imports import Imports
from tune.fingerprint.syntax import FOR_THE_CONFIG, digest_of
from tune.fingerprint.values import Digests, sampled_digest, without_inherited
from tune.shipping.libraries import is_own_path
from tune.shipping.sources import is_code, is_settings

_SHELL_SCRIPTS = (".sh", ".bash", ".zsh", ".sbatch", ".slurm")
SCRIPTS = (*_SHELL_SCRIPTS, ".r", ".jl", ".rb", ".pl")

_RUN_BY_A_FUNCTION = ", which the trainable runs"
_LARGEST_PARSED = 1 << 20
_MOST_OPTIONS = 1000
_LONGEST_PATH = 1000
_COMMENT = re.compile(r"""(^|\s)#(?!!)[^'"]*$|^\s*#(?!!).*""")
_WORD = re.compile(r"[\w.~/+-]+")
_REDIRECTION = re.compile(r">\s*\S+")
_RULE_OR_VARIABLE = re.compile(r"(?:export\s+)?([\w./ -]+?)\s*([:?+]*=|:)")


class NamedFiles:
    """Collects files, and those that the scripts among them lead to."""

    def __init__(self, cwd: str, env: Mapping[str, str]) -> None:
        self.paths: dict[str, str] = {}
        """Where each file that could be an output is or would be, by the name of its part."""
        self._cwd = cwd
        self._suffix = ""
        self._contents: dict[str, Any] = {}
        self._seen: set[str] = set()
        self._python_path = [
            os.path.join(cwd, folder)
            for folder in env.get("PYTHONPATH", os.environ.get("PYTHONPATH", "")).split(os.pathsep)
        ]
        self._code: dict[str, str] = {}
        self._source: dict[str, Any] = {}
        self.of_options: set[str] = set()
        """The parts that only some trials use."""

    def parts(self, digests: Digests) -> dict[str, str]:
        """A digest of each file, and of each function and class in those that are Python."""
        return {name: digest_of(digests.of(each)) for name, each in self._contents.items()} | self._code

    def source(self, digests: Digests) -> dict[str, str]:
        """A digest of each file that is source, and not data or a machine's own settings."""
        return {name: digest_of(digests.of(each)) for name, each in self._source.items()}

    def add_program(self, program: Any) -> None:
        """What `tune.command` runs. Call this first."""
        self._add_words([*program.words, *without_inherited(program.env).values()])

    def add_config(self, values: Mapping[str, Sequence[Any]], words: Sequence[str]) -> None:
        """`values` has what each parameter is listed to be. `words` are a command's, with placeholders."""
        self._suffix = FOR_THE_CONFIG
        values = {name.replace("/", "."): each for name, each in values.items()}
        for word in words:
            from tune.worker.program.line import filled, placeholders  # Only a command has words.

            names = list({name.replace("/", "."): None for name in placeholders([word])})
            choices = itertools.product(*(values.get(name) or [0] for name in names))
            before = set(self.paths)
            some = list(itertools.islice(choices, _MOST_OPTIONS))
            for choice in some if values.keys() & names else ():
                with contextlib.suppress(TuneError):  # The trial will say what is wrong.
                    self._add_words(filled([word], dict(zip(names, choice, strict=True)), {}))
            self.of_options |= self.paths.keys() - before if some[1:] else set()
        for options in values.values():
            before = set(self.paths)
            for text in (each for each in options[:_MOST_OPTIONS] if isinstance(each, str | os.PathLike)):
                for word in dict.fromkeys([os.fsdecode(text), *os.fsdecode(text).split(",")]):
                    self._add(word, self._cwd)
            self.of_options |= self.paths.keys() - before if options[1:] else set()

    def add_started(self, texts: Iterable[str], folder: str) -> None:
        """The scripts among the texts of a function that starts programs. It lies in `folder`."""
        self._suffix = _RUN_BY_A_FUNCTION
        words = _WORD.findall(" ".join(texts))
        scripts = [word for word in words if word.lower().endswith((".py", *SCRIPTS))]
        modules = [each for pair in itertools.pairwise(words) if pair[0] == "-m" for each in pair]
        self._add_shell([*scripts, *modules], [self._cwd, folder])

    def _add_words(self, texts: Sequence[str]) -> None:
        for text in texts:
            for word in dict.fromkeys([text, text.partition("=")[2], *text.split(",")]):
                self._add(word, self._cwd)
            if " " in text:  # Such as what `sh -c` is given.
                self._add_shell(_words_in([text]), [self._cwd])
        self._add_programs(texts, [self._cwd])

    def _add_shell(self, words: Sequence[str], folders: Sequence[str]) -> None:
        """No shell is run, so a word is looked for in every folder that the script may be in by then."""
        folders = _entered(words, folders)
        self._add_programs(words, folders)
        for word, folder in itertools.product(dict.fromkeys(words), folders):
            # A slash may be all that is left of `$HERE/`.
            for each in () if word.startswith("-") else (word, word.lstrip("/")):
                self._add(each, folder)

    def _add_programs(self, words: Sequence[str], folders: Sequence[str]) -> None:
        for index, word in enumerate(words):
            if word == "-m" and words[index + 1 :] and f"-m {words[index + 1]}" not in self._seen:
                self._seen.add(f"-m {words[index + 1]}")
                imports = Imports([*folders, *self._python_path])
                imports.run_module(words[index + 1])
                self._add_code(imports.parts())
                self._add_source(imports.by_file())
            elif word in ("make", "gmake"):
                rest = words[index + 1 :]
                given = [name for flag, name in itertools.pairwise(rest) if flag == "-f"]
                for folder in _entered(rest, folders):
                    for name in given or ("GNUmakefile", "makefile", "Makefile"):
                        self._add_makefile(os.path.normpath(os.path.join(folder, name)), rest, folder)

    def _add_makefile(self, path: str, targets: Sequence[str], folder: str) -> None:
        with contextlib.suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
            lines = _rules_for(targets, file.read())
            if (digest := digest_of(lines)) not in self._seen:
                self._seen |= {digest, path}
                self._add_code({f"file {os.path.relpath(path, self._cwd)}": digest})
                self._add_source({os.path.relpath(path, self._cwd): digest})
                self._add_shell(_words_in(lines), [folder])

    def _add_code(self, parts: Mapping[str, str]) -> None:
        for name, digest in parts.items():
            self._code[name + self._suffix] = digest_of(self._code.get(name + self._suffix), digest)

    def _add_source(self, files: Mapping[str, Any]) -> None:
        for name, contents in files.items():
            self._source.setdefault(name, []).append(contents)

    def _add(self, word: str, folder: str) -> None:
        path = os.path.normpath(os.path.join(folder, word))
        can_be_path = 0 < len(word) <= _LONGEST_PATH and "\0" not in word
        if not can_be_path or path in self._seen or not is_own_path(path) or os.path.isdir(path):
            return
        self._seen.add(path)
        shown = os.path.basename(path) if os.path.isabs(word) else os.path.relpath(path, self._cwd)
        imports = Imports([os.path.dirname(path), *self._python_path])
        is_python = path.endswith(".py") and imports.run(path, shown)
        self._add_source(imports.by_file())
        if is_python and not self._suffix:
            self._add_code(imports.parts())
            return
        # Settings count where the command itself names them within the project.
        may_be_source = not is_python and not (is_settings(path) and (self._suffix or os.path.isabs(word)))
        while (name := f"file {shown}{self._suffix}") in self.paths:
            shown += "'"
        self.paths[name] = path
        with contextlib.suppress(OSError):
            if os.path.isfile(path):
                # In one part, since it may turn out that trials write it.
                contents = imports.parts() if is_python else _contents(path)
                self._contents[name] = contents
                if may_be_source and (is_code(path) or _is_script(path)):
                    self._add_source({shown: contents})
                if path.lower().endswith(_SHELL_SCRIPTS) and isinstance(contents, list):
                    self._add_shell(_words_in(contents), [folder, os.path.dirname(path)])


def _is_script(path: str) -> bool:
    with open(path, "rb") as file:
        return path.lower().endswith(SCRIPTS) or file.read(2) == b"#!"


def _words_in(lines: Iterable[str]) -> list[str]:
    return _WORD.findall(_REDIRECTION.sub(" ", " ".join(lines)))


def _entered(words: Sequence[str], folders: Sequence[str]) -> list[str]:
    """With the folders that the words change to."""
    found = dict.fromkeys(folders)
    for word, name in itertools.pairwise(words):
        if word in ("cd", "pushd", "-C") or name.endswith("/.."):
            paths = (os.path.join(folder, each) for folder in found for each in (name, name.lstrip("/")))
            found |= dict.fromkeys(list(map(os.path.normpath, filter(os.path.isdir, paths))))
    return list(found)


def _rules_for(words: Sequence[str], makefile: str) -> list[str]:
    """The lines of the rules that these words ask for, and of the rules and variables that those use."""
    blocks: defaultdict[str, list[str]] = defaultdict(list)
    names: list[str] = []
    rules: list[str] = []
    for line in makefile.replace("\\\n", " ").splitlines():
        if found := _RULE_OR_VARIABLE.match(line):
            names = found[1].split()
            rules += [name for name in names if found[2] == ":" and not name.startswith(".")]
        for name in names if (said := _COMMENT.sub("", line).split()) else ():
            blocks[name].append(" ".join(said))

    def lines_of(name: str) -> Iterator[str]:
        for line in blocks.pop(name, ()):
            yield line
            for word in _WORD.findall(line):
                yield from lines_of(word)

    return [
        line for name in [word for word in words if word in rules] or rules[:1] for line in lines_of(name)
    ]


def _contents(path: str) -> Any:
    """What a script or a file of settings says, without comments and layout. Of any other file, a digest."""
    suffix = os.path.splitext(path)[1].lower()
    size = os.path.getsize(path)
    with open(path, "rb") as file:
        if size <= _LARGEST_PARSED:
            with contextlib.suppress(Exception):  # It is not what its name says, so its bytes count.
                if suffix in (*SCRIPTS, ".ini", ".cfg", ".gin"):
                    lines = (_COMMENT.sub("", line).strip() for line in file.read().decode().splitlines())
                    return list(filter(None, lines))
                if suffix in (".yaml", ".yml"):
                    from ruamel.yaml import YAML

                    return list(YAML(typ="base", pure=True).load_all(file))
                if suffix in (".json", ".toml"):
                    import tomllib

                    return json.load(file) if suffix == ".json" else tomllib.load(file)
        return sampled_digest(size, lambda start, length: os.pread(file.fileno(), length, start))
