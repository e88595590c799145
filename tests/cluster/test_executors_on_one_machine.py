import os
import subprocess
import sys

import pytest
from gpu_cases import GpuCases

from tune.executors import InlineExecutor, LocalExecutor
from tune.testing.executors import ExecutorContract


class TestLocalContract(ExecutorContract):
    def make_executor(self):
        return LocalExecutor(cpus=2)


class TestInlineContract(ExecutorContract):
    def make_executor(self):
        return InlineExecutor()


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
