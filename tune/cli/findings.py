"""What an experiment found: `tune best`, `confirm`, `report`, and the export of its winner."""

from __future__ import annotations

import contextlib
import json
import os
import sys

import click

from tune.analysis.baseline_text import baseline_entry
from tune.analysis.experiment import ExperimentAnalysis
from tune.cli.lookup import folder_argument, own_folder_argument, refuse_if_open
from tune.cli.output import complain, json_option, output_to_stderr, print_json, say
from tune.cli.records import best_record
from tune.core.errors import ConfigError, MissingLibraryError, TuneError
from tune.core.ranking import Objective, parse_mode
from tune.core.result import ITERATION, RETURNED_NUMBER, reported_values
from tune.space.values import flatten, label
from tune.storage.folder import ExperimentFolder
from tune.views.experiment import ExperimentView
from tune.views.text import pairs

_metric_option = click.option(
    "--metric", metavar="NAME", help="Rank by this result, not by the experiment's."
)
_mode_option = click.option("--mode", metavar="min|max", help="Whether lower or higher is better.")


def chosen_objective(view: ExperimentView, metric: str | None, mode: str | None) -> Objective:
    """Says what is missing in the command line's own words."""
    if view.state.run is None:
        raise TuneError(f"The experiment in {view.state.path} has no trials yet.")
    modes = {goal.metric: goal.mode for goal in view.state.objectives}
    if metric is None and len(modes) != 1:
        several = f"several objectives ({', '.join(modes)})" if modes else "no metric"
        raise ConfigError(
            f"This experiment has {several}. Name one with --metric{'' if modes else ' and --mode'}."
        )
    metric = next(iter(modes)) if metric is None else metric
    if mode is None and metric not in modes:
        raise ConfigError(
            f"Say whether a lower or a higher {metric!r} is better, with --mode min or --mode max."
        )
    return Objective(metric, modes[metric] if mode is None else parse_mode(mode))


@click.command()
@folder_argument
@_metric_option
@_mode_option
@json_option
def best(folder: ExperimentFolder, metric: str | None, mode: str | None, as_json: bool) -> None:
    """Show the best trial, with its config, metrics and checkpoint."""
    opened = ExperimentView.open(folder.path)
    view = opened.ranked_by(objective := chosen_objective(opened, metric, mode))
    record = best_record(view)
    if record is None or (trial := view.best) is None:
        raise TuneError(view.why_no_best)
    if as_json:
        print_json(record)
        return
    values = reported_values(record["metrics"])
    if len(values) > 1 and opened.state.objectives and objective.metric != RETURNED_NUMBER:
        values.pop(RETURNED_NUMBER, None)  # It is there under the metric's name too.
    lines = [f"{trial.trial_id} at step {record['metrics'].get(ITERATION)}: {pairs(values)}"]
    lines += (f"  {key}: {label(value)}" for key, value in flatten(trial.config).items())
    if (winner := view.winner) and winner.mean:
        lines.append(f"Chosen for {winner.score_in_words}.")
    lines.append(f"Checkpoint: {record['checkpoint'] or ('gone' if trial.saved else 'none')}")
    if "baseline" in record:
        lines.append(record["baseline"]["summary"])
    say("\n".join(lines))


@click.command(short_help="Train the best configs again, and say which really wins.")
@own_folder_argument
@click.option("--top", type=click.IntRange(min=1), help="How many configs to train again.  [default: 3]")
@click.option("--repeats", type=click.IntRange(min=2), help="On how many fresh seeds.  [default: 5]")
@click.option("--json", "as_json", is_flag=True, help="Print the verdict as JSON.")
def confirm(folder: ExperimentFolder, top: int | None, repeats: int | None, as_json: bool) -> None:
    """Train the best configs again on fresh seeds, and say which really wins.

    Fresh runs that the experiment already has are kept. This loads the stored trainable, so use it only on
    experiments that you trust.
    """
    from tune.analysis.verdict_text import cautions, in_words
    from tune.cli.continuing import confirmed

    refuse_if_open(
        folder,
        "Put `confirm: true` into its file and run `tune create FILE --update`, or open it with "
        "confirm=True. The fresh runs are then handed out once the search has ended.",
    )
    asked = {name: value for name, value in (("top", top), ("repeats", repeats)) if value is not None}
    with contextlib.ExitStack() as redirected:
        if as_json:
            redirected.enter_context(output_to_stderr())
            redirected.enter_context(contextlib.redirect_stdout(sys.stderr))
        analysis = confirmed(folder, asked, verbose=0 if as_json else 1)
    if (verdict := analysis.view.verdict) is None:
        raise TuneError("There is no verdict: too few fresh runs were made.")
    if as_json:
        trial = analysis.best_trial
        print_json(
            {
                "metric": verdict.objective.metric,
                "mode": verdict.objective.mode,
                "best_trial": trial and trial.trial_id,
                "summary": in_words(verdict),
                "cautions": cautions(verdict),
                "verdict": verdict.rows(),
                **baseline_entry(analysis.view),
            }
        )
    if verdict.winner is None:
        raise TuneError("No finalist held up on the fresh seeds. Look at their errors, or raise --top.")


@click.command()
@folder_argument
@click.option("--output", "-o", metavar="FILE", help="Where to write it.  [default: DIR/report.html]")
@_metric_option
@_mode_option
@click.option("--json", "as_json", is_flag=True, help="Print the file's path and size as JSON.")
def report(
    folder: ExperimentFolder, output: str | None, metric: str | None, mode: str | None, as_json: bool
) -> None:
    """Write an HTML report, in one file that works offline. The experiment may still be running."""
    view = ExperimentView.open(folder.path)
    if metric or mode:
        chosen_objective(view, metric, mode)
    try:
        path = ExperimentAnalysis(view, metric, mode).report(output)
    except MissingLibraryError as error:  # No argument is to blame, so the exit code is 1.
        raise TuneError(str(error)) from None
    click.echo(json.dumps({"path": path, "bytes": os.path.getsize(path)}) if as_json else path)


def export_best(
    directory: str | os.PathLike[str],
    out: str | os.PathLike[str],
    metric: str | None = None,
    mode: str | None = None,
) -> str:
    """Writes the best checkpoint and what is known of it to the new folder `out`, and returns its path."""
    from tune.analysis.export import hand_over

    view = ExperimentView.open(directory)
    return hand_over(view.ranked_by(chosen_objective(view, metric, mode)), out, complain)
