"""Gives the user's code to a node, which may or may not see the driver's folders.

The driver sends the stored trainable and the folder of `write_sources` into `BUNDLE` under a folder of the
node. There `install` is called once, and then `enter` by each process that is to start workers.
"""

from __future__ import annotations

import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from tune.shipping import folders
from tune.shipping.introspection import contents_of
from tune.shipping.packing import TRAINABLE_FILE, pack
from tune.shipping.snapshot import write_snapshot
from tune.shipping.sources import NamesFiles, Sources, completed, entries_of, named_paths
from tune.storage.files import write_atomically

BUNDLE = "bundle"
COPIES = "code"
"""Where a node cannot see a file, its copy is at this folder plus its path on the driver."""

_SOURCES_FILE = "sources.pkl"
_LAYOUT_FILE = "layout.pkl"


def write_sources(needed: Sources, trainable: object, parent: str, notify: Callable[[str], None]) -> str:
    """A new folder in `parent` with the code as it is now, so that a node that joins later gets no edits."""
    sources = completed(needed, named_paths(trainable), with_data=True)
    if not sources.is_complete:
        notify(
            "There is too much beside your code to send it all to the cluster's nodes. They get the "
            "modules imported so far, and 50 MB or 10,000 files of the rest."
        )
    folder = tempfile.mkdtemp(prefix="sources_", dir=parent)
    program = trainable if isinstance(trainable, NamesFiles) else None
    Path(folder, _SOURCES_FILE).write_bytes(pickle.dumps((sources, program)))
    return folder


def is_installed(folder: str) -> bool:
    """Whether `install` has run to its end there."""
    return os.path.exists(os.path.join(folder, _LAYOUT_FILE))


def install(folder: str, uploaded_folder: str | None = None) -> None:
    """Makes a snapshot if this node sees the user's files, and else copies of them."""
    sources, program = pickle.loads(Path(folder, BUNDLE, _SOURCES_FILE).read_bytes())
    root = "" if is_visible(sources) else os.path.join(folder, COPIES)
    if root:
        folders.remove(root)
        lay_out(sources, root, uploaded_folder)
    if root and program:
        moved = program.relocated(root, sources.files)
        Path(folder, BUNDLE, TRAINABLE_FILE).write_bytes(b"".join(pack(moved).chunks()))
    snapshot = "" if root else write_snapshot(sources, folder)
    layout = root + sources.launch_folder, [root + entry for entry in sources.import_path], snapshot
    write_atomically(os.path.join(folder, _LAYOUT_FILE), pickle.dumps(layout))


def enter(folder: str) -> str:
    """Gives this process the script's working folder and imports. Returns the snapshot's folder, or ""."""
    launch_folder, import_path, snapshot = pickle.loads(Path(folder, _LAYOUT_FILE).read_bytes())
    os.chdir(launch_folder)
    sys.path[:0] = import_path
    return str(snapshot)


def is_visible(sources: Sources) -> bool:
    """Whether this machine has the files in the same places. Python's may differ: the snapshot has those."""
    return all(map(os.path.isdir, sources.working_folders)) and all(
        os.path.isfile(path) if path.endswith(".py") else contents_of(path) == contents
        for path, (_, contents) in sources.files.items()
    )


def lay_out(sources: Sources, root: str, uploaded_folder: str | None) -> None:
    """Writes each file at `root` plus its path.

    Links put beside them whatever else the node has in the same folders, and in `uploaded_folder`,
    a copy of the launch folder that came some other way.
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
    for entry in entries_of(original):
        if not os.path.lexists(target := os.path.join(copy, entry.name)):
            os.symlink(entry.path, target)
        elif os.path.isdir(target) and not os.path.islink(target):
            _link_missing(entry.path, target)
