"""Lets a process that a trial starts as a copy of its program, such as a further rank, join the trial."""

from __future__ import annotations

import functools
import os
import pickle
import sys
from typing import NoReturn

from msgspec.structs import replace

from tune.core.messages import Order
from tune.shipping.packing import PARAMETERS_FILE, TRAINABLE_FILE, stand_in_for_script, unpack, unpack_file
from tune.shipping.startup.sitecustomize import ORDER_VARIABLE
from tune.worker.process import Setup, Trainer, rank_note


def _read_order() -> tuple[Setup, Order]:
    with open(os.environ[ORDER_VARIABLE], "rb") as file:
        sys.path[:], setup = pickle.load(file)
        stand_in_for_script()
        return setup, pickle.load(file)


def join_trial() -> NoReturn:
    """Runs the same attempt, with its config, seed and checkpoint. Only the trial's own process reports."""
    setup, order = _read_order()
    with open(rank_note(os.environ[ORDER_VARIABLE]), "a", encoding="utf-8", errors="replace") as file:
        trainer = Trainer(replace(setup, output_files=None))  # Its output goes where the trial sends it.
        error = trainer.attempt(order).error
        file.write(f"{error}\n" if error else "")
    trainer.close()
    sys.exit(error)


@functools.cache
def load_script_definitions() -> None:
    """Gives `__main__` what the trial has of the script."""
    setup, order = _read_order()
    unpack_file(setup.bundle, TRAINABLE_FILE)
    unpack_file(setup.bundle, PARAMETERS_FILE)
    unpack(order.packed_config)
