"""The schedule that population based training found."""

from __future__ import annotations

import pandas as pd

from tune.core.lineage import Lineage
from tune.core.policy import History


def pbt_schedule(history: History, trial_id: str) -> pd.DataFrame:
    """One row for each config that led to the trial's last result, oldest first.

    `config` took over after `step` steps, on a checkpoint of `donor`, which is None in the first row.
    `attrs["last_step"]` is where training ended.
    """
    schedule = Lineage(history).schedule(trial_id)
    frame = pd.DataFrame(
        {
            "step": [stage.step for stage in schedule.stages],
            "config": [stage.config for stage in schedule.stages],
            "donor": pd.Series([stage.donor for stage in schedule.stages], dtype=object),
        }
    )
    frame.attrs["last_step"] = schedule.last_step
    return frame
