"""Carries the script's set-up of `logging` into its trials."""

from __future__ import annotations

import logging
import os
import sys
from contextlib import suppress
from typing import Any

from tune.shipping.libraries import is_installed
from tune.shipping.packing import pack, unpack


def capture() -> bytes:
    """The levels and handlers of this process's loggers, or nothing if it has set none."""
    root = logging.getLogger()
    named = [each for each in list(root.manager.loggerDict.values()) if isinstance(each, logging.Logger)]
    loggers = []
    for logger in [root, *named]:
        # A library adds its own handlers again when the trial imports it.
        handlers = [] if is_installed(logger.name.partition(".")[0]) else _handlers_of(logger)
        if handlers or logger.level != (logging.WARNING if logger is root else logging.NOTSET):
            loggers.append((logger.name, logger.level, logger.propagate, handlers))
    return pack((root.manager.disable, loggers)).pickled if loggers or root.manager.disable else b""


def _handlers_of(logger: logging.Logger) -> list[tuple[str, int, bytes]]:
    """Each one's place (`stdout`, `stderr` or a file), level, and packed formatter and filters."""
    places = {each: _place_of(each) for each in logger.handlers if not isinstance(each, logging.NullHandler)}
    # One stands in for those that cannot be made again, if Python would drop their lines.
    others = [each for each, place in places.items() if not place]
    is_shown = any(place in ("stdout", "stderr") for place in places.values())
    if others and not is_shown and logger.getEffectiveLevel() < logging.WARNING:
        places[min(others, key=lambda other: other.level)] = "stderr"
    return [
        (place, handler.level, _packed((handler.formatter, [*logger.filters, *handler.filters])))
        for handler, place in places.items()
        if place and place != os.devnull and handler.level <= logging.CRITICAL
    ]


def _place_of(handler: logging.Handler) -> str | None:
    if type(handler) is not logging.StreamHandler:
        return handler.baseFilename if isinstance(handler, logging.FileHandler) else None
    if handler.stream in (sys.stdout, sys.__stdout__):
        return "stdout"
    return "stderr" if handler.stream in (sys.stderr, sys.__stderr__) else None


def _packed(value: Any) -> bytes:
    try:
        return pack(value).pickled
    except Exception:
        return pack((None, [])).pickled


def restore(captured: bytes) -> None:
    """Call this once the user's modules are imported: a logger that they have given handlers keeps those."""
    if not captured:
        return
    disabled, loggers = unpack(captured)
    logging.disable(disabled)
    for name, level, propagates, handlers in loggers:
        logger = logging.getLogger(name)
        logger.setLevel(level)
        if handlers and all(isinstance(each, logging.NullHandler) for each in logger.handlers):
            logger.propagate = propagates
            for described in handlers:
                logger.addHandler(_handler(*described))


def _handler(place: str, level: int, packed: bytes) -> logging.Handler:
    handler: logging.Handler = logging.StreamHandler(sys.stdout if place == "stdout" else sys.stderr)
    if os.path.isabs(place):
        with suppress(OSError):  # Another machine may lack the folder.
            handler = logging.FileHandler(place, encoding="utf-8")
    handler.setLevel(level)
    with suppress(ImportError):  # Or the formatter's library.
        handler.formatter, handler.filters = unpack(packed)
    return handler
