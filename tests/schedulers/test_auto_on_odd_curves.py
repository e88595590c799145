"""`scheduler="auto"` with `search_alg="auto"`, on metrics, clocks and spaces of every kind."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scheduler_helpers import simulate

import tune
from tune.core.seeds import derive_unit
from tune.schedulers import AutoScheduler
from tune.storage.folder import JOURNAL
from tune.testing import SimulatedExecutor

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

MODELS = tune.choice([{"kind": "a", "c": tune.loguniform(0.1, 10)}, {"kind": "b"}, None])
SPACES = {
    "number": ({"x": tune.uniform(0, 1)}, {"x": 3}),
    "conditional": ({"m": MODELS, "x": tune.randint(0, 99)}, {"m": {"kind": "a", "c": 0}, "x": None}),
    "choices": ({"a": tune.choice(list("abcd")), "b": tune.choice([None, True, (1, 2)])}, {"a": "q", "b": 7}),
}
SHAPES = {
    "parallel": lambda u, step: u + 1 / step,
    "crossing": lambda u, step: u + 2 * math.exp(-u * step),
    "saturating": lambda u, step: max(0, 1 - u * step / 3),
    "whole": lambda u, step: int(3 * u + 5 / step),
    "tied": lambda u, step: 1,
    "far apart": lambda u, step: 10 ** (100 * u - 95) / step,
}
DIVERGING = {
    "nan": lambda u, step: math.nan if u < 0.3 and step > 30 * u else u + 1 / step,
    "blowing up": lambda u, step: 10 ** min(step * u * 30, 200) if u > 0.5 else u + 1 / step,
}
CLOCKS = {
    "steps": lambda u, step: step,
    "from zero": lambda u, step: step - 1,
    "floats": lambda u, step: 0.37 * (1 + u) * step,
    "huge": lambda u, step: 1e18 * step,
    "still": lambda u, step: 5,
}


@st.composite
def searches(draw, shapes):
    """A model of training, and options for a run."""
    shape = shapes[draw(st.sampled_from(list(shapes)))]
    clock = CLOCKS[draw(st.sampled_from(list(CLOCKS)))]
    space, baseline = SPACES[draw(st.sampled_from(list(SPACES)))]
    scale = draw(st.sampled_from([1, -1, 1e-200, 1e80]))
    longest = draw(st.sampled_from([2, 9, 30]))
    lengths_vary = draw(st.booleans())
    every = draw(st.sampled_from([1, 3]))

    def model(config, step, previous):
        u, v = (derive_unit(0, purpose, repr(config)) for purpose in "uv")
        length = math.ceil(longest * v) if lengths_vary else longest
        if step > length:
            return None
        if step % every and step < length:
            return {"other": 0}
        return {"loss": scale * shape(u, step), "size": v, "clock": clock(v, step)}

    options = {
        "config": space,
        "baseline": draw(st.sampled_from([None, baseline])),
        "seeds_per_config": draw(st.sampled_from([1, 2])),
        "search_alg": "auto",
        "num_samples": 10,
    }
    if draw(st.booleans()):
        options |= {"metric": ["loss", "size"], "mode": ["min", "max"]}
    return model, options


@settings(max_examples=30)
@given(searches(SHAPES), st.sampled_from([1, 3, 20]))
def test_the_winner_is_trained_in_full_and_each_stop_has_a_reason(tmp_path_factory, search, workers):
    model, options = search
    executor = SimulatedExecutor(workers, stragglers=0.5, checkpoint_every=0)
    run = simulate(
        tmp_path_factory.mktemp("run"), AutoScheduler("clock"), model, executor=executor, **options
    )
    assert run.analysis.get_best_trial("loss", "min").is_trained_in_full
    for trial in run.trials:
        assert trial.is_trained_in_full or (trial.stop_explanation and "nan" not in trial.stop_explanation)


@settings(max_examples=20)
@given(searches(SHAPES | DIVERGING), st.integers(0, 9))
def test_a_resume_goes_on_as_the_unbroken_run_did(tmp_path_factory, search, cut):
    model, options = search
    folder = tmp_path_factory.mktemp("run")
    whole = simulate(folder, AutoScheduler("clock"), model, name="whole", **options)
    lines = (folder / "whole" / JOURNAL).read_bytes().splitlines(keepends=True)
    ends = [index for index, line in enumerate(lines) if b'"ended"' in line]
    (folder / "run").mkdir()
    (folder / "run" / JOURNAL).write_bytes(b"".join(lines[: ends[cut] + 1]))
    resumed = simulate(folder, AutoScheduler("clock"), model, resume=True, **options)
    assert resumed.steps == whole.steps
    assert [trial.config for trial in resumed.trials] == [trial.config for trial in whole.trials]
