"""What someone who reads a winner's name should know about it."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tune.core.curves import Curves, exact_step
from tune.core.ranking import Objective
from tune.core.result import ITERATION
from tune.core.standings import Leaderboard, Standing, is_shorter
from tune.core.state import ExperimentState
from tune.core.trial import STOPPED_EARLY, Status, StopReason, Trial
from tune.views.best import best_scored_checkpoint, where_it_is, why_gone
from tune.views.experiment import ExperimentView
from tune.views.text import counted, short
from tune.views.timeline import Curve

_MOST_NAMED = 3


def remarks_on(view: ExperimentView, best: Trial) -> list[str]:
    """Its peak, and why it won where the last scores alone would suggest otherwise."""
    state = view.state
    board = view.board
    remarks = [_peak(view, best, board.objective), _not_finished(state, best)]
    leaders = board.leaders()
    if leaders and best in leaders[0].trials:  # Or else a verdict chose it, and explains itself.
        remarks += [
            _ties(board, leaders),
            _early_score(board, leaders),
            *_lost_seeds(board, leaders),
            _other_limit(state, board, leaders),
        ]
    return [remark for remark in remarks if remark]


def _peak(view: ExperimentView, best: Trial, objective: Objective) -> str:
    state = view.state
    if state.is_earlier(best):
        curve = Curve.of(state.results_of(best), objective)
    else:
        curve = view.timeline.curves[objective.metric][best.trial_id]
    last = objective.loss(best.progress.scored)
    least = min((objective.sign * value for value in curve.values if math.isfinite(value)), default=math.inf)
    if least >= float(last):
        return ""
    peak = objective.sign * least
    step = curve.steps[curve.values.index(peak)]
    text = (
        f"Its {short(objective.metric)} was {'lowest' if objective.mode == 'min' else 'highest'} "
        f"at step {short(step)}, with {short(peak)}."
    )
    point = best_scored_checkpoint(state, best, objective)
    if point is None or objective.loss(point.metrics) >= last or why_gone(state, point):
        return text
    path = where_it_is(state, point)
    if objective.loss(point.metrics) == least and point.metrics[ITERATION] == step:
        return f"{text} That checkpoint: {path}"
    score = short(objective.value(point.metrics))
    return f"{text} Its best checkpoint, with {score} at step {short(point.metrics[ITERATION])}: {path}"


def _not_finished(state: ExperimentState, best: Trial) -> str:
    if state.is_earlier(best) and best.is_trained_in_full:
        return "That is its result under the earlier limit, since training it further has not finished."
    return "" if best.is_trained_in_full or state.is_population else f"It {_fate(best)} before it finished."


def _fate(trial: Trial) -> str:
    if trial.stop_reason in STOPPED_EARLY:
        return "was stopped"
    if trial.stop_reason is StopReason.USER:
        return "was stopped on request"
    return "timed out" if trial.stop_reason is StopReason.TIMEOUT else "was cut short"


def _ties(board: Leaderboard, leaders: list[Standing]) -> str:
    winner = leaders[0]
    rivals = [each for each in leaders[1:] if each.is_final == winner.is_final or board.by_last_score]
    equals = sum((each.scored, each.loss) == (winner.scored, winner.loss) for each in rivals)
    if not equals:
        return ""
    if equals == len(rivals):
        which = "" if len(rivals) == len(leaders) - 1 else " that finished"
        return f"All {equals + 1:,} configs{which} have the same score, so this one is merely the first."
    return f"{counted(equals, 'other config')} {'has' if equals == 1 else 'have'} the same score."


def _early_score(board: Leaderboard, leaders: list[Standing]) -> str:
    winner = leaders[0]
    ahead = [each for each in leaders if each.loss < winner.loss and not each.is_final]
    if not ahead or (rival := min(ahead, key=Standing.key)).scored < winner.scored:
        return ""
    trial = rival.trials[0]
    return (
        f"{short(trial.name)} shows a better score, {short(rival.score(board.objective))}, but it "
        f"{_fate(trial)} at step {short(exact_step(trial.progress.scored))}, so that score is not final."
    )


def _other_limit(state: ExperimentState, board: Leaderboard, leaders: list[Standing]) -> str:
    """A resume may have changed the limit, so that finished trials had different amounts of training."""
    best = leaders[0].trials[0]
    limits = best.conditions and best.conditions.limits
    rivals = (each.trials[0] for each in leaders if each.is_final and is_shorter(each, leaders[0]))
    rival = next(
        (trial for trial in rivals if (trial.conditions and trial.conditions.limits) != limits), None
    )
    if (
        rival is None
        or board.by_last_score
        or not Curves(state.results_of).lead(rival, best, board.objective) > 0
    ):
        return ""
    return (
        f"{short(rival.name)} was ahead of it at step {short(exact_step(rival.progress.scored))}, but had a "
        "lower limit. To compare them under one limit, use confirm."
    )


def _lost_seeds(board: Leaderboard, leaders: list[Standing]) -> Iterator[str]:
    """The configs that have a better mean than the winner, from fewer seeds."""
    winner = leaders[0]
    lost = [each for each in leaders if each.scored < winner.scored and each.loss < winner.loss]
    for entry in sorted(lost, key=lambda each: each.loss)[:_MOST_NAMED]:
        replicates = board.replicates_of(entry.trials[0].config_id)
        failed = [short(trial.name) for trial in replicates if trial.status is Status.ERROR]
        why = f"{', '.join(failed)} failed" if failed else "its others diverged or did not finish"
        retry = ' To retry, run it again with resume="errored".' if failed else ""
        yield (
            f"The config of {short(entry.trials[0].name)} has a better mean, "
            f"{short(entry.score(board.objective))} on {counted(entry.scored, 'seed')}, "
            f"but ranks below those with more seeds: {why}.{retry}"
        )
