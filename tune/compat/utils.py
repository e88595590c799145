"""Small helpers that Ray Tune exports."""

from __future__ import annotations

import copy
import io
import json
import tempfile
import time
from collections.abc import Collection, Mapping
from typing import Any

from tune.compat.notices import warn_of_no_effect
from tune.space.values import label, merged
from tune.worker.metrics import plain_metrics


def date_str() -> str:
    """The time now, fit for a file's name."""
    return time.strftime("%Y-%m-%d_%H-%M-%S")


def function(func: Any) -> Any:
    """Marked a function in a config as a constant, which it now is anyway."""
    return func


def flatten_dict(
    dt: Mapping[str, Any], delimiter: str = "/", prevent_delimiter: bool = False, flatten_list: bool = False
) -> dict[str, Any]:
    """`{"a": {"b": 1}}` as `{"a/b": 1}`. Empty dicts vanish.

    `prevent_delimiter` refuses keys that hold the delimiter. `flatten_list` takes an index as a key.
    """
    flat: dict[str, Any] = {}
    for key, value in dt.items():
        if prevent_delimiter and delimiter in str(key):
            raise ValueError(f"The key {key!r} holds the delimiter {delimiter!r}. Rename it.")
        inner: Any = dict(enumerate(value)) if flatten_list and isinstance(value, list) else value
        if isinstance(inner, Mapping):
            items = flatten_dict(inner, delimiter, prevent_delimiter, flatten_list).items()
            flat |= {f"{key}{delimiter}{name}": item for name, item in items}
        else:
            flat[key] = value
    return flat


def unflatten_dict(dt: Mapping[str, Any], delimiter: str = "/") -> dict[str, Any]:
    """`{"a/b": 1}` as `{"a": {"b": 1}}`."""
    nested: dict[str, Any] = {}
    for key, value in dt.items():
        *parents, name = key.split(delimiter)
        level = nested
        for parent in parents:
            level = level.setdefault(parent, {})
        level[name] = value
    return nested


def merge_dicts(d1: Mapping[str, Any], d2: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `d1` with the values of `d2`, nested dicts merged too."""
    return merged(copy.deepcopy(d1), d2)


def pretty_print(result: Mapping[str, Any], exclude: Collection[str] | None = None) -> str:
    """A result as YAML, without its config."""
    from ruamel.yaml import YAML

    yaml = YAML(typ="safe")
    text = io.StringIO()
    yaml.default_flow_style = False
    metrics = plain_metrics(
        {key: value for key, value in result.items() if key not in ("config", *(exclude or ()))}
    )
    yaml.dump(json.loads(json.dumps(metrics, default=label)), text)
    return text.getvalue()


def validate_save_restore(
    trainable_cls: Any, config: dict[str, Any] | None = None, num_gpus: int = 0
) -> bool:
    """Trains a step, saves, and trains on in a second instance. Raises whatever goes wrong."""
    if num_gpus:
        warn_of_no_effect("validate_save_restore", "num_gpus", "it runs in this process, with its GPUs")
    first = trainable_cls(config)
    second = trainable_cls(config)
    try:
        first.step()
        with tempfile.TemporaryDirectory() as folder:
            second.restore(first.save(folder))
        second.step()
    finally:
        first.cleanup()
        second.cleanup()
    return True
