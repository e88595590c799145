"""`tune export`."""

from __future__ import annotations

import csv
import io
import json
import os
from collections.abc import Iterator
from typing import Any

import click

from tune.cli.findings import export_best
from tune.cli.lookup import folder_argument
from tune.cli.output import json_option, say
from tune.core.errors import ConfigError
from tune.core.events import Reported
from tune.space.values import flatten
from tune.storage.folder import ExperimentFolder
from tune.views.experiment import ExperimentView
from tune.views.rows import TrialRow
from tune.views.text import json_ready, spreadsheet_cell

_OTHER_FORMATS = (".xlsx", ".xls", ".parquet", ".tsv", ".jsonl", ".yaml", ".yml", ".html", ".pkl")


@click.command()
@folder_argument
@click.option("--output", "-o", metavar="FILE", help="Write to this file, not to standard output.")
@click.option(
    "--format",
    "file_format",
    type=click.Choice(["csv", "json"], case_sensitive=False),
    help="By default csv, or json for a FILE that ends in .json.",
)
@click.option(
    "--all", "every_result", is_flag=True, help="A row for every result, not for each trial's last."
)
@click.option(
    "--best", "best_out", metavar="OUT", help="Instead, copy the best checkpoint and its details to OUT."
)
@click.option("--metric", metavar="NAME", help="With --best, rank by this result.")
@click.option("--mode", metavar="min|max", help="With --best, whether lower or higher is better.")
@json_option
def export(
    folder: ExperimentFolder,
    output: str | None,
    file_format: str | None,
    every_result: bool,
    best_out: str | None,
    metric: str | None,
    mode: str | None,
    as_json: bool,
) -> None:
    """Write the results as CSV or JSON, or hand over the best trial."""
    if best_out is not None:
        if output or file_format or every_result:
            raise ConfigError("--best writes a folder of its own, so leave out --output, --format and --all.")
        path = export_best(folder.path, best_out, metric, mode)
        say(json.dumps({"path": path}) if as_json else path)
        return
    if metric or mode:
        raise ConfigError(
            "--metric and --mode choose the trial for --best. Add --best OUT, or leave them out."
        )
    _check_target(os.path.expanduser(output or ""), folder.journal, has_format=bool(file_format or as_json))
    if as_json and file_format == "csv":
        raise ConfigError("Give --json or --format csv, not both.")
    is_json = (
        as_json or file_format == "json" or (not file_format and (output or "").lower().endswith(".json"))
    )
    records = list(_records(ExperimentView.open(folder.path), every_result))
    text = json.dumps(json_ready(records), indent=2) + "\n" if is_json else _as_csv(records)
    data = text.encode(errors="backslashreplace")
    if output in (None, "-"):
        click.echo(data, nl=False)
    else:
        # Without the mark, Excel reads UTF-8 as a local encoding.
        _write(os.path.expanduser(output), data if data.isascii() else b"\xef\xbb\xbf" + data)


def _check_target(path: str, journal: str, *, has_format: bool) -> None:
    if os.path.exists(path) and os.path.samefile(path, journal):
        raise ConfigError(f"{path} is the experiment's journal. Choose another file.")
    if not has_format and (ending := os.path.splitext(path)[1].lower()) in _OTHER_FORMATS:
        raise ConfigError(f"tune export writes CSV or JSON, not {ending}. Name a .csv or a .json file.")


def _write(path: str, data: bytes) -> None:
    try:
        with open(path, "wb") as file:
            file.write(data)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. Choose another file.") from None


def _records(view: ExperimentView, every_result: bool) -> Iterator[dict[str, Any]]:
    for trial in view.state.trials:
        about = TrialRow.of(trial, view.is_live).state_fields()
        history = view.reader.history(trial.trial_id) if every_result else []
        results = [then.last_result for event, then in history if isinstance(event, Reported)]
        for result in results if every_result else [{**trial.progress.scored, **trial.last_result}]:
            yield {
                **about,
                "config": result.get("config", trial.config),
                "metrics": {key: value for key, value in result.items() if key not in ("config", "trial_id")},
            }


def _as_csv(records: list[dict[str, Any]]) -> str:
    has_roles = any(record["role"] != "search" for record in records)
    about = ["trial_id", "status", "stop_reason", *(["role"] if has_roles else [])]
    about += [key for key in ("is_baseline", "stop_explanation") if any(record[key] for record in records)]
    rows = [
        {
            **{key: record[key] for key in about},
            **{
                f"metrics/{key}" if key in about else key: value
                for key, value in flatten(record["metrics"]).items()
            },
            **flatten(record["config"], "config/"),
        }
        for record in records
    ]
    keys = dict.fromkeys([*about, *(key for row in rows for key in row)])
    columns = sorted(keys, key=lambda key: (key not in about, not key.startswith("config/")))
    writer = csv.writer(text := io.StringIO())
    writer.writerow(map(spreadsheet_cell, columns))
    writer.writerows([spreadsheet_cell(row.get(key)) for key in columns] for row in rows)
    return text.getvalue()
