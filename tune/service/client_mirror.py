"""The analysis of an experiment on a server, from a private copy of its journal."""

from __future__ import annotations

import os
import threading
from functools import partial

from tune.analysis.experiment import ExperimentAnalysis
from tune.core.checkpoint import FETCHERS
from tune.service.client_http import Response
from tune.service.client_routes import ExperimentRoutes
from tune.service.transfers import Transfers
from tune.storage.arrivals import arriving_folder
from tune.storage.files import StorageError
from tune.storage.folder import ExperimentFolder, temporary_folder
from tune.storage.reader import DamagedJournalError, JournalReader
from tune.views.experiment import ExperimentView

_mirrors: dict[tuple[int, str], _Mirror] = {}
"""By process and URL. A folder lasts until its process ends, since a checkpoint's path may be in use."""


class ServerAnalysis(ExperimentAnalysis):
    """Its folder is temporary. A checkpoint is fetched when its files are first used."""

    def report(self, path: str | os.PathLike[str] | None = None) -> str:
        """As for a folder, but by default it is written to `NAME.html` in the working directory."""
        return super().report(f"{self.view.reader.folder.name}.html" if path is None else path)


def analysis_of(routes: ExperimentRoutes) -> ServerAnalysis:
    """Only what is new in the journal travels."""
    mirror = _mirrors.setdefault((os.getpid(), routes.place), _Mirror(routes.name))
    with mirror.turn:
        while mirror.take(*routes.download("journal", {"since": mirror.cursor}, _whole)):
            pass
        assert mirror.folder is not None
        FETCHERS[mirror.folder.path] = partial(_fetch_checkpoint, mirror.folder, Transfers(routes))
        try:
            view = ExperimentView(JournalReader(mirror.folder).read_all())
        except DamagedJournalError as error:
            raise StorageError(
                f"The journal of {routes.place} {error.damage}. Run `tune repair` on the server's machine."
            ) from None
        except StorageError as error:
            text = str(error).replace(mirror.folder.journal, f"The journal of {routes.place}")
            raise StorageError(text) from None
        view.is_live = view.state.is_open or (view.state.ended is None and mirror.is_live)
    return ServerAnalysis(view)


def _whole(response: Response) -> tuple[dict[str, str], bytes]:
    return response.headers, response.read()


def _fetch_checkpoint(folder: ExperimentFolder, transfers: Transfers, path: str) -> None:
    with arriving_folder(path, folder.staging) as files:
        transfers.fetch_checkpoint(os.path.relpath(path, folder.path), files)


class _Mirror:
    def __init__(self, name: str) -> None:
        self._name = name
        self.turn = threading.Lock()
        self.folder: ExperimentFolder | None = None
        self.cursor = "0"
        self.is_live = False

    def take(self, headers: dict[str, str], lines: bytes) -> bool:
        """Returns whether the server has more."""
        offset = int(headers["tune-offset"])
        if offset and not (self.folder and os.path.isfile(self.folder.journal)):  # Temporary files get swept.
            self.cursor = "0"
            return True
        if self.folder is None or not offset:  # Earlier analyses keep the journal that they were made from.
            self.folder = temporary_folder(self._name)
        with open(self.folder.journal, "r+b") as file:
            file.seek(offset)
            file.write(lines)
        self.cursor = headers["tune-cursor"]
        self.is_live = headers["tune-live"] == "true"
        return headers["tune-more"] == "true"
