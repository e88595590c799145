"""Finds which rank's failure caused the others'."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from msgspec.structs import replace

from tune.core.messages import Finished, Task

# A command's error has only its text, and gloo raises a plain RuntimeError.
_LOST_A_PEER = re.compile(
    r"(?i)connection (was likely )?(closed|reset)|broken pipe|remote process exited|ncclRemoteError"
)
_LACKS_A_DEVICE = re.compile(
    r"Duplicate GPU|invalid device ordinal|You requested gpu|No supported gpu|no GPUs"
)


def cause_among(failures: Sequence[tuple[int, Finished]], task: Task, workers: int) -> Finished:
    """`failures` are in the order in which they came. A rank that notices another's end may come first."""
    rank, finished = min(failures, key=lambda each: bool(_LOST_A_PEER.search(each[1].exited.error or "")))
    error = f"Rank {rank}: {finished.exited.error}"
    gpus = math.ceil(task.resources.get("gpu", 0))
    if gpus < workers and _LACKS_A_DEVICE.search(error):
        error += (
            f"\nThis trial has {gpus} GPU{'s' * (gpus != 1)} for {workers} rank{'s' * (workers != 1)}. "
            f'NCCL and cuda:LOCAL_RANK need one for each, so ask for the resources {{"gpu": {workers}}}.'
        )
        if gpus:
            error += ' To share a GPU, use the backend "gloo" and the device tune.get_context().devices[0].'
    return replace(finished, exited=replace(finished.exited, error=error))
