"""Turns an older kind of trainable into today's, and fills in Ray Tune's defaults where they apply."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tune.compat import defaults, runtime
from tune.compat.notices import Missing
from tune.compat.old_functions import in_todays_form
from tune.compat.resources import summed, with_no_cpu_by_default
from tune.shipping.wrappers import Wrapped
from tune.spec.older_names import is_older_request
from tune.spec.options import QUIRKS

IS_NEW_TUNER = "_is_new_tuner"
"""The key among the options by which a `Tuner` asks for its defaults."""


def translated(trainable: Wrapped, given: Mapping[str, Any]) -> tuple[Wrapped, dict[str, Any]]:
    """The trainable and the options to run. One that needs no translation is returned as it is."""
    options = dict(given)
    if isinstance(trainable.target, Missing):
        trainable.target()
    target = in_todays_form(trainable)
    resources: Any = trainable.resources
    if isinstance(target, type) and resources is None and options.get("resources_per_trial") is None:
        resources = getattr(target, "default_resource_request", None)
    if is_older_request(resources):
        resources = summed(resources)
    if options.pop(IS_NEW_TUNER, False):
        defaults.add_tuners_defaults(options, target)
    if runtime.is_launched():
        from tune.compat.launched import carrying_redirection

        defaults.add_launchers_defaults(options, target)
        target = carrying_redirection(target)
        resources = with_no_cpu_by_default(resources)
    if getattr(target, "_is_launched", False):  # Also one that `Tuner.restore` has loaded.
        options["quirks"] = QUIRKS
    is_unchanged = target is trainable.target and resources is trainable.resources
    return trainable if is_unchanged else replace(trainable, target=target, resources=resources), options
