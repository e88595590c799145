"""`tune.run` and `tune.run_experiments`."""

from __future__ import annotations

import copy
import inspect
import os
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar, cast

from tune.analysis.experiment import ExperimentAnalysis
from tune.core.errors import ConfigError
from tune.core.trial import Trial
from tune.driver.interrupts import Interrupts
from tune.driver.launch import Launch
from tune.spec.command_checks import check_command
from tune.spec.options import OPTIONS, Options
from tune.worker.restarts import begin_search

__all__ = ["Experiment", "run", "run_experiments"]

_STATEFUL = ("scheduler", "search_alg", "stop", "executor")
_Arguments = ParamSpec("_Arguments")
_Returned = TypeVar("_Returned")


def _takes_arguments_of(
    table: Callable[_Arguments, Any],
) -> Callable[[Callable[..., _Returned]], Callable[_Arguments, _Returned]]:
    """Gives a function the table's signature and descriptions, for editors and `help`."""

    def decorate(function: Callable[..., _Returned]) -> Callable[_Arguments, _Returned]:
        described = "".join(f"    {name}: {option.metadata['doc']}\n" for name, option in OPTIONS.items())
        function.__doc__ = f"{inspect.getdoc(function)}\n\nArgs:\n{described}"
        vars(function)["__signature__"] = inspect.signature(table).replace(
            return_annotation="ExperimentAnalysis"
        )
        return cast(Callable[_Arguments, _Returned], function)

    return decorate


def checked_launch(trainable: Any, options: Mapping[str, Any], **how: Any) -> Launch:
    from tune.compat.translate import translated

    begin_search(trainable, options.get("config"))
    trainable, options = translated(trainable, options)
    check_command(trainable, options)
    return Launch(trainable, options, **how)


_launch = checked_launch


@_takes_arguments_of(Options)
def run(trainable: Any = None, **options: Any) -> ExperimentAnalysis:
    """Tunes a function, a `Trainable` subclass, a registered name or a `tune.command`."""
    launch = checked_launch(trainable, options)
    interrupts = Interrupts()
    with interrupts.caught():
        return launch.run(interrupts)


class Experiment:
    """A named trainable with the options of `tune.run`, for `run_experiments`."""

    def __init__(self, name: str, run: Any, **options: Any) -> None:
        self.name, self.run, self.options = name, run, options

    def __repr__(self) -> str:
        return f"Experiment({self.name!r})"


def run_experiments(
    experiments: str | os.PathLike[str] | Mapping[str, Any] | Experiment | Sequence[Experiment],
    **options: Any,
) -> list[Trial]:
    """Runs experiments side by side, once all have been checked, and returns their trials.

    Args:
        experiments: An experiment file's path, a dict of the same form, or `Experiment` objects.
        options: Those of `tune.run`, for every experiment and in place of its own. Each experiment gets
            its own copy of a scheduler, searcher or stopper.
    """
    from tune.compat.runtime import with_default_executor
    from tune.driver.together import prepare
    from tune.specfile.experiments import read_dict, read_file

    if isinstance(experiments, str | os.PathLike):
        reading = read_file(os.fspath(experiments))
    else:
        reading = read_dict(_by_name(experiments))
    shared = {name: value for name, value in options.items() if value is not None}
    # Executors are shared out before anything is translated, so `ray.init`'s is filled in here.
    merged = [
        replace(each, options=with_default_executor({**each.options, **shared}))
        for each in reading.experiments
    ]
    if len(merged) > 1 and "name" in shared:
        raise ConfigError("Several experiments cannot share one name. Leave name= out.")
    for name in _STATEFUL:
        for number, each in enumerate(merged):
            if name in each.options and any(
                other.options.get(name) is each.options[name] for other in merged[:number]
            ):
                each.options[name] = copy.deepcopy(each.options[name])
    outcomes = prepare(
        replace(reading, experiments=merged), checked_launch, "run it again with resume=True"
    ).run()
    trials = []
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
        trials += outcome.trials
    return trials


def _by_name(experiments: Any) -> Mapping[str, Any]:
    if isinstance(experiments, Mapping) and experiments:
        return experiments
    listed = experiments if isinstance(experiments, list | tuple) else [experiments]
    if not listed or not all(isinstance(each, Experiment) for each in listed):
        raise ConfigError(
            "run_experiments takes a file's path, a dict such as {'name': {'run': train}}, "
            f"or tune.Experiment objects, not {experiments!r}."
        )
    if len({each.name for each in listed}) < len(listed):
        raise ConfigError(f"Each experiment needs a name of its own, and these are {listed}.")
    # Under keys of their own, since any name will do here, even one that a file would take for an option.
    return {
        f"experiment {number}": {**each.options, "run": each.run, "name": each.name} | _own_config(each)
        for number, each in enumerate(listed)
    }


def _own_config(experiment: Experiment) -> dict[str, Any]:
    """As `tune.run` takes it: only plain dicts are searched for domains in a file's spelling."""
    config = experiment.options.get("config")
    return {"config": OrderedDict(config)} if type(config) is dict and "env" not in experiment.options else {}
