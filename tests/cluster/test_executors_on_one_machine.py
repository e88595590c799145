import os
import signal
import subprocess
import sys
import time

import pytest
from gpu_cases import GpuCases

import tune
from tune.executors import InlineExecutor, LocalExecutor
from tune.testing.executors import ExecutorContract


class TestLocalContract(ExecutorContract):
    def make_executor(self):
        return LocalExecutor(cpus=2)


class TestInlineContract(ExecutorContract):
    def make_executor(self):
        return InlineExecutor()


@pytest.mark.parametrize("is_class", [False, True])
def test_ctrl_c_while_an_inline_result_is_judged_lets_no_further_step_begin(tmp_path, is_class):
    steps = []

    def train(config):
        while True:
            steps.append("step")
            tune.report(step=len(steps))

    class Train(tune.Trainable):
        def step(self):
            steps.append("step")
            return {"step": len(steps)}

        def save_checkpoint(self, checkpoint_dir):
            steps.append("save")

        def load_checkpoint(self, checkpoint):
            pass

    def press_ctrl_c(trial_id, result):
        if result["step"] == 2:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        tune.run(Train if is_class else train, stop=press_ctrl_c, executor="inline", storage_path=tmp_path)
    assert steps == ["step", "step", *["save"] * is_class]


class TestLocalGpus(GpuCases):
    devices = frozenset({"3", "GPU-5e1f"})

    @pytest.fixture(autouse=True)
    def declare_devices(self, monkeypatch):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-5e1f")

    def make_executor(self):
        return LocalExecutor(cpus=4)


def test_gpus_are_found_without_importing_torch_or_ray(tmp_path):
    program = tmp_path / "nvidia-smi"
    program.write_text("#!/bin/sh\necho 'GPU 0: A (UUID: GPU-a)'\necho 'GPU 1: B (UUID: GPU-b)'\n")
    program.chmod(0o755)
    environment = {**os.environ, "PATH": str(tmp_path)}
    environment.pop("CUDA_VISIBLE_DEVICES", None)
    code = (
        "import sys; from tune.executors import LocalExecutor, RayExecutor;"
        "print(LocalExecutor(cpus=9).capacity({'cpu': 1, 'gpu': 0.5}).trials, {'torch', 'ray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "4 set()\n"


CUDA, HIP, ROCR = (f"{name}_VISIBLE_DEVICES" for name in ("CUDA", "HIP", "ROCR"))


@pytest.fixture
def devices_seen(run_here, tmp_path, monkeypatch):
    """What each of `count` trials, all running at once, has in the three variables."""
    for name in (CUDA, HIP, ROCR):
        monkeypatch.delenv(name, raising=False)

    def run(count, gpu=1):
        def train(config):
            (tmp_path / f"here_{os.getpid()}").touch()
            while len(list(tmp_path.glob("here_*"))) < count:
                time.sleep(0.01)
            return {"seen": [os.environ.get(name) for name in (CUDA, HIP, ROCR)]}

        executor = LocalExecutor(cpus=9)
        assert not gpu or executor.capacity({"gpu": gpu}).trials == count
        trials = run_here(
            train, num_samples=count, resources_per_trial={"gpu": gpu}, executor=executor
        ).trials
        return [trial.last_result["seen"] for trial in trials]

    return run


@pytest.mark.parametrize(
    ("given", "gpu", "expected"),
    [
        ({HIP: "2,3"}, 1, [["2", "2", None], ["3", "3", None]]),
        ({ROCR: "2,3"}, 1, [["0", None, "2"], ["0", None, "3"]]),
        ({ROCR: "4,5,6", HIP: "1,2"}, 1, [["1", "1", "4,5,6"], ["2", "2", "4,5,6"]]),
        ({ROCR: "0,1", CUDA: "0,1"}, 1, [["0", None, "0,1"], ["1", None, "0,1"]]),
        ({HIP: "2,3"}, 0, [["", "", None]]),
        ({ROCR: "2,3"}, 0, [["", None, ""]]),
    ],
)
def test_amd_devices_are_shared_out(devices_seen, monkeypatch, given, gpu, expected):
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    assert devices_seen(len(expected), gpu) == expected


@pytest.mark.parametrize("whole_cards", [[], ["GPU-b"]])
def test_each_mig_slice_is_a_device(devices_seen, tmp_path, monkeypatch, whole_cards):
    lines = [
        "GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-a)",
        *(f"  MIG 2g.10gb     Device  {index}: (UUID: MIG-{index}f)" for index in range(3)),
        *(f"GPU 1: NVIDIA A100-SXM4-40GB (UUID: {name})" for name in whole_cards),
    ]
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\n" + "".join(f"echo '{line}'\n" for line in lines))
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    expected = ["MIG-0f", "MIG-1f", "MIG-2f", *whole_cards]
    assert [seen[0] for seen in devices_seen(len(expected))] == expected
