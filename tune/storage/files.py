"""Durable file operations, and the error for a disk that refuses them."""

from __future__ import annotations

import errno
import os

from tune.core.errors import TuneError

FULL_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class StorageError(TuneError):
    """The experiment's folder cannot be read or written."""


def cannot_write(folder: str, error: OSError) -> StorageError:
    if error.errno in FULL_DISK_ERRORS:
        return StorageError(
            f"The disk that holds {folder} is full ({error.strerror}). Every recorded result is safe: "
            "make room, then run again with resume=True (on the command line, --resume)."
        )
    return StorageError(f"Cannot write to {folder}: {error}. Check it, or choose another storage_path.")


def fsync_path(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network file systems cannot sync folders.
            raise
    finally:
        os.close(descriptor)


def write_atomically(path: str, *chunks: bytes | memoryview) -> None:
    """Readers see the old file or the new one, whole."""
    partial = f"{path}.partial"
    try:
        with open(partial, "wb") as file:
            file.writelines(chunks)
        fsync_path(partial)
        os.replace(partial, path)
    finally:
        if os.path.exists(partial):
            os.remove(partial)
    fsync_path(os.path.dirname(path))
