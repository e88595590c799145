"""Until `tune run` uses `findings.best_record`."""

from typing import Any

from tune.cli import findings


def best_record(analysis: Any, _: object) -> dict[str, Any] | None:
    """Of the analysis's best trial."""
    return findings.best_record(analysis.view)
