"""A trial whose `created` record is lost keeps its place among replicates and fresh runs."""

from pathlib import Path

import pytest

import tune
from tune.storage.folder import existing_folder
from tune.storage.repair import repair


def identities(analysis):
    return [
        (trial.role, trial.config_id, trial.replicate, trial.seed, trial.is_baseline)
        for trial in analysis.trials
    ]


@pytest.mark.parametrize(
    ("seeds", "lost"), [(seeds, lost) for seeds in (1, 2) for lost in range(3 * seeds + 4)]
)
@pytest.mark.parametrize("baseline", [None, {"x": 3}])
def test_a_lost_trial_is_counted_with_its_own_config(run_here, seeds, lost, baseline):
    before = run_here(
        lambda config: config["x"] + tune.get_context().seed / 2**40,
        config={"x": tune.grid_search([3, 1, 2])},
        baseline=baseline,
        mode="min",
        seeds_per_config=seeds,
        confirm={"top": 2, "repeats": 2},
        executor="inline",
    )
    expected, verdict = identities(before), before.verdict
    journal = Path(before.experiment_path, "journal.jsonl")
    lines = journal.read_text().splitlines(keepends=True)
    lines.remove([line for line in lines if '"type":"created"' in line][lost])
    journal.write_text("".join(lines))
    repair(existing_folder(journal))
    after = tune.ExperimentAnalysis(journal.parent)
    assert identities(after) == expected
    assert after.verdict.equals(verdict)
