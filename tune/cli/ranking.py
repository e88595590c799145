"""What the commands that name a best trial share."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from tune.cli.output import complain
from tune.core.errors import ConfigError, TuneError
from tune.views.text import counted, short

if TYPE_CHECKING:
    from tune.analysis.experiment import ExperimentAnalysis
    from tune.core.trial import Trial

metric_option = click.option("--metric", metavar="NAME", help="Rank by this result, not by the experiment's.")
mode_option = click.option("--mode", metavar="min|max", help="Whether lower or higher is better.")


def check_ranking(analysis: ExperimentAnalysis, metric: str | None, mode: str | None) -> None:
    """Says what is missing in the command line's own words."""
    if analysis._state.run is None:
        raise TuneError(f"The experiment in {analysis.experiment_path} has no trials yet.")
    goals = [goal.metric for goal in analysis._state.objectives]
    if analysis.default_metric is None:
        several = f"several objectives ({', '.join(goals)})" if goals else "no metric"
        raise ConfigError(
            f"This experiment has {several}. Name one with --metric{'' if goals else ' and --mode'}."
        )
    if metric is not None and mode is None and metric not in goals:
        raise ConfigError(
            f"Say whether a lower or a higher {metric!r} is better, with --mode min or --mode max."
        )


@contextmanager
def warnings_as_lines() -> Iterator[None]:
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as remarks:
        yield
    for remark in remarks or ():
        complain(str(remark.message))


def best_record(analysis: ExperimentAnalysis, trial: Trial) -> dict[str, Any]:
    """Of the analysis's best trial."""
    with warnings_as_lines():
        result, checkpoint = analysis.best_result, analysis.best_checkpoint if trial.saved else None
    return {
        "trial_id": trial.trial_id,
        "config": trial.config,
        "metrics": {key: value for key, value in (result or {}).items() if key != "config"},
        "checkpoint": checkpoint and checkpoint.path,
    }


def winning_mean(analysis: ExperimentAnalysis, best: Trial) -> dict[str, Any] | None:
    """The mean that made it best, if its own score did not."""
    from tune.analysis.scopes import leaderboard

    objective, verdict = analysis._objective(None, None), analysis._verdict
    if verdict is not None and verdict.objective == objective and (winner := verdict.winner):
        return {"score": winner.mean, "seeds": len(winner.scores), "confirmed": True}
    if sum(trial.config_id == best.config_id and trial.role == "search" for trial in analysis.trials) == 1:
        return None
    found = leaderboard(analysis._state, objective).winner
    assert found is not None
    return {"score": found.score(objective), "seeds": found.scored, "confirmed": False}


def mean_in_words(metric: str, mean: dict[str, Any]) -> str:
    seeds = counted(mean["seeds"], "fresh seed" if mean["confirmed"] else "seed")
    return f"a mean {short(metric)} of {short(mean['score'])} on {seeds}"
