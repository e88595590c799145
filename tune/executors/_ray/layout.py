"""Lays the user's code out on a node that cannot see it."""

from __future__ import annotations

import os

from tune.worker.sources import Sources, contents_of, entries_of


def is_visible(sources: Sources) -> bool:
    """Whether this machine has the files in the same places. Python's may differ: the snapshot has those."""
    return all(map(os.path.isdir, sources.working_folders)) and all(
        os.path.isfile(path) if path.endswith(".py") else contents_of(path) == contents
        for path, (_, contents) in sources.files.items()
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
    for entry in entries_of(original):
        if not os.path.lexists(target := os.path.join(copy, entry.name)):
            os.symlink(entry.path, target)
        elif os.path.isdir(target) and not os.path.islink(target):
            _link_missing(entry.path, target)
