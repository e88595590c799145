"""Which configs are trained again on fresh seeds, and which of those runs may be compared."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from tune.core.standings import Leaderboard
from tune.core.state import ExperimentState
from tune.core.trial import CUT_SHORT, Conditions, Trial
from tune.space.values import fingerprint


def fresh_runs(state: ExperimentState) -> dict[Conditions | None, list[Trial]]:
    """In sets that were made alike: first today's, then the others from the newest back."""
    sets: defaultdict[Conditions | None, dict[tuple[int, int], Trial]] = defaultdict(dict)
    for trial in state.trials:
        if trial.role == "confirmation" and trial.stop_reason not in CUT_SHORT:
            for then in filter(None, (trial, trial.earlier_finish)):
                sets[then.conditions][then.config_id, then.replicate] = then
    order = sorted(sets, key=lambda conditions: conditions == state.conditions)
    return {conditions: list(sets[conditions].values()) for conditions in reversed(order)}


def unconfirmed_leaders(board: Leaderboard, top: int, fresh: Iterable[Trial]) -> list[Trial]:
    """Of the `top` configs, the best trial of each that is not among the fresh runs.

    A search may try equal configs, and they count as one.
    """
    leaders: dict[str, Trial] = {}
    for entry in board.leaders():
        if len(leaders) == top:
            break
        leaders.setdefault(fingerprint(entry.trials[0].config), entry.trials[0])
    finalists = {trial.config_id: trial for trial in fresh}
    for trial in finalists.values():
        leaders.pop(fingerprint(trial.config), None)
    # By id too, since a resume may have edited the config of a fresh run.
    return [trial for trial in leaders.values() if trial.config_id not in finalists]
