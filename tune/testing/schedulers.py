"""The tests that every scheduler must pass."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import Mock

import tune
from tune.core import events as ev
from tune.core.scheduler import TrialScheduler
from tune.core.seeds import derive_unit
from tune.core.trial import STOPPED_EARLY, Status, StopReason
from tune.executors.simulated import WORKER_DIED, SimulatedExecutor, SimulatedTrainable
from tune.storage.folder import JOURNAL
from tune.testing.invariants import check_invariants, read_events

_Model = Callable[[dict[str, Any], int, dict[str, Any]], dict[str, Any] | None]


def _learning_curve(config: dict[str, Any], step: int, previous: dict[str, Any]) -> dict[str, Any]:
    """A noisy fall towards `x`, so that curves cross and a clone profits from its donor."""
    noise = 0.2 * derive_unit(0, "noise", config["x"], step)
    return {"loss": 0.6 * previous.get("loss", 2.0) + 0.4 * config["x"] + noise}


def _unruly_curve(config: dict[str, Any], step: int, previous: dict[str, Any]) -> dict[str, Any] | None:
    luck = derive_unit(0, "luck", config["x"], step)
    if luck < 0.05 and step > 3:
        return None
    losses = {0: {}, 1: {}, 2: {"loss": math.nan}, 3: {"loss": math.inf}, 4: {"loss": 0.5}}
    return {"other": 1, **losses.get(int(luck * 10) if step > 1 else 4, {"loss": luck})}


class SchedulerContract:
    """Subclass this in a pytest file, under a name that starts with `Test`, and define `make_scheduler`.

    The tests run simulated trials with the config `{"x": uniform(0, 1)}`, which report `loss`, to be
    minimised, for up to `steps` steps. Choose settings with which the scheduler acts within that time.

    Example:
        class TestMyScheduler(SchedulerContract):
            def make_scheduler(self):
                return MyScheduler(grace_period=2)
    """

    num_samples = 6
    steps = 9
    leaves_trials_paused = False
    """Whether the scheduler means to leave trials for the runner to end, as ASHA with promotion does."""
    explains_stops = False
    """Whether each trial that it stops or leaves paused must have a `stop_explanation`."""

    def make_scheduler(self) -> TrialScheduler:
        """A new scheduler, with the same settings each time."""
        raise NotImplementedError(f"{type(self).__name__} must define make_scheduler().")

    def test_every_trial_ends_on_any_number_of_workers(self, tmp_path: Path) -> None:
        """With one worker, a few, and more than there are trials."""
        for workers in (1, 3, 16):
            self._run(tmp_path / str(workers), SimulatedExecutor(workers, stragglers=1.0))

    def test_functions_may_checkpoint_always_seldom_or_never(self, tmp_path: Path) -> None:
        """A pause takes effect only at a function's next checkpoint, which may never come."""
        for every in (1, 4, 0):
            self._run(tmp_path / str(every), SimulatedExecutor(2, checkpoint_every=every, stragglers=1.0))

    def test_workers_may_fail(self, tmp_path: Path) -> None:
        """A trial that fails may go back to a checkpoint, start over, or end."""
        for retries in (0, 2, 100):
            executor = SimulatedExecutor(3, failure_rate=0.1, seed=retries)
            self._run(tmp_path / str(retries), executor, max_failures=retries)

    def test_results_may_be_nan_tied_or_missing_and_trials_may_end_early(self, tmp_path: Path) -> None:
        """The scheduler must neither raise nor wait for a score that never comes."""
        for seed in range(3):
            self._run(tmp_path / str(seed), SimulatedExecutor(2), model=_unruly_curve, seed=seed)

    def test_the_same_seed_gives_the_same_decisions_from_a_used_scheduler(self, tmp_path: Path) -> None:
        """`setup` must forget the run before."""
        scheduler = self.make_scheduler()
        first, second = (
            self._run(tmp_path / name, SimulatedExecutor(3, stragglers=1.0), scheduler=scheduler)
            for name in ("first", "second")
        )
        assert _decisions(first) == _decisions(second), (
            "Two runs with one seed differ. Create all state in setup(), and draw from context.seed."
        )

    def test_every_answer_follows_from_the_events_alone(self, tmp_path: Path) -> None:
        """A new scheduler that has only observed the events must answer each question alike."""
        scheduler = self.make_scheduler()
        differences = _compare_with_replays(scheduler, self.make_scheduler)
        executor = SimulatedExecutor(3, stragglers=1.0, failure_rate=0.05)
        self._run(tmp_path / "run", executor, scheduler=scheduler, max_failures=100)
        assert not differences, f"{differences[0]} Change state only in observe(), or a resume will lose it."

    def test_a_crash_after_any_record_can_be_resumed(self, tmp_path: Path) -> None:
        """Cuts the journal after each of its lines in turn, and runs on to the end."""

        def run(folder: Path) -> Path:
            executor = SimulatedExecutor(2, stragglers=1.0, failure_rate=0.03)
            return self._run(folder, executor, max_failures=100, keep_checkpoints_num=1, resume=True)

        lines = (run(tmp_path / "whole") / JOURNAL).read_bytes().splitlines(keepends=True)
        for kept in range(1, len(lines)):
            crashed = tmp_path / f"after_line_{kept}"
            crashed.mkdir()
            (crashed / JOURNAL).write_bytes(b"".join(lines[:kept]))
            resumed = (run(crashed) / JOURNAL).read_bytes()
            assert resumed.startswith(b"".join(lines[:kept])), f"The resume in {crashed} changed history."

    def _run(
        self, folder: Path, executor: SimulatedExecutor, model: _Model = _learning_curve, **options: Any
    ) -> Path:
        """Runs to the end, and checks what every run must satisfy."""
        defaults: dict[str, Any] = {
            "scheduler": self.make_scheduler(),
            "seed": 0,
            "stop": {"training_iteration": self.steps},
        }
        analysis = tune.run(
            SimulatedTrainable(model),
            config={"x": tune.uniform(0, 1)},
            metric="loss",
            mode="min",
            num_samples=self.num_samples,
            executor=executor,
            storage_path=str(folder.parent),
            name=folder.name,
            loggers=[],
            verbose=0,
            raise_on_failed_trial=False,
            **(defaults | options),
        )
        check_invariants(folder, has_files=False)
        assert len(analysis.trials) == self.num_samples, "The scheduler did not start every trial."
        for trial in analysis.trials:
            assert trial.status is Status.TERMINATED or WORKER_DIED in (trial.error or ""), trial.error
            assert self.leaves_trials_paused or trial.stop_reason is not StopReason.NOT_PROMOTED, (
                f"{trial.trial_id} in {folder} was paused, and never resumed or stopped. If that is meant, "
                "set leaves_trials_paused = True in the test class."
            )
            assert (
                trial.stop_explanation or not self.explains_stops or trial.stop_reason not in STOPPED_EARLY
            ), (
                f"{trial.trial_id} in {folder} was stopped without an explanation. Return a sentence from "
                "explain(), and give each Stop a reason."
            )
        return folder


def _decisions(folder: Path) -> list[ev.Event]:
    return [event for event, _ in read_events(folder) if isinstance(event, ev.TrialEvent)]


def _compare_with_replays(scheduler: TrialScheduler, make: Callable[[], TrialScheduler]) -> list[str]:
    """From now on, puts each question to a new scheduler too, which has only observed the events so far."""
    differences: list[str] = []
    setup = Mock(wraps=scheduler.setup)
    observe = Mock(wraps=scheduler.observe)

    def compared(name: str) -> Callable[..., Any]:
        ask = getattr(scheduler, name)

        def ask_both(*args: Any, **kwargs: Any) -> Any:
            restored = make()
            restored.setup(*setup.call_args.args)
            for call in observe.call_args_list:
                restored.observe(*call.args)
            expected = getattr(restored, name)(*args, **kwargs)
            answer = ask(*args, **kwargs)
            if answer != expected:
                differences.append(
                    f"{name}() gave {answer!r}, but {expected!r} when restored from the events."
                )
            return answer

        return ask_both

    patches = {name: compared(name) for name in ("decide", "explain", "next_work", "prepare")}
    vars(scheduler).update(patches, setup=setup, observe=observe)
    return differences
