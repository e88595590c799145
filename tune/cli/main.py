"""The `tune` command. Each subcommand is loaded when it is needed, and loads what it needs as it runs."""

from __future__ import annotations

import importlib
import os
import signal
import sys
import warnings
from typing import Any

import click

import tune
from tune.cli.output import FAILED, MISTAKE, complain
from tune.core.errors import ConfigError, TuneError, did_you_mean
from tune.core.garbage import rarely_collecting
from tune.space.errors import SpaceError

_GROUPS = {
    "Run": {"run": "run", "confirm": "findings", "debug": "run", "schema": "run"},
    "Look at results": {
        "ls": "status",
        "status": "status",
        "best": "findings",
        "logs": "logs",
        "report": "findings",
        "export": "export",
    },
    "Ask and tell": {"create": "asking", "ask": "asking", "tell": "asking", "import": "importing"},
    "Steer": dict.fromkeys(("enqueue", "pause", "resume", "set", "retry", "release", "stop"), "steering"),
    "Share": {"serve": "serve", "token": "serve", "worker": "worker"},
    "Tidy up": {"prune": "disk", "rm": "disk", "repair": "upkeep", "upload": "upkeep"},
}
"""Each command's module, under its heading in the help."""
_HOMES = {name: home for homes in _GROUPS.values() for name, home in homes.items()}
_IN_PLACE_OF = {
    "--server": (
        "It works on a folder, so run it on the server's machine. From elsewhere, `tune worker` runs trials, "
        "and Python reads the results: tune.open_experiment(NAME, server=URL).analysis()"
    ),
    "--token": (
        "A server makes its own tokens, and `tune token` prints them. A client takes one from TUNE_TOKEN, "
        "since others can read a command line."
    ),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_HOMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in _HOMES:
            is_file = cmd_name.endswith((".yaml", ".yml", ".json"))
            hint = f" Did you mean 'tune run {cmd_name}'?" if is_file else did_you_mean(cmd_name, _HOMES)
            ctx.fail(f"There is no command {cmd_name!r}.{hint}")
        with rarely_collecting():
            found = vars(importlib.import_module(f"tune.cli.{_HOMES[cmd_name]}")).values()
        return next(each for each in found if isinstance(each, click.Command) and each.name == cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _HOMES))
        for heading, names in _GROUPS.items():
            helps = (
                self.get_command(ctx, name).get_short_help_str(formatter.width - width - 6) for name in names
            )
            with formatter.section(heading):
                formatter.write_dl(
                    [(name.ljust(width), text) for name, text in zip(names, helps, strict=True)]
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (TuneError, SpaceError) as error:
            complain(str(error))
            ctx.exit(MISTAKE if isinstance(error, ConfigError | SpaceError) else FAILED)
        except click.NoSuchOption as error:
            if error.option_name not in _IN_PLACE_OF:
                raise
            complain(f"This command has no {error.option_name}. {_IN_PLACE_OF[error.option_name]}")
            ctx.exit(MISTAKE)
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)
        except BrokenPipeError:  # As after `| head`.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(128 + signal.SIGPIPE)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(tune.__version__, message="tune %(version)s")
def commands() -> None:
    """Tune the hyperparameters of any program.

    \b
    Exit codes: 0 success, 1 a trial or the command failed, 2 a mistake in the input,
    3 the search or the trial is over, 4 no trial yet, 130 after Ctrl-C, 143 after SIGTERM.
    """


def main() -> None:
    """The entry point of `tune` and of `python -m tune`."""
    show = warnings.formatwarning

    def plainly(
        message: Warning | str, category: type[Warning], filename: str, lineno: int, line: str | None = None
    ) -> str:
        """Our own warnings are for the user, who has no use for our source lines."""
        is_ours = filename.startswith(os.path.dirname(tune.__file__) + os.sep)
        return f"{message}\n" if is_ours else show(message, category, filename, lineno, line)

    warnings.formatwarning = plainly
    for stream in (sys.stdout, sys.stderr):
        getattr(stream, "reconfigure", dict)(errors="backslashreplace")
    commands(prog_name="tune")
