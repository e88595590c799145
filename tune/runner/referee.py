"""Decides on each result, and notices what a trainable fails to report."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from types import NoneType
from typing import Any

from tune.core.credentials import without_secrets
from tune.core.errors import TuneError, did_you_mean, near_miss_hint
from tune.core.messages import Report
from tune.core.policy import listed
from tune.core.result import RETURNED_NUMBER, Result, lookup, reported_values
from tune.core.scheduler import TrialScheduler
from tune.core.stopper import reaches
from tune.core.trial import FULLY_TRAINED, Decision, StopReason, Trial
from tune.runner.plan import Plan
from tune.space.values import encodable, label

_NO_METRIC = "The trial ended without reporting"
_RESULTS_BEFORE_WARNING = 50
_MOST_KEYS_REMEMBERED = 500
_STEPS_BEFORE_NOTICE = 100


def stopper_ends(plan: Plan, trial_id: str, result: Result) -> bool:
    """Whether the run's stopper, if it has one, ends the trial at this result."""
    try:
        return plan.stopper is not None and bool(plan.stopper(trial_id, result))
    except KeyError as error:  # A report may lack any key.
        plan.context.notify(
            f"stop looked for {error} in a result that lacks it. Trials go on after such results."
        )
        return False


def _is_last(report: Report) -> bool:
    return report.is_last or report.metrics.get("done") is True


class Referee:
    """Applies the run's limits and asks the scheduler. `notify` takes its warnings."""

    def __init__(self, plan: Plan, notify: Callable[[str], None]) -> None:
        self._plan = plan
        self._notify = notify
        self._max_t = dict(plan.scheduler.limits())
        takes_limit = hasattr(plan.scheduler, "max_t")
        self._has_no_limit = takes_limit and not plan.context.limits and plan.stopper is None
        decides = getattr(plan.scheduler.decide, "__func__", None) is not TrialScheduler.decide
        self._has_rules = bool(decides or takes_limit or self._max_t or plan.stop or plan.stopper is not None)
        self._metrics = [objective.metric for objective in plan.context.objectives]
        score = plan.retention.score if plan.retention else None
        keys_by_user: dict[str, list[object]] = {
            "a constraint": [bound.metric for bound in plan.context.constraints],
            "the scheduler": [*self._max_t, *listed(plan.scheduler.metric)],
            "the searcher": listed(plan.searcher.metric),
            "stop": [*plan.stop, *(plan.stopper._watched_keys() if plan.stopper is not None else ())],
            "checkpoint_score_attr": [score and score.metric],
        }
        self._unseen = {
            key: user
            for user, keys in keys_by_user.items()
            for key in keys
            if isinstance(key, str) and key not in self._metrics
        }
        self._reported: dict[str, None] = {}
        self._results = 0

    def fault_in(self, result: Mapping[str, Any]) -> str | None:
        """The error for a result whose metric is no number."""
        for metric in self._metrics:
            if not isinstance(value := lookup(result, metric), (int, float, NoneType)):
                return (
                    f"The metric {metric!r} must be a number, but the trial reported "
                    f"the {type(value).__name__} {label(value)!r}."
                )
        return None

    def must_judge(self, report: Report) -> bool:
        """False if `judge` would let the trial go on without a look at its result, which is slow to make."""
        return self._has_rules or bool(self._unseen) or _is_last(report)

    def judge(self, trial: Trial, result: Result, report: Report) -> tuple[Decision, StopReason | None]:
        """What the trial does after this result, and why if it stops."""
        plan = self._plan
        if self._unseen:
            self._look_for_keys(result)
        # The stopper sees every result, also one that ends the trial anyway.
        is_stopped = stopper_ends(plan, trial.trial_id, result)
        if _is_last(report):
            return Decision.STOP, StopReason.COMPLETED
        if is_stopped or (plan.stop and reaches(result, plan.stop)):
            return Decision.STOP, StopReason.STOP
        if self._max_t and self._is_at_limit(result):
            return Decision.STOP, StopReason.MAX_T
        if self._has_no_limit and trial.progress.iteration >= _STEPS_BEFORE_NOTICE:
            self._warn_of_no_limit(trial)
        is_judged = trial.role == "search" and not trial.is_baseline
        decision = plan.scheduler.decide(trial, result) if is_judged else Decision.CONTINUE
        if not isinstance(decision, Decision):
            raise TuneError(
                f"{type(plan.scheduler).__name__}.decide returned {decision!r}, which is no Decision."
            )
        if decision is Decision.STOP:
            return decision, StopReason.SCHEDULER
        return (Decision.PAUSE if trial.decision is Decision.PAUSE else decision), None

    def explanation(self, trial: Trial, result: Result) -> str | None:
        """The scheduler's own words on why it trains the trial no further than this result."""
        return self.as_sentence(self._plan.scheduler.explain(trial, result))

    def as_sentence(self, explanation: object) -> str | None:
        """A scheduler's explanation as one line that the journal can hold."""
        if explanation is None:
            return None
        if not isinstance(explanation, str):
            raise TuneError(
                f"{type(self._plan.scheduler).__name__} explained a stop with {explanation!r}. "
                "Give a sentence, or None."
            )
        line = " ".join(without_secrets(explanation).split())
        return encodable(line) or None

    def _warn_of_no_limit(self, trial: Trial) -> None:
        if trial.progress.seconds >= self._plan.scheduler._seconds_before_asking_for_limit:
            self._has_no_limit = False
            self._notify(
                f"A trial has passed step {_STEPS_BEFORE_NOTICE}, and the run has no limit. If the trainable "
                "never ends by itself, set one: max_t on the scheduler, or stop."
            )

    def _is_at_limit(self, result: Result) -> bool:
        if not reaches(result, self._max_t):
            return False
        scheduler = self._plan.scheduler
        if not scheduler._limit_is_default:
            return True
        # The user did not choose this limit, so it waits for a score, unless none seems to come.
        is_scored = all(lookup(result, metric) is not None for metric in self._metrics)
        if not is_scored and not reaches(result, {key: limit * 100 for key, limit in self._max_t.items()}):
            return False
        (limit,) = self._max_t.values()
        self._notify(
            f"Trials are being ended at max_t={limit:g}, a limit that you did not set. "
            f"To train them for longer or shorter, give {type(scheduler).__name__} a max_t."
        )
        return True

    def wants_save(self, trial: Trial) -> bool:
        """Whether a class trainable should save after the result just recorded."""
        every = self._plan.checkpoint_freq
        at_end = self._plan.checkpoint_at_end
        if every and trial.progress.iteration % every == 0:
            return True
        if trial.decision is Decision.STOP:
            return trial.stop_reason in FULLY_TRAINED if at_end is None else at_end
        return trial.decision is not Decision.CONTINUE

    def lacks_final_save(self, trial: Trial, *, can_save: bool) -> bool:
        """Whether a class was trained in full but has not saved yet, so that its model would be lost."""
        is_due = can_save and trial.stop_reason in FULLY_TRAINED and self.wants_save(trial)
        return is_due and not trial.is_saved

    def missing_metric(self, trial: Trial, reported: Iterable[str]) -> str | None:
        """The error for a trial that has ended without a score."""
        missing = [metric for metric in self._metrics if lookup(trial.progress.scored, metric) is None]
        if not missing:
            return None
        keys = list(dict.fromkeys([*reported, *reported_values(trial.last_result)]))
        if not keys and self._plan.is_command:
            return f"{_NO_METRIC} anything. Print a line such as {missing[0]}=0.5."
        if not keys:
            return f"{_NO_METRIC} anything. Call tune.report({{{missing[0]!r}: value}}), or return that dict."
        if trial.progress.scored:
            return (
                f"The trial's last result with {self._metrics[0]!r} lacks {missing[0]!r}. "
                "Report all the objectives together."
            )
        if missing[0] == RETURNED_NUMBER:  # The user has given a mode alone, and never wrote this name.
            return f"{_NO_METRIC} a bare number. Set metric to one of what it reported: {', '.join(keys)}."
        hint = near_miss_hint(missing[0], keys) if missing[0] not in keys else " Its value was always None."
        return f"{_NO_METRIC} the metric {missing[0]!r}. It reported: {', '.join(keys)}.{hint}"

    def _look_for_keys(self, result: Result) -> None:
        self._unseen = {key: user for key, user in self._unseen.items() if lookup(result, key) is None}
        if self._unseen and len(self._reported) < _MOST_KEYS_REMEMBERED:
            self._reported.update(dict.fromkeys(reported_values(result)))
        self._results += 1
        if self._results == _RESULTS_BEFORE_WARNING:
            self.warn_of_unseen_keys()

    def warn_of_unseen_keys(self) -> None:
        """Names, once, the keys that an option waits for and no result has had."""
        if self._results:
            for key, user in self._unseen.items():
                hint = did_you_mean(key, [*self._reported, "training_iteration", "time_total_s"])
                self._notify(f"No result so far has the key {key!r}, which {user} waits for.{hint}")
            self._unseen = {}
