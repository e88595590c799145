"""The lines that a run closes with."""

from __future__ import annotations

import shlex
from collections import Counter

from tune.analysis.advice import advice_on
from tune.analysis.remarks import remarks_on
from tune.core.result import ITERATION
from tune.core.standings import Leaderboard
from tune.core.state import ExperimentState
from tune.core.trial import FULLY_TRAINED, STOPPED_EARLY, Trial
from tune.space.values import flatten
from tune.storage.disk import disk_use
from tune.storage.mirror.copies import mirror_status
from tune.views.best import nearest_checkpoint, where_it_is, why_gone
from tune.views.errors import error_headline, failures_by_cause
from tune.views.experiment import ExperimentView
from tune.views.mirror import mirror_in_words
from tune.views.rows import status_word
from tune.views.text import counted, duration, in_bytes, pairs, printable, short, thinned, users_frames
from tune.views.verdict import Verdict

_WHY_IT_ENDED = {
    "finished": "Finished",
    "time_budget": "The time budget ended the run",
    "stop_all": "The stopper ended the run",
    "fail_fast": "A failure ended the run",
    "interrupted": "Interrupted",
    "user": "Stopped on request",
}
_MOST_CAUSES = 5
_MOST_PARAMETERS = 60
_MOST_OF_FRONT = 10
_WORTH_PRUNING = 10**9


def closing_summary(view: ExperimentView, *, has_tensorboard: bool) -> str:
    """How the run ended, and what it found."""
    lines = [_tally(view.state)]
    if view.verdict is not None:
        lines += _verdict(view.verdict)
    lines += _front(view) if len(view.state.objectives) > 1 else _winner(view)
    if (comparison := view.comparison) is not None:
        from tune.analysis.baseline_text import baseline_in_words

        lines.append(baseline_in_words(view, comparison))
    lines.append(_disk(view.state))
    if has_tensorboard and any(trial.last_result for trial in view.state.trials):
        lines.append(f"Curves: tensorboard --logdir {shlex.quote(view.state.path)}")
    if (mirror := mirror_status(view.reader.folder)) and mirror.is_complete:
        lines.append(mirror_in_words(mirror, is_live=False))
    return "\n".join(lines)


def _disk(state: ExperimentState) -> str:
    size = disk_use(state.path)
    is_worth_pruning = size >= _WORTH_PRUNING and any(trial.saved for trial in state.trials)
    way = f" To free checkpoints: tune prune {shlex.quote(state.path)}" if is_worth_pruning else ""
    return f"Disk: {in_bytes(size)}.{way}"


def _tally(state: ExperimentState) -> str:
    assert state.run is not None and state.ended is not None
    trials = [trial for trial in state.trials if trial.role != "search" or not state.run.only_confirms]
    kinds = Counter(map(_kind_of_ending, trials))
    parts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
    took = duration(state.ended.time - state.run.time)
    why = _WHY_IT_ENDED[state.ended.reason]
    if state.ended.reason == "fail_fast" and state.run.settings.get("fail_fast"):
        why += " (fail_fast)"
    return f"{why} after {took}: {counted(len(trials), 'trial')}" + (f" ({parts})." if parts else ".")


def _kind_of_ending(trial: Trial) -> str:
    if not trial.is_finished:
        return "unfinished"
    if trial.origin == "added":
        return "added from elsewhere"
    if trial.stop_reason in FULLY_TRAINED:
        return "trained in full" if trial.role == "search" else "on fresh seeds"
    return "stopped early" if trial.stop_reason in STOPPED_EARLY else status_word(trial)


def _verdict(verdict: Verdict) -> list[str]:
    from tune.analysis.verdict_text import cautions, figure, in_words, name_of  # Most runs have none.

    lines = [f"Verdict: {in_words(verdict)}"]
    for finalist, (low, high) in zip(verdict.finalists, verdict.intervals, strict=True):
        mean, start, end, searched = (
            figure(value, high - low) for value in (finalist.mean, low, high, finalist.search_score)
        )
        interval = f" ({start} to {end})" if low < high else ""
        fresh = f"{mean}{interval} on fresh seeds" if finalist.scores else "no score on fresh seeds"
        lines.append(f"  {name_of(finalist)}: {fresh}, {searched} in the search")
    return [*lines, *cautions(verdict)]


def _front(view: ExperimentView) -> list[str]:
    if not (front := view.front):
        within = " within the constraints" if view.run.constraints else ""
        return [f"The Pareto front is empty: no trial has a number for every objective{within}."]
    shown = thinned(front, _MOST_OF_FRONT)
    some = (
        f" Here are {len(shown)}, from end to end; pareto_front has all." if len(shown) < len(front) else ""
    )
    lines = [f"The Pareto front has {counted(len(front), 'trial')}.{some}"]
    for row in shown:
        scores = {
            objective.metric: entry.score(objective)
            for objective, entry in zip(view.state.objectives, row, strict=True)
        }
        trial = row[0].trials[0]
        lines.append(f"  {short(trial.name)}: {pairs(scores)} with {short(pairs(trial.config), 120)}")
    return lines


def _winner(view: ExperimentView) -> list[str]:
    if not view.state.objectives or not any(
        (trial.earlier or trial).progress.scored for trial in view.state.trials
    ):
        return []
    if (trial := view.best) is None:
        return [view.why_no_best]
    result = trial.progress.scored
    score = pairs({goal.metric: goal.value(result) for goal in view.state.objectives})
    when = f"at step {short(result[ITERATION])}{_mean_over_seeds(view.board, trial)}"
    config = list(flatten(trial.config).items())
    lines = [f"Best trial: {short(trial.name)}, with {score} {when}.{' Its config:' if config else ''}"]
    # Floats in full, so that the config can be copied from here.
    lines += [
        f"  {printable(key)}: {value if type(value) is float else short(value, 100)}"
        for key, value in config[:_MOST_PARAMETERS]
    ]
    if len(config) > _MOST_PARAMETERS:
        lines.append(f"  and {len(config) - _MOST_PARAMETERS} more")
    if (point := nearest_checkpoint(view.state, trial)) is not None:
        step = point.metrics[ITERATION]
        of_step = "" if step == result[ITERATION] else f" (of step {step})"
        lines.append(why_gone(view.state, point) or f"Checkpoint{of_step}: {where_it_is(view.state, point)}")
    return [*lines, *remarks_on(view, trial), *advice_on(view)]


def _mean_over_seeds(board: Leaderboard, trial: Trial) -> str:
    if len(board.replicates_of(trial.config_id)) == 1 or trial.role != "search":
        return ""
    entry = (
        board.winner if board.winner and trial in board.winner.trials else board.standing_of(trial.config_id)
    )
    return f", and a mean of {short(entry.score(board.objective))} on {counted(entry.scored, 'seed')}"


def failure_summary(trials: list[Trial], *, with_tracebacks: bool) -> str:
    """Empty if none failed."""
    groups = failures_by_cause(trials)
    lines = [f"{sum(map(len, groups)):,} of {counted(len(trials), 'trial')} failed."] if groups else []
    for first, *others in groups[:_MOST_CAUSES]:
        error = users_frames(first.error or "")
        who = first.trial_id + (f" and {len(others):,} more" if others else "")
        lines += [
            f"{who} ({first.path}/error.txt):",
            error if with_tracebacks else f"  {error_headline(error)}",
        ]
    if len(groups) > _MOST_CAUSES:
        lines.append(f"And {counted(len(groups) - _MOST_CAUSES, 'other cause')}.")
    return "\n".join(lines)
