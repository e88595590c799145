"""What the commands print with, and how they end."""

from __future__ import annotations

import json
from typing import Any

import click

from tune.loggers.text import json_ready, printable

FAILED = 1
MISTAKE = 2

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def say(text: str) -> None:
    click.echo(printable(text))


def complain(text: str) -> None:
    click.echo(printable(text), err=True)


def print_json(value: Any, indent: int | None = 2) -> None:
    click.echo(json.dumps(json_ready(value), indent=indent))
