"""Runs several experiments side by side, on one machine's resources."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tune.analysis.experiment import ExperimentAnalysis
from tune.core.errors import ConfigError
from tune.driver.interrupts import Interrupts
from tune.driver.launch import Launch
from tune.executors.local import LocalExecutor
from tune.space.grid import expand
from tune.spec.options import parse_option
from tune.specfile.experiments import Reading
from tune.specfile.options import TRAINABLE_KEYS

AnalysisOrError = ExperimentAnalysis | Exception


@dataclass(frozen=True)
class Group:
    """Experiments that have all been checked."""

    names: list[str]
    launches: list[Launch]
    take_turns: bool

    def run(self) -> list[AnalysisOrError]:
        """One experiment's failure does not end the others."""
        interrupts = Interrupts()
        endings: dict[int, AnalysisOrError] = {}

        def run_one(index: int) -> None:
            try:
                endings[index] = self.launches[index].run(interrupts)
            except Exception as error:
                endings[index] = error

        indices = range(len(self.launches))
        with interrupts.caught():
            if self.take_turns:
                for index in indices:
                    if interrupts.received is None:
                        run_one(index)
            else:
                # Daemons, so that a second Ctrl-C does not wait for them.
                threads = [threading.Thread(target=run_one, args=(index,), daemon=True) for index in indices]
                for thread in threads:
                    thread.start()
                for thread in threads:
                    while thread.is_alive():
                        thread.join(0.2)  # A signal that reaches another thread is handled on waking.
        return [endings[index] for index in indices]


def prepare(reading: Reading, launch: Callable[..., Launch], resume_hint: str, **how: Any) -> Group:
    """Raises ConfigError, with every mistake, unless all can start. `how` is for each `Launch`."""
    experiments = reading.experiments
    mistakes = reading.mistakes
    executors: list[Any] = []
    for experiment in experiments:
        with mistakes.at(experiment.blame("executor")):
            executors.append(parse_option("executor", experiment.options.get("executor")))
    if len(executors) < len(experiments):
        mistakes.raise_if_any()
    local = [each for each in executors if isinstance(each, LocalExecutor)]
    declared = [each for each in local if each.settings != LocalExecutor().settings]
    launches = []
    for experiment, executor in zip(experiments, executors, strict=True):
        with experiment.checked(mistakes):
            if executor in declared and executor.settings != declared[0].settings:
                raise ConfigError(
                    "Experiments share the machine, so each local executor must describe it alike."
                )
            if len(local) > 1 and executor in local:
                executor = (declared or local)[0].sibling()
            prefix = f"[{experiment.name}] " if len(experiments) > 1 else ""
            options = {**experiment.options, "executor": executor}
            own = {**how, "prefix": prefix, "resume_hint": resume_hint}
            if not experiment.node.source.is_python:  # An expression that fails does so now, with its line.
                next(expand(options.get("config") or {}, lambda *_: 0.5))
                written = experiment.node.value
                own["described"] = [
                    written[key].plain() for key in (*TRAINABLE_KEYS, "config") if key in written
                ]
            launches.append(launch(experiment.trainable, options, **own))
    mistakes.raise_if_any()
    take_turns = len(launches) == 1 or any(executor.shares_terminal for executor in executors)
    return Group([experiment.name for experiment in experiments], launches, take_turns)


def run_together(
    reading: Reading, launch: Callable[..., Launch], resume_hint: str, **how: Any
) -> list[AnalysisOrError]:
    """Checks all the experiments, and then runs them."""
    return prepare(reading, launch, resume_hint, **how).run()
