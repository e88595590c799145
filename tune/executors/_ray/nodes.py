"""What the cluster's nodes offer, in this library's words for resources."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Mapping
from typing import Any

import ray

from tune.core.errors import ConfigError, did_you_mean
from tune.executors.pool import describe_amount, explain_limit

Needs = tuple[tuple[str, float], ...]
"""A trial's resources, sorted, to serve as a key."""

_SMALLEST_AMOUNT = 1e-4
"""Ray counts in ten-thousandths."""

_RAY_NAMES = {"cpu": "CPU", "gpu": "GPU"}
_REFRESH_S = 2.0


def needs_of(resources: Mapping[str, float]) -> Needs:
    return tuple(sorted(resources.items()))


def actor_options(needs: Needs) -> dict[str, Any]:
    custom = dict(needs)
    return {
        "num_cpus": custom.pop("cpu", 0),
        "num_gpus": custom.pop("gpu", 0),
        "memory": math.ceil(custom.pop("memory", 0)) or None,
        "resources": custom,
    }


def check(needs: Needs) -> None:
    for name, amount in needs:
        if amount < _SMALLEST_AMOUNT:
            raise ConfigError(
                f"Ray cannot hand out {amount:g} of {name!r}. Ask for {_SMALLEST_AMOUNT} or more."
            )
        if name == "object_store_memory":
            raise ConfigError("Ray does not reserve object_store_memory. Leave it out of the resources.")


def describe(needs: Iterable[tuple[str, float]]) -> str:
    return " and ".join(describe_amount(name, amount) for name, amount in needs)


def _units(amount: float) -> int:
    return math.floor(amount / _SMALLEST_AMOUNT + 1e-6)


def _times(name: str, amount: float, total: float) -> int:
    # A share of a GPU cannot straddle two devices.
    whole, rest = divmod(_units(total), _units(1)) if name == "gpu" and amount < 1 else (0, _units(total))
    return max(0, whole * (_units(1) // _units(amount)) + rest // _units(amount))


class Nodes:
    """The live nodes, as they were at most two seconds ago."""

    def __init__(self) -> None:
        self._listed: dict[str, dict[str, float]] = {}
        self._listed_at = -math.inf

    @property
    def totals(self) -> dict[str, dict[str, float]]:
        if time.monotonic() - self._listed_at > _REFRESH_S:
            ours = {theirs: name for name, theirs in _RAY_NAMES.items()}
            self._listed = {
                node["NodeID"]: {ours.get(name, name): amount for name, amount in node["Resources"].items()}
                for node in ray.nodes()
                if node["Alive"]
            }
            self._listed_at = time.monotonic()
        return self._listed

    def total(self, name: str) -> float:
        return sum(node.get(name, 0) for node in self.totals.values())

    def how_many(self, needs: Needs, held: Mapping[str, Mapping[str, float]] | None = None) -> int:
        """The trials that would fit if nothing were in use but what is `held` on each node."""
        count = 0
        for node_id, totals in self.totals.items():
            used = held.get(node_id, {}) if held else {}
            count += min(
                _times(name, amount, totals.get(name, 0) - used.get(name, 0)) for name, amount in needs
            )
        return count

    def explain_fit(self, needs: Needs) -> str:
        name, _ = min(needs, key=lambda need: (self.how_many((need,)), need[0] == "cpu"))
        totals, count = {name: self.total(name), "gpu": self.total("gpu")}, len(self.totals)
        return explain_limit(name, dict(needs), totals, f" on {count} Ray node{'s' * (count != 1)}")

    def explain_shortage(self, needs: Needs) -> str:
        problem = f"A trial needs {describe(needs)}, but "
        for name, amount in needs:
            most = max((node.get(name, 0) for node in self.totals.values()), default=0)
            if not most and name not in _RAY_NAMES:
                known = {key for node in self.totals.values() for key in node if not key.startswith("node:")}
                suggestion = did_you_mean(name, known - {"object_store_memory"})
                return f"{problem}no node of the Ray cluster has a resource called {name!r}.{suggestion}"
            if most < amount:
                return (
                    f"{problem}the most that a node of the Ray cluster has is {describe_amount(name, most)}."
                )
        return f"{problem}no single node of the Ray cluster has all of that."

    def give_up(self, needs: Needs, waited_s: float) -> str:
        return (
            f"{self.explain_shortage(needs)} No such node joined within {waited_s:g} s. Ask for less, "
            "add a node, or wait longer with RayExecutor(wait_for_nodes_s=...)."
        )
