"""The attributes that Ray's checkpoints have had.

They are added while `Checkpoint`'s module is being imported, so the core is imported only inside functions.
"""

from __future__ import annotations

import json
import os
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tune.compat.attributes import add_attributes

if TYPE_CHECKING:
    from tune.core.checkpoint import Checkpoint

_METADATA_FILE = ".metadata.json"


def extend_checkpoint(module: ModuleType) -> None:
    add_attributes(
        module.Checkpoint,
        value=property(_value),
        dir_or_data=property(_value),
        uri=property(lambda checkpoint: f"file://{checkpoint.path}"),
        to_air_checkpoint=lambda checkpoint: checkpoint,
        get_metadata=_get_metadata,
        set_metadata=_set_metadata,
        update_metadata=lambda checkpoint, metadata: _set_metadata(
            checkpoint, _get_metadata(checkpoint) | metadata
        ),
    )


def _value(checkpoint: Checkpoint) -> str:
    """The path that a class's `save_checkpoint` returned, or else the folder."""
    from tune.core.checkpoint import DICT_FILE
    from tune.worker.trainable import Trainable

    if os.path.exists(os.path.join(checkpoint.path, DICT_FILE)):
        return checkpoint.path
    paths: list[str] = []

    class PathReader(Trainable):
        def load_checkpoint(self, checkpoint: str) -> None:
            paths.append(checkpoint)

    PathReader().restore(checkpoint)
    return paths[0]


def _get_metadata(checkpoint: Checkpoint) -> dict[str, Any]:
    try:
        with open(os.path.join(checkpoint.path, _METADATA_FILE), encoding="utf-8") as file:
            return dict(json.load(file))
    except FileNotFoundError:
        return {}


def _set_metadata(checkpoint: Checkpoint, metadata: dict[str, Any]) -> None:
    """As a new file, because a clone's checkpoint has links to its donor's."""
    from tune.storage.files import write_atomically

    write_atomically(os.path.join(checkpoint.path, _METADATA_FILE), json.dumps(metadata).encode())
