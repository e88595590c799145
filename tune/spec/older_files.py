"""The older names in Ray Tune's and RLlib's experiment files."""

from __future__ import annotations

from typing import Any

from tune.core.errors import did_you_mean
from tune.spec.nodes import Mistakes, Node

RENAMED = {
    "alg": "run",
    "repeat": "num_samples",
    "resources": "resources_per_trial",
    "trial_resources": "resources_per_trial",
    "local_dir": "storage_path",
}
CHECKPOINT_CONFIG = {
    "checkpoint_frequency": "checkpoint_freq",
    "checkpoint_at_end": "checkpoint_at_end",
    "num_to_keep": "keep_checkpoints_num",
    "checkpoint_score_attribute": "checkpoint_score_attr",
}
MOVED_TO_CONFIG = ("env", "framework")
_ORDER = "checkpoint_score_order"


def in_todays_names(given: dict[Any, Node], mistakes: Mistakes) -> dict[Any, Node]:
    entries = [(RENAMED.get(key, key), key, node) for key, node in given.items()]
    if (nested := given.get("checkpoint_config")) is not None and nested.is_mapping:
        entries = [entry for entry in entries if entry[2] is not nested] + _checkpoints(nested, mistakes)
    today: dict[Any, Node] = {}
    written: dict[Any, Any] = {}
    for name, key, node in entries:
        if name in today:
            mistakes.add(node, f"{key} and {written[name]} are two names of one option. Keep {name}.")
        today[name], written[name] = node, key
    for name in MOVED_TO_CONFIG:
        if name not in today:
            continue
        node = today[name]
        config = today.get("config", node.holding(None))
        if not config.is_mapping and config.value is not None and node.source.is_python:
            continue  # It is not ours to change, so `tune.run` gets both.
        del today[name]
        if config.is_mapping and name in config.value and config.value[name].plain() != node.plain():
            mistakes.add(node, f"{name} is given here and under config. Keep one.")
        if node.value is not None and (config.is_mapping or config.value is None):
            today["config"] = config.holding({**(config.value or {}), name: node})
    return today


def _checkpoints(nested: Node, mistakes: Mistakes) -> list[tuple[Any, Any, Node]]:
    given = dict(nested.value)
    order, attribute = given.pop(_ORDER, None), given.get("checkpoint_score_attribute")
    if order is not None and str(order.value).lower() not in ("min", "max"):
        mistakes.add(order, f"{_ORDER} must be 'min' or 'max', not {order.plain()!r}.")
    elif order is not None and attribute is not None and attribute.value is not None:
        given["checkpoint_score_attribute"] = attribute.holding(f"{order.value.lower()}-{attribute.value}")
    for key, node in given.items():
        if key not in CHECKPOINT_CONFIG:
            hint = did_you_mean(key, [*CHECKPOINT_CONFIG, _ORDER])
            mistakes.add(node, f"checkpoint_config has no option {key!r}.{hint}")
    return [(CHECKPOINT_CONFIG[key], key, node) for key, node in given.items() if key in CHECKPOINT_CONFIG]


def total_resources(amounts: dict[str, Any]) -> dict[str, Any]:
    """A trial holds all of its resources itself: `extra_cpu` is added to `cpu`, which covers its driver's."""
    total = {
        name: amount
        for name, amount in amounts.items()
        if name not in ("driver_cpu_limit", "driver_gpu_limit")
    }
    for name in ("cpu", "gpu", "memory"):
        extra, own = total.get(f"extra_{name}"), total.get(name, int(name == "cpu"))
        if isinstance(extra, int | float) and isinstance(own, int | float):
            total[name] = own + total.pop(f"extra_{name}")
    return total
