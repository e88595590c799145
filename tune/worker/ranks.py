"""Lets a process that a trial starts as a copy of its program, such as a further rank, join the trial."""

from __future__ import annotations

import functools
import os
import pickle
import sys
from typing import NoReturn

from tune.shipping.packing import PARAMETERS_FILE, TRAINABLE_FILE, stand_in_for_script, unpack, unpack_file
from tune.shipping.startup.sitecustomize import ORDER_VARIABLE
from tune.worker.process import Order, Trainer, rank_note


def _read_order() -> Order:
    with open(os.environ[ORDER_VARIABLE], "rb") as file:
        path, pickled = pickle.load(file)
    sys.path[:] = path
    stand_in_for_script()
    order: Order = pickle.loads(pickled)
    return order


def join_trial() -> NoReturn:
    """Runs the same attempt, with its config, seed and checkpoint. Only the trial's own process reports."""
    order, note = _read_order(), rank_note(os.environ[ORDER_VARIABLE])
    assert order.setup is not None
    with open(note, "a") as file:
        trainer = Trainer(order.setup, send=None)
        error = trainer.attempt(order).error
        file.write(f"{error}\n" if error else "")
    trainer.close()
    sys.exit(error)


@functools.cache
def load_script_definitions() -> None:
    """Gives `__main__` what the trial has of the script."""
    order = _read_order()
    assert order.setup is not None
    unpack_file(order.setup.bundle, TRAINABLE_FILE)
    unpack_file(order.setup.bundle, PARAMETERS_FILE)
    unpack(order.packed_config)
