"""Which configs are trained again on fresh seeds, and which of those runs may be compared."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from tune.core.conditions import Conditions
from tune.core.standings import Leaderboard
from tune.core.state import ExperimentState
from tune.core.trial import CUT_SHORT, Trial
from tune.space.values import identity_of


def fresh_runs(state: ExperimentState, among: Iterable[Trial] = ()) -> dict[Conditions | None, list[Trial]]:
    """In sets that were made alike: first today's, then the others from the newest back.

    `among` saves looking through all the trials.
    """
    sets: defaultdict[Conditions | None, dict[tuple[int, int], Trial]] = defaultdict(dict)
    for trial in among or state.trials:
        for then in filter(None, (trial, trial.earlier)) if trial.role == "confirmation" else ():
            if then.stop_reason not in CUT_SHORT:
                sets[then.conditions][then.config_id, then.replicate] = then
    order = sorted(sets, key=lambda conditions: conditions == state.conditions)
    return {conditions: list(sets[conditions].values()) for conditions in reversed(order)}


def unconfirmed_leaders(board: Leaderboard, top: int, fresh: Iterable[Trial]) -> list[Trial]:
    """Of the `top` configs, the best trial of each that is not among the fresh runs.

    A search may try equal configs, and they count as one.
    """
    leaders: dict[str, Trial] = {}
    for entry in board.leaders(1 if top == 1 else None):
        if len(leaders) == top:
            break
        leaders.setdefault(identity_of(entry.trials[0].config), entry.trials[0])
    finalists = {trial.config_id: trial for trial in fresh}
    confirmed = {identity_of(trial.config) for trial in finalists.values()}
    # By id too, since a resume may have edited the config of a fresh run.
    return [
        trial for key, trial in leaders.items() if key not in confirmed and trial.config_id not in finalists
    ]


def missing_runs(state: ExperimentState, top: int, repeats: int) -> list[tuple[int, int]]:
    """The config id and the repeat of each fresh run that a verdict still needs, in the order to run them.

    The baseline is a finalist wherever it ranks. Earlier finalists stay finalists, and all get the same
    seeds. Runs that were made with other code, data or limits do not count.
    """
    sets = fresh_runs(state)
    today = state.conditions
    fresh = [trial for runs in reversed(sets.values()) for trial in runs]
    board = Leaderboard.of(state)
    baseline_id = state.baselines.config_id
    baseline = [] if baseline_id is None or not (fresh or board.winner) else board.replicates_of(baseline_id)
    leaders = unconfirmed_leaders(board, top, [*fresh, *baseline])
    finalists = dict.fromkeys(trial.config_id for trial in (*fresh, *baseline, *leaders))
    repeats = max([repeats, *(trial.replicate + 1 for trial in fresh)])
    due = [(config_id, repeat) for repeat in range(repeats) for config_id in finalists]
    if any(made and today and made.may_equal(today) and len(runs) == len(due) for made, runs in sets.items()):
        return []
    # Those that are still to end will do so under today's conditions.
    done = {
        (trial.config_id, trial.replicate)
        for trial in fresh
        if trial.conditions == today or not trial.is_finished
    }
    return [run for run in due if run not in done]
