"""`tune.run` and `tune.run_experiments`."""

from __future__ import annotations

import copy
import inspect
import os
import sys
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast

from tune.core.errors import ConfigError
from tune.core.garbage import rarely_collecting
from tune.core.older import also_takes, in_compat, is_compat_loaded
from tune.core.trial import Trial
from tune.driver.interrupts import Interrupts
from tune.executors import LocalExecutor, spare
from tune.shipping.libraries import libraries_in_sight
from tune.shipping.wrappers import Wrapped, innermost, wrapped
from tune.spec.named import looked_up
from tune.spec.older_names import has_older_options, is_older_trainable
from tune.spec.options import OPTIONS, ExperimentSpec, run_signature
from tune.worker.restarts import begin_search

if TYPE_CHECKING:
    from tune.analysis.experiment import ExperimentAnalysis
    from tune.driver.launch import Launch

__all__ = ["Experiment", "run", "run_experiments"]

_STATEFUL = ("scheduler", "search_alg", "stop", "executor")
_ALGORITHMS = {
    *("APPO", "BC", "CQL", "DQN", "DreamerV3", "IMPALA", "IQL", "MARWIL", "PPO", "SAC"),
    *("A2C", "A3C", "APEX", "APEX_DDPG", "ARS", "DDPG", "DDPPO", "ES", "MADDPG", "PG", "QMIX", "R2D2", "TD3"),
}
"""The names of RLlib's algorithms, and of those that it once had."""
_Arguments = ParamSpec("_Arguments")
_Returned = TypeVar("_Returned")


def _takes_arguments_of(
    table: Callable[_Arguments, Any],
) -> Callable[[Callable[..., _Returned]], Callable[_Arguments, _Returned]]:
    """Gives a function the table's signature and descriptions, for editors and `help`."""

    def decorate(function: Callable[..., _Returned]) -> Callable[_Arguments, _Returned]:
        described = "".join(f"    {name}: {option.doc}\n" for name, option in OPTIONS.items())
        function.__doc__ = f"{inspect.getdoc(function)}\n\nArgs:\n{described}"
        vars(function)["__signature__"] = run_signature().replace(return_annotation="ExperimentAnalysis")
        return cast(Callable[_Arguments, _Returned], function)

    return decorate


def checked_launch(trainable: Any, options: Mapping[str, Any], **how: Any) -> Launch:
    """The way from a trainable and options, as a user gave them, to a `Launch`. `how` is for that."""
    return _launch(checked_spec(trainable, options), **how)


def _launch(spec: ExperimentSpec, **how: Any) -> Launch:
    """The driver's modules load only now, so that a spare template can load meanwhile."""
    with rarely_collecting():
        from tune.driver.launch import Launch

    return Launch(spec, **how)


def checked_spec(trainable: Any, options: Mapping[str, Any]) -> ExperimentSpec:
    """In today's terms, whichever tuner they were written for."""
    begin_search(trainable, options.get("config"))
    if is_compat_loaded() or has_older_options(options):
        options = in_compat("keywords:todays_options")(options)
    found = todays = _looked_up_unless_algorithm(wrapped(trainable))
    if _is_algorithm(found.target):
        from tune.integration.rllib import adapted

        todays, options = adapted(found, options)
    if is_compat_loaded() or is_older_trainable(todays):
        todays, options = in_compat("translate:translated")(todays, options)
    # As it was given, if that will do, since a registered name is also the experiment's.
    return ExperimentSpec.from_options(trainable if todays is found else todays, options)


def run_one(trainable: Any, options: Mapping[str, Any], **how: Any) -> ExperimentAnalysis:
    """Runs one experiment on this thread, where Ctrl-C stops it in good order."""
    spec = checked_spec(trainable, options)
    with spare.ended_if_unused():
        if isinstance(spec.executor, LocalExecutor) and (own := spec.trainable):
            libraries = libraries_in_sight(innermost(own))
            spare.start(own.resources or spec.resources_per_trial, own.workers, libraries)
        launch = _launch(spec, **how)
        interrupts = Interrupts()
        with interrupts.caught():
            return launch.run(interrupts)


def _looked_up_unless_algorithm(trainable: Wrapped) -> Wrapped:
    """A registered name comes before RLlib's."""
    try:
        return looked_up(trainable)
    except ConfigError:
        if _is_algorithm(trainable.target):
            return trainable
        raise


def _is_algorithm(target: Any) -> bool:
    if isinstance(target, str):
        return target in _ALGORITHMS
    rllib = sys.modules.get("ray.rllib.algorithms.algorithm")
    return rllib is not None and isinstance(target, type) and issubclass(target, rllib.Algorithm)


@_takes_arguments_of(ExperimentSpec)
def run(trainable: Any = None, **options: Any) -> ExperimentAnalysis:
    """Tunes a function, a `Trainable` subclass, a registered name or a `tune.command`.

    It returns when all trials have ended. If any failed it raises `TuneError`, whose `analysis` has the rest.

    Example:
        def train(config):
            return {"loss": (config["x"] - 3) ** 2}

        space = {"x": tune.uniform(0, 9)}
        analysis = tune.run(train, config=space, metric="loss", mode="min", num_samples=20)
        print(analysis.best_config)
    """
    if trainable is None and (trainable := options.pop("run_or_experiment", None)) is None:
        raise ConfigError("tune.run needs a trainable: a function, a Trainable subclass or a name.")
    if isinstance(trainable, list) and trainable and isinstance(trainable[0], Experiment):
        raise ConfigError("tune.run takes one experiment. Pass a list of them to tune.run_experiments.")
    if isinstance(trainable, Experiment):
        options = {"name": trainable.name, **trainable.options, **options}
        trainable = trainable.run
    return run_one(trainable, options)


class Experiment:
    """A named trainable with the options of `tune.run`, for `run_experiments`.

    Args:
        name: The experiment's folder.
        run: The trainable.
        options: Those of `tune.run`.
    """

    def __init__(self, name: str, run: Any, **options: Any) -> None:
        self.name = name
        self.run = run
        self.options = options

    def __repr__(self) -> str:
        return f"Experiment({self.name!r})"


@also_takes("concurrent", through="keywords:run_experiments")
def run_experiments(
    experiments: str | os.PathLike[str] | Mapping[str, Any] | Experiment | Sequence[Experiment],
    scheduler: Any = None,
    **options: Any,
) -> list[Trial]:
    """Runs experiments side by side, once all have been checked, and returns their trials.

    Args:
        experiments: An experiment file's path, a dict of the same form, or `Experiment` objects.
        scheduler: The option of that name, which Ray Tune takes in this place.
        options: Those of `tune.run`, for every experiment and in place of its own. Each experiment gets
            its own copy of a scheduler, searcher or stopper.
    """
    from tune.driver.together import run_together
    from tune.specfile.experiments import read_dict, read_file

    if isinstance(experiments, str | os.PathLike):
        reading = read_file(os.fspath(experiments))
    else:
        reading = read_dict(_by_name(experiments))
    shared = {name: value for name, value in {**options, "scheduler": scheduler}.items() if value is not None}
    merged = [replace(each, options={**each.options, **shared}) for each in reading.experiments]
    # Executors are shared out before anything is translated, so that of `ray.init` is filled in here.
    for each in merged if is_compat_loaded() else ():
        each.options.update(in_compat("runtime:with_default_executor")(each.options))
    if len(merged) > 1 and "name" in shared:
        raise ConfigError("Several experiments cannot share one name. Leave name= out.")
    for name in _STATEFUL:
        for number, each in enumerate(merged):
            if name in each.options and any(
                other.options.get(name) is each.options[name] for other in merged[:number]
            ):
                each.options[name] = copy.deepcopy(each.options[name])
    outcomes = run_together(
        replace(reading, experiments=merged), checked_launch, "run it again with resume=True"
    )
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
