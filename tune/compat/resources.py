"""Ray's ways to say what a trial needs. Here a trial runs on one machine, so their parts are added up."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tune.compat.notices import warn_of_no_effect, warn_once
from tune.spec.older_names import DRIVER_LIMITS, RESOURCES_WITHOUT_EFFECT, total_resources

_RAYS_NAMES = {"cpu": "CPU", "gpu": "GPU"}


class PlacementGroupFactory(dict[str, float]):
    """The sum of some bundles, as a dict of resources."""

    def __init__(self, bundles: Iterable[Mapping[str, float]], strategy: str = "PACK") -> None:
        self.bundles = [dict(bundle) for bundle in bundles]
        if "SPREAD" in strategy:
            warn_of_no_effect("PlacementGroupFactory", "strategy", "a trial runs on one machine")
        for bundle in self.bundles:
            for name, amount in bundle.items():
                key = name.lower() if name.lower() in _RAYS_NAMES else name
                self[key] = self.get(key, 0) + amount

    @property
    def required_resources(self) -> dict[str, float]:
        """The sum, with `CPU` and `GPU` in capitals."""
        return {_RAYS_NAMES.get(name, name): amount for name, amount in self.items()}

    @property
    def cpu(self) -> float:
        """The CPUs of all bundles."""
        return self.get("cpu", 0)

    @property
    def gpu(self) -> float:
        """The GPUs of all bundles."""
        return self.get("gpu", 0)


def Resources(cpu: float, gpu: float, **more: Any) -> dict[str, Any]:
    """What an older class's `default_resource_request` returns, as a dict of resources."""
    return summed({"cpu": cpu, "gpu": gpu, **more})


def summed(request: Mapping[str, Any]) -> dict[str, Any]:
    """With `extra_cpu` and its kin added to the trial's own amounts."""
    for name in request:
        if name in (*DRIVER_LIMITS, *RESOURCES_WITHOUT_EFFECT):
            warn_once(f"The resource {name} has no effect in tune.")
    return total_resources(request)


def with_no_cpu_by_default(request: Any) -> Any:
    """In Ray, a trial that asks for something else, and says nothing of CPUs, takes none."""
    if callable(request):
        return functools.partial(_asked_of, request)
    if not isinstance(request, Mapping) or not any(request.values()):
        return request
    return request if any(str(name).lower() in ("cpu", "cpus") for name in request) else {"cpu": 0, **request}


def _asked_of(request: Callable[[Any], Any], config: dict[str, Any]) -> Any:
    return with_no_cpu_by_default(request(config))
