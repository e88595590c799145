"""The user's own code: collected on the driver, and laid out again on a node that cannot see it."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tune.worker.libraries import source_file

_MOST_BYTES = 50 << 20
_MOST_FILES = 10_000
_LARGEST_DATA_FILE = 1 << 20
_NAMES_LOOKED_AT = 2000
_OUR_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.realpath(__file__))))


@dataclass
class Sources:
    """Paths are the driver's, and absolute."""

    launch_folder: str
    import_path: list[str]
    working_folders: list[str]
    """The launch folder, and a command's own."""
    files: dict[str, tuple[int, bytes]] = field(default_factory=dict)
    """Each one's mode and contents."""
    is_complete: bool = True


def collect(own_modules: Iterable[str], named_paths: list[str]) -> Sources:
    """More than the trainable has imported so far, because a trial may import the rest later."""
    module_files = {name: os.path.abspath(file) for name in own_modules if (file := source_file(name))}
    named = [file for file in named_paths if os.path.isfile(file) and not _is_installed(file)]
    named_folders = list(filter(os.path.isdir, named_paths))
    entries = [os.path.abspath(entry) for entry in sys.path]
    module_roots = [root for name, file in module_files.items() if (root := _root_of(name, file))]
    wanted = {*entries[:1], *module_roots}
    import_path = [
        entry
        for entry in dict.fromkeys(entries + module_roots)
        if os.path.isdir(entry)
        and (entry in module_roots or not _is_installed(entry))
        and (entry in wanted or os.path.realpath(entry) != os.path.dirname(_OUR_PACKAGE))
    ]
    sources = Sources(os.getcwd(), import_path, [os.getcwd(), *named_folders])
    for file in module_files.values():
        _add(sources, file)
    # The folders of imported modules come first, in case there is too much to send it all.
    folders = dict.fromkeys(
        [*map(os.path.dirname, [*named, *module_files.values()]), *named_folders, *import_path]
    )
    suffixes = (
        ".py",
        ".so",
        *filter(None, (os.path.splitext(file)[1] for file in named if _is_script(file))),
    )
    seen = {_OUR_PACKAGE}
    room = _MOST_BYTES
    for file in itertools.chain(named, *(_code_in(folder, suffixes, seen) for folder in folders)):
        if file in sources.files:
            continue
        if len(sources.files) >= _MOST_FILES:
            sources.is_complete = False
            break
        if _size(file) > room:
            sources.is_complete = False
        else:
            room -= _add(sources, file)
    return sources


def _root_of(module: str, file: str) -> str | None:
    """The folder from which `module` is imported, which an editable install may keep off `sys.path`."""
    folder, name = os.path.split(file)
    stem = name.partition(".")[0]
    path, tail = folder if stem == "__init__" else os.path.join(folder, stem), module.replace(".", os.sep)
    return os.path.abspath(path.removesuffix(tail)) if path.endswith(os.sep + tail) else None


def _is_installed(path: str) -> bool:
    parts = path.split(os.sep)
    standard = os.path.dirname(os.__file__)
    system = (
        standard,
        os.path.dirname(sys.executable),
        "/bin",
        "/usr/bin",
        "/usr/local/bin",
        "/dev",
        "/proc",
    )
    return (
        "site-packages" in parts
        or "dist-packages" in parts
        or any((path + os.sep).startswith(folder + os.sep) for folder in system)
    )


def _is_script(file: str) -> bool:
    return file.lower().endswith((".sh", ".bash", ".r", ".jl", ".js", ".rb", ".pl", ".lua", ".m"))


def _code_in(
    folder: str, suffixes: tuple[str, ...], seen: set[str], in_package: bool = False
) -> Iterator[str]:
    """Source files, going down only through folders that hold some, and a package's small data files."""
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    in_package = in_package or os.path.isfile(os.path.join(folder, "__init__.py"))
    entries = sorted(_entries(folder), key=lambda entry: entry.name)
    for entry in entries:
        if os.path.isfile(entry) and (
            entry.name.endswith(suffixes) or (in_package and _size(entry.path) <= _LARGEST_DATA_FILE)
        ):
            yield entry.path
    for entry in filter(os.path.isdir, entries):
        names = {inner.name for inner in itertools.islice(_entries(entry.path), _NAMES_LOOKED_AT)}
        is_foreign = not names.isdisjoint({"pyvenv.cfg", "conda-meta", "journal.jsonl"})
        is_package_data = in_package and len(names) < _NAMES_LOOKED_AT
        if not is_foreign and (is_package_data or any(name.endswith(suffixes) for name in names)):
            yield from _code_in(entry.path, suffixes, seen, in_package)


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            yield from (entry for entry in entries if not entry.name.startswith((".", "__pycache__")))
    except OSError:
        return


def _size(file: str) -> int:
    try:
        return os.path.getsize(file)
    except OSError:
        return 0


def _contents(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return None


def _add(sources: Sources, path: str) -> int:
    if (contents := _contents(path)) is None:
        return 0
    sources.files[path] = os.stat(path).st_mode, contents
    return len(contents)


def is_visible(sources: Sources) -> bool:
    """Whether this machine has the very same files in the same places."""
    return all(map(os.path.isdir, sources.working_folders)) and all(
        _contents(path) == contents for path, (_, contents) in sources.files.items()
    )


def lay_out(sources: Sources, root: str, uploaded_folder: str | None) -> None:
    """Writes each file at `root` plus its path.

    Links put beside them whatever else the node has in the same folders, and in Ray's `working_dir`.
    """
    for path, (mode, contents) in sources.files.items():
        os.makedirs(os.path.dirname(root + path), exist_ok=True)
        with open(os.open(root + path, os.O_WRONLY | os.O_CREAT, mode & 0o777 | 0o600), "wb") as file:
            file.write(contents)
    for folder in sources.working_folders:
        os.makedirs(root + folder, exist_ok=True)
    if uploaded_folder:
        _link_missing(uploaded_folder, root + sources.launch_folder)
    for folder in sources.working_folders:
        _link_missing(folder, root + folder)


def _link_missing(original: str, copy: str) -> None:
    for entry in _entries(original):
        if not os.path.lexists(target := os.path.join(copy, entry.name)):
            os.symlink(entry.path, target)
        elif os.path.isdir(target) and not os.path.islink(target):
            _link_missing(entry.path, target)
