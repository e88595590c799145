"""Has moved."""

from tune.shipping.libraries import *  # noqa: F403
from tune.shipping.libraries import is_own_path


def is_installed_path(path: str) -> bool:
    return not is_own_path(path)
