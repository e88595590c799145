import math
import pickle

import numpy as np
import pytest

import tune
from tune.stopper import (
    ExperimentPlateauStopper,
    FunctionStopper,
    MaximumIterationStopper,
    TimeoutStopper,
    TrialPlateauStopper,
)


def test_numpy_numbers_and_whole_floats_become_plain_settings():
    settings = [MaximumIterationStopper(it).max_iter for it in (np.int64(1000), 1e3)]
    assert [(type(it), it) for it in settings] == [(int, 1000)] * 2
    assert type(TimeoutStopper(np.float32(3)).timeout) is float


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: MaximumIterationStopper(2.5), "max_iter must be a whole number"),
        (lambda: MaximumIterationStopper(math.inf), "max_iter must be a whole number"),
        (lambda: FunctionStopper({"loss": 1}), "needs a function"),
        (lambda: ExperimentPlateauStopper(["a", "b"]), "must name one result"),
        (lambda: TrialPlateauStopper("loss", metric_threshold="0.3", mode="min"), "metric_threshold must be"),
        (lambda: TrialPlateauStopper("loss", std=math.nan), "std must be"),
    ],
)
def test_a_bad_setting_is_refused_by_name(make, words):
    with pytest.raises(tune.ConfigError, match=words):
        make()


def test_a_used_plateau_stopper_can_be_pickled():
    stopper = TrialPlateauStopper("loss", num_results=2, grace_period=0)
    assert not stopper("trial", {"loss": 1})
    assert pickle.loads(pickle.dumps(stopper))("trial", {"loss": 1})
