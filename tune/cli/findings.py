"""What an experiment found: `tune best`, `confirm`, `report`, and the export of its winner."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from typing import TYPE_CHECKING, Any

import click

from tune.cli.output import complain, json_option, output_to_stderr, print_json, say
from tune.cli.ranking import (
    best_record,
    check_ranking,
    mean_in_words,
    metric_option,
    mode_option,
    warnings_as_lines,
    winning_mean,
)
from tune.core.errors import ConfigError, TuneError
from tune.core.result import ITERATION, RETURNED_NUMBER, reported_values
from tune.space.values import flatten, label
from tune.views.text import pairs

if TYPE_CHECKING:
    from tune.analysis.experiment import ExperimentAnalysis

_SHAPE_TRAINING = ("config", "scheduler", "stop", "resources_per_trial", "restore")


@click.command()
@click.argument("directory", metavar="DIR")
@metric_option
@mode_option
@json_option
def best(directory: str, metric: str | None, mode: str | None, as_json: bool) -> None:
    """Show the best trial, with its config, metrics and checkpoint."""
    from tune.analysis.experiment import ExperimentAnalysis

    analysis = ExperimentAnalysis(directory, metric, mode)
    check_ranking(analysis, metric, mode)
    trial, why_none = analysis._best()
    if trial is None:
        raise TuneError(why_none)
    record = best_record(analysis, trial)
    if as_json:
        print_json(record)
        return
    values = reported_values(record["metrics"])
    if len(values) > 1 and analysis._state.objectives and analysis.default_metric != RETURNED_NUMBER:
        values.pop(RETURNED_NUMBER, None)  # It is there under the metric's name too.
    lines = [f"{trial.trial_id} at step {record['metrics'].get(ITERATION)}: {pairs(values)}"]
    lines += (f"  {key}: {label(value)}" for key, value in flatten(trial.config).items())
    if mean := winning_mean(analysis, trial):
        lines.append(f"Chosen for {mean_in_words(str(analysis.default_metric), mean)}.")
    say("\n".join([*lines, f"Checkpoint: {record['checkpoint'] or ('gone' if trial.saved else 'none')}"]))


@click.command(short_help="Train the best configs again, and say which really wins.")
@click.argument("directory", metavar="DIR")
@click.option("--top", type=click.IntRange(min=1), help="How many configs to train again.  [default: 3]")
@click.option("--repeats", type=click.IntRange(min=2), help="On how many fresh seeds.  [default: 5]")
@click.option("--json", "as_json", is_flag=True, help="Print the verdict as JSON.")
def confirm(directory: str, top: int | None, repeats: int | None, as_json: bool) -> None:
    """Train the best configs again on fresh seeds, and say which really wins.

    Fresh runs that the experiment already has are kept. This loads the stored trainable, so use it only on
    experiments that you trust.
    """
    from tune.analysis.verdict_text import cautions, in_words

    asked = {name: value for name, value in (("top", top), ("repeats", repeats)) if value is not None}
    with contextlib.ExitStack() as redirected:
        if as_json:
            redirected.enter_context(output_to_stderr())
            redirected.enter_context(contextlib.redirect_stdout(sys.stderr))
        analysis = _confirmed(directory, asked, verbose=0 if as_json else 1)
    if (verdict := analysis._verdict) is None:
        raise TuneError("There is no verdict: too few fresh runs were made.")
    if as_json:
        trial = analysis.best_trial
        found = {
            "metric": verdict.objective.metric,
            "mode": verdict.objective.mode,
            "best_trial": trial and trial.trial_id,
            "summary": in_words(verdict),
            "cautions": cautions(verdict),
            "verdict": verdict.rows(),
        }
        print_json(found)
    if verdict.winner is None:
        raise TuneError("No finalist held up on the fresh seeds. Look at their errors, or raise --top.")


def _confirmed(directory: str, asked: dict[str, int], verbose: int) -> ExperimentAnalysis:
    from tune.driver.interrupts import Interrupts
    from tune.driver.launch import Launch
    from tune.shipping.stored import load_stored
    from tune.storage.folder import existing_folder

    folder = existing_folder(directory)
    stored = load_stored(folder, as_it_ran=True)
    if lost := [name for name in stored.lost_options if name in _SHAPE_TRAINING]:
        raise ConfigError(
            f"The run's {' and '.join(lost)} could not be stored, so its trials cannot be repeated here. "
            "Run its script again with confirm=True and resume=True."
        )
    for name in stored.lost_options:
        complain(f"The run's {name} could not be stored, so the fresh runs go without it.")
    earlier = stored.options.get("confirm")
    options: dict[str, Any] = {
        **stored.options,
        "confirm": {**(earlier if isinstance(earlier, dict) else {}), **asked} or True,
        "storage_path": os.path.dirname(folder.path),
        "verbose": verbose,
        "raise_on_failed_trial": False,  # The search's failures are old news; the verdict counts new ones.
    }
    # Trials find their data from the directory that the search ran in.
    with contextlib.chdir(stored.launch_directory if os.path.isdir(stored.launch_directory) else "."):
        launch = Launch(
            stored.trainable, options, resume_hint="run tune confirm again", folder=folder, only_confirm=True
        )
        interrupts = Interrupts()
        with interrupts.caught():
            return launch.run(interrupts)


@click.command()
@click.argument("directory", metavar="DIR")
@click.option("--output", "-o", metavar="FILE", help="Where to write it.  [default: DIR/report.html]")
@metric_option
@mode_option
@click.option("--json", "as_json", is_flag=True, help="Print the file's path and size as JSON.")
def report(directory: str, output: str | None, metric: str | None, mode: str | None, as_json: bool) -> None:
    """Write an HTML report, in one file that works offline. The experiment may still be running."""
    from tune.analysis.experiment import ExperimentAnalysis

    analysis = ExperimentAnalysis(directory, metric, mode)
    if metric or mode:
        check_ranking(analysis, metric, mode)
    path = analysis.report(output)
    click.echo(json.dumps({"path": path, "bytes": os.path.getsize(path)}) if as_json else path)


def export_best(
    directory: str | os.PathLike[str],
    out: str | os.PathLike[str],
    metric: str | None = None,
    mode: str | None = None,
) -> str:
    """Writes the best checkpoint and what is known of it to the new folder `out`, and returns its path."""
    from tune.analysis import export
    from tune.analysis.experiment import ExperimentAnalysis

    analysis = ExperimentAnalysis(directory, metric, mode)
    check_ranking(analysis, metric, mode)
    with warnings_as_lines():
        return export.export_best(analysis, out)
