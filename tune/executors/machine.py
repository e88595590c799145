"""What this process may use of the machine."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path

_CUDA = "CUDA_VISIBLE_DEVICES"
_HIP = "HIP_VISIBLE_DEVICES"
_ROCR = "ROCR_VISIBLE_DEVICES"
_DEVICE = re.compile(r"\d+$|GPU-|MIG-")


def available_cpus(
    cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> float:
    """The CPUs that this process may run on, or its container's quota if that is less."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = []
    for group in _groups(cgroups, membership, "cpu"):
        numbers = _numbers(group / "cpu.max") or _numbers(
            group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"
        )
        if len(numbers) == 2:
            quotas.append(numbers[0] / numbers[1])
    # A quota below one CPU slows a trial down, but does not keep it from running.
    return max(1, min([cpus, *quotas]))


def available_memory(
    cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int:
    """The machine's memory in bytes, or its container's limit if that is less."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for group in _groups(cgroups, membership, "memory"):
        limits += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    return min(limits)


def _groups(cgroups: Path, membership: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's control group and those above it, in version 1 or 2."""
    for line in _text(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(group.lstrip("/"))
            yield from (
                cgroups / (controller if controllers else "") / part for part in (relative, *relative.parents)
            )


def _numbers(*files: Path) -> list[int]:
    """Nothing if there is no limit, which is written as `max` or -1."""
    words = [word for file in files for word in _text(file).split()]
    return [int(word) for word in words] if all(word.isdecimal() for word in words) else []


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8")
    except OSError:
        return ""


def visible_gpus() -> list[str]:
    """The names of the devices that this process may use, found without loading any GPU library."""
    if (listed := os.environ.get(_device_variable())) is None:
        return _nvidia_devices()
    # As CUDA does: the list ends at the first name that is no device, such as -1.
    return list(takewhile(_DEVICE.match, map(str.strip, listed.split(","))))


def device_variables(devices: Sequence[str]) -> dict[str, str]:
    """The environment in which a child sees only these of the visible GPUs."""
    variable = _device_variable()
    listed = ",".join(devices)
    if variable == _ROCR:
        # CUDA's variable, which ROCm reads too, counts within the devices that this one leaves.
        return {_ROCR: listed, _CUDA: ",".join(map(str, range(len(devices))))}
    return {variable: listed, _CUDA: listed}


def _device_variable() -> str:
    """The one that has the last word on which devices are visible."""
    if os.environ.get(_HIP):
        return _HIP
    return next((name for name in (_CUDA, _HIP, _ROCR) if name in os.environ), _CUDA)


def _nvidia_devices() -> list[str]:
    if not shutil.which("nvidia-smi"):  # Quicker than a start that fails.
        return []
    try:
        listing = subprocess.run(
            ["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    cards = re.split(r"^GPU ", listing, flags=re.MULTILINE)[1:]
    if "UUID: MIG-" not in listing:
        return [str(index) for index in range(len(cards))]
    # A card that is cut into slices is used through them, and a slice has no index.
    return [
        name
        for card in cards
        for name in re.findall(r"UUID: (MIG-[^)]+)", card) or re.findall(r"UUID: (GPU-[^)]+)", card)
    ]
