"""A trial's TensorBoard events: a curve for each metric, and a row in the HParams tab."""

from __future__ import annotations

import functools
import importlib.util
import re
import struct
import sys
import time
import types
from typing import Any

import google_crc32c
from msgspec import field

from tune.core import events as ev
from tune.core.trial import Status, Trial
from tune.loggers.formats import TrialWriter
from tune.space.values import flatten, label, native
from tune.views.text import printable

_NOT_CURVES = ("done", "training_iteration", "timestamp", "pid")


@functools.cache
def _protos() -> types.SimpleNamespace:
    """tensorboardX's message classes, without its `__init__`, which imports torch and takes seconds."""
    spec = None if "tensorboardX" in sys.modules else importlib.util.find_spec("tensorboardX")
    if spec is not None:
        sys.modules["tensorboardX"] = importlib.util.module_from_spec(spec)
    try:
        return types.SimpleNamespace(
            Event=importlib.import_module("tensorboardX.proto.event_pb2").Event,
            HParams=importlib.import_module("tensorboardX.proto.plugin_hparams_pb2").HParamsPluginData,
        )
    finally:
        for name in [name for name in list(sys.modules) if spec and name.partition(".")[0] == "tensorboardX"]:
            del sys.modules[name]  # So that a later import gets the whole package.


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@functools.lru_cache(maxsize=1024)
def _record_header(size: int) -> bytes:
    length = struct.pack("<Q", size)
    return length + _checksum(length)


class TensorBoardWriter(TrialWriter):
    """Writes the records itself, as a `SummaryWriter` for each trial would cost two threads."""

    FILES = re.compile(r"events\.out\.tfevents\..*\.tune")

    # TensorBoard reads files in the order of their names, and a rewritten one needs a new name.
    _created: float = field(default_factory=time.time)
    _chunks: list[bytes] = field(default_factory=list)

    def add(self, event: ev.TrialEvent, trial: Trial) -> None:
        if isinstance(event, ev.Reported):
            self._add_scalars(event, trial)
        elif isinstance(event, ev.TrialCreated):
            self._keep(_protos().Event(wall_time=event.time, file_version="brain.Event:2"))
            self._add_session_start(event.time, trial)
        elif isinstance(event, ev.TrialEnded):
            self._add_session_end(event.time, trial)

    def _add_scalars(self, event: ev.Reported, trial: Trial) -> None:
        # By the result's place: a clone's training_iteration can go back, which would erase its curve.
        record = _protos().Event(wall_time=event.time, step=event.index + 1)
        values = flatten(event.metrics)
        if self.parameters.mutated:
            config = flatten(trial.config)
            values.update({f"config/{key}": native(config.get(key)) for key in self.parameters.mutated})
        scalars = record.summary.value
        for tag, value in values.items():
            if (
                type(value) is float or (isinstance(value, int) and value.bit_length() < 128)
            ) and tag not in _NOT_CURVES:
                scalars.add(tag=tag if tag.isascii() else printable(tag), simple_value=value)
        if scalars:
            self._keep(record)

    def _add_session_start(self, now: float, trial: Trial) -> None:
        # No experiment summary is written: with one, TensorBoard hides the columns that it does not name.
        data = _protos().HParams(session_start_info={"start_time_secs": now})
        for key, value in flatten(trial.config).items():
            cell = data.session_start_info.hparams[printable(key)]
            kind = self.parameters.column_type(key, value)
            if kind is bool:
                cell.bool_value = native(value)
            elif kind is float:
                cell.number_value = native(value)
            else:
                cell.string_value = printable(label(native(value)))
        self._add_hparams(now, "session_start_info", data)

    def _add_session_end(self, now: float, trial: Trial) -> None:
        status = "STATUS_FAILURE" if trial.status is Status.ERROR else "STATUS_SUCCESS"
        data = _protos().HParams(session_end_info={"end_time_secs": now, "status": status})
        self._add_hparams(now, "session_end_info", data)

    def _add_hparams(self, now: float, tag: str, data: Any) -> None:
        plugin = {"plugin_name": "hparams", "content": data.SerializeToString()}
        value = {"tag": f"_hparams_/{tag}", "metadata": {"plugin_data": plugin}}
        self._keep(_protos().Event(wall_time=now, summary={"value": [value]}))

    def _keep(self, record: Any) -> None:
        data = record.SerializeToString()
        self._chunks += (_record_header(len(data)), data, _checksum(data))

    def flush(self) -> None:
        if chunks := self._chunks:
            self._chunks = []
            self.write(f"events.out.tfevents.{self._created:.6f}.tune", b"".join(chunks))
