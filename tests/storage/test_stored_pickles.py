"""What releases have pickled into experiments still loads. The fixtures are never regenerated.

If a name fails here after a move, add it to the table in `tune/core/pickling.py`. If an object fails after an
attribute was renamed or added, give its class a default or a `__setstate__`.
"""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import tune
from tune.core import pickling
from tune.shipping.packing import unpack
from tune.testing import SimulatedExecutor, SimulatedTrainable

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_every_name_that_can_be_in_a_pickle_resolves():
    """In a new process, since loading a launched script's trainable redirects Ray's imports."""
    code = """if True:
        import io, sys
        from tune.core.pickling import Unpickler

        for line in sys.stdin:
            try:
                Unpickler(io.BytesIO()).find_class(*line.strip().split(":"))
            except Exception as error:
                print(line.strip(), repr(error))
    """
    names = "".join(file.read_text() for file in FIXTURES.glob("pickles_*/names.txt"))
    assert subprocess.check_output([sys.executable, "-c", code], input=names, text=True) == ""


@pytest.mark.parametrize(
    "file", sorted(FIXTURES.glob("pickles_*/options/*")), ids=lambda file: f"{file.parts[-3]}-{file.stem}"
)
def test_stored_options_still_drive_a_run(file, tmp_path):
    usual = {"config": {"x": tune.uniform(0, 1)}, "metric": "loss", "mode": "min", "num_samples": 3}
    analysis = tune.run(
        SimulatedTrainable(lambda config, step, _: {"loss": config["x"] / step} if step < 6 else None),
        executor=SimulatedExecutor(cpus=2),
        storage_path=tmp_path,
        verbose=0,
        **usual | unpack(file.read_bytes()),
    )
    assert len(analysis.trials) >= 3 and 0 <= analysis.best_config["x"] <= 1


@pytest.mark.ray
def test_stored_executors_have_their_settings():
    local, ray, slurm = unpack((FIXTURES / "pickles_0_2_0/executors.pkl").read_bytes())
    assert local.capacity({"cpu": 1}).trials == 3 and ray.address == "head:6379"
    script = slurm.script({"cpu": 1})
    assert all(text in script for text in ("--partition=gpu", "--qos=high", "module load cuda"))


def test_a_dict_checkpoint_follows_a_moved_name(tmp_path):
    (tmp_path / "checkpoint_dict.pkl").write_bytes(b"(dVwrap\nctune.worker.wrappers\nwith_parameters\ns.")
    assert tune.Checkpoint.from_directory(tmp_path).to_dict() == {"wrap": tune.with_parameters}


def test_a_method_of_a_renamed_class_is_found():
    method = pickle.PROTO + b"\x04ctune.worker.command\nCommand.__call__\n."
    assert pickling.load(io.BytesIO(method)) is type(tune.command("true")).__call__


def test_a_stand_in_for_what_ray_has_and_tune_lacks_still_names_the_way_round():
    """A script's trainable holds one if it has a branch that is never taken, such as for W&B."""
    stored = b"\x80\x02ctune.compat.notices\nMissing\n)\x81}V_about\nVsetup_wandb\nVLog by hand.\n\x86sb."
    with pytest.raises(tune.TuneError, match=r"does not have setup_wandb. Log by hand"):
        pickling.load(io.BytesIO(stored))()
