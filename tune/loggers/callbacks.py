"""Users' callbacks."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from typing import Any

from tune.core import events as ev
from tune.core.checkpoint import Checkpoint
from tune.core.result import Result
from tune.core.state import ExperimentState
from tune.core.trial import Status, Trial
from tune.core.view import View

_HOOK_PREFIXES = ("on_trial_", "on_experiment_")


class Callback:
    """Hears what happens in a run, in the driver's process. Write the methods that you need.

    `iteration` counts the run's events, and `trials` is the list of all trials, to be read only. An
    exception is shown once, and the run goes on.
    """

    def setup(
        self,
        stop: Any = None,
        num_samples: int | None = None,
        total_num_samples: int | None = None,
        **info: Any,
    ) -> None:
        """Before any trial starts."""

    def on_step_begin(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        """Before the other calls for an event, and a few times a second."""

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        """After them."""

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        """A trial starts, or starts again after a pause or a failure."""

    def on_trial_restore(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        """After `on_trial_start`, if it starts from a checkpoint."""

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        """A result has been stored."""

    def on_trial_save(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        """A checkpoint has been stored."""

    def on_checkpoint(
        self, iteration: int, trials: list[Trial], trial: Trial, checkpoint: Checkpoint, **info: Any
    ) -> None:
        """The same, with the checkpoint."""

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        """A trial has ended without an error."""

    def on_trial_recover(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        """A trial has failed, and will be tried again."""

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        """A trial has failed for good."""

    def on_experiment_end(self, trials: list[Trial], **info: Any) -> None:
        """The run is over, or was interrupted."""


class Callbacks(View):
    def __init__(
        self, callbacks: Sequence[Callback], state: ExperimentState, stop: Any, notify: Callable[[str], None]
    ) -> None:
        self._callbacks, self._state, self._stop, self._notify = callbacks, state, stop, notify
        self._iteration = 0
        self._faults: set[tuple[int, str]] = set()

    def observe(self, event: ev.Event, trial: Trial | None) -> None:
        if isinstance(event, ev.RunStarted):
            self._warn_of_unknown_methods()
            self._call(
                "setup",
                stop=self._stop,
                num_samples=event.settings.get("num_samples"),
                total_num_samples=event.planned,
            )
        elif trial is not None and (calls := _calls_for(event, trial)):
            self._step([(method, {"trial": trial, **arguments}) for method, arguments in calls])

    def tick(self, now: float) -> None:
        self._step([])

    def close(self) -> None:
        self._call("on_experiment_end", trials=self._state.trials)

    def _warn_of_unknown_methods(self) -> None:
        known = [name for name in vars(Callback) if name.startswith(_HOOK_PREFIXES)]
        for callback in self._callbacks:
            for name in dir(callback):
                if name.startswith(_HOOK_PREFIXES) and name not in known:
                    self._notify(
                        f"tune never calls {type(callback).__name__}.{name}. It calls {', '.join(known)}."
                    )

    def _step(self, calls: list[tuple[str, dict[str, Any]]]) -> None:
        self._iteration += 1
        for method, arguments in [("on_step_begin", {}), *calls, ("on_step_end", {})]:
            self._call(method, iteration=self._iteration, trials=self._state.trials, **arguments)

    def _call(self, method: str, **arguments: Any) -> None:
        for callback in self._callbacks:
            try:
                getattr(callback, method)(**arguments)
            except Exception as error:
                if (id(callback), method) not in self._faults:
                    self._faults.add((id(callback), method))
                    below = error.__traceback__ and error.__traceback__.tb_next
                    text = "".join(traceback.format_exception(type(error), error, below)).rstrip()
                    self._notify(f"{type(callback).__name__}.{method} failed. The run goes on.\n{text}")


def _calls_for(event: ev.Event, trial: Trial) -> list[tuple[str, dict[str, Any]]]:
    calls: list[tuple[str, dict[str, Any]]] = []
    match event:
        case ev.TrialStarted():
            calls = [("on_trial_start", {}), *([("on_trial_restore", {})] if trial.saved else [])]
        case ev.Reported():
            calls = [("on_trial_result", {"result": Result(trial.last_result)})]
        case ev.TrialInterrupted() if event.cause != "driver":
            calls = [("on_trial_recover", {})]
        case ev.TrialEnded():
            calls = [("on_trial_error" if trial.status is Status.ERROR else "on_trial_complete", {})]
    if isinstance(event, ev.Reported | ev.CheckpointSaved) and event.checkpoint:
        calls += [("on_trial_save", {}), ("on_checkpoint", {"checkpoint": trial.checkpoint})]
    return calls
