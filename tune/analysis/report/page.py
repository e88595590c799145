"""Writes an experiment's panels and rows as one file, which fetches nothing."""

from __future__ import annotations

import bisect
import itertools
import os
import re

import msgspec

from tune.analysis.report.composing import Composer
from tune.analysis.report.following import Follower
from tune.analysis.report.panels import Part
from tune.core.errors import ConfigError, TuneError
from tune.storage.files import write_atomically
from tune.storage.mirror.copies import copy_in
from tune.views.experiment import ExperimentView
from tune.web.rendering import as_json, asset, digest_for_policy, plotly_script, render

_DATA_BYTES = 14_500_000
"""For the library, the panels and the rows, which leaves room for the rest in 15 MB."""
_IMPORT = re.compile(r'^import [^;]* from "\./([\w.]+)";\n', re.MULTILINE)


def write_report(view: ExperimentView, path: str | os.PathLike[str] | None) -> str:
    """Writes the page to this file or into this folder, and returns its path."""
    library = plotly_script()
    if path is None and copy_in(view.reader.folder):
        path = f"{view.reader.folder.name}.html"
    target = os.path.abspath(os.path.expanduser(view.state.path if path is None else path))
    if os.path.isdir(target):
        target = os.path.join(target, "report.html")
    elif not target.lower().endswith((".html", ".htm")):  # Nor can a slip then overwrite the journal.
        raise ConfigError(f"The report's file name must end in .html, and {target} does not.")
    page = _page(view, library)
    try:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        write_atomically(target, page.encode())
    except OSError as error:
        raise TuneError(
            f"Cannot write the report to {target}: {error.strerror}. Name another file."
        ) from None
    return target


def _page(view: ExperimentView, library: str) -> str:
    if view.state.run is None:
        raise TuneError(f"The experiment in {view.state.path} has not started yet. Try again in a moment.")
    follower = Follower(view)
    composer = Composer(follower)
    composer.study()
    panels = {"header": composer.header(view.summary(), view.timeline.seconds), **composer.panels()}
    parts = {name: panel.part for name, panel in panels.items()}
    room = _room(library, parts)
    rows = [as_json(follower.rows.of(trial)) for trial in view.best_first()]
    fitting = bisect.bisect(list(itertools.accumulate(len(row.encode()) + 1 for row in rows)), room)
    data = {
        "data": {name: part.data for name, part in parts.items()},
        "rows": [msgspec.Raw(row) for row in rows[:fitting]],
        "total": len(rows),
    }
    style = asset("page.css")
    script = "\n".join(_modules("report.js", {}).values())
    return render(
        "report.html",
        name=view.reader.folder.name,
        parts=parts,
        data=as_json(data),
        style=style,
        library=library,
        script=script,
        digest=digest_for_policy,
    )


def _room(library: str, parts: dict[str, Part]) -> int:
    return _DATA_BYTES - len(library) - len(as_json(parts))


def _modules(name: str, found: dict[str, str]) -> dict[str, str]:
    """The module after all that it imports, without their imports, since a single file cannot have any."""
    source = asset(name)
    for imported in _IMPORT.findall(source):
        if imported not in found:
            _modules(imported, found)
    found[name] = _IMPORT.sub("", source)
    return found
