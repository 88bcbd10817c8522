"""Which targets this machine has, and their devices."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from functools import cache

from sparsec.diagnostics import Error
from sparsec.runtime.device import Device

TARGETS = ("cuda", "cpu", "sim")

_OPENING = threading.Lock()


@dataclass(frozen=True)
class TargetStatus:
    name: str
    usable: bool
    detail: str
    """What is there, or else what is missing and how to get it."""


def status() -> list[TargetStatus]:
    return [
        _cuda_status(),
        TargetStatus("cpu", True, f"{open_device('cpu').processors} threads"),
        TargetStatus("sim", True, "runs PTX on the CPU, slowly and strictly"),
    ]


def resolve(target: str) -> str:
    """The target that is meant: "auto" is the GPU if it is usable, and else the CPU. Raises if it is not usable."""
    if target == "auto":
        return "cuda" if _cuda_status().usable else "cpu"
    if target not in TARGETS:
        raise Error(f"unknown target {target!r}; the targets are auto, {', '.join(TARGETS)}")
    if target == "cuda":
        open_device(target)
    return target


def present_chip() -> str | None:
    """The chip to compile for on this machine, or None if it has no GPU. This needs the driver, but not pycuda."""
    from sparsec.runtime.cuda.probe import find_gpu

    try:
        return find_gpu().chip
    except Error:
        return None


def open_device(target: str, chip: str | None = None) -> Device:
    """The process's one device for a target. Raises unless it can run code that was compiled for `chip`."""
    with _OPENING:
        device = _device(target)
    if target == "cuda" and chip is not None:
        from sparsec.runtime.cuda.probe import find_gpu

        find_gpu().check_runs(chip)
    return device


@cache
def _device(target: str) -> Device:
    if target == "cuda":
        from sparsec.runtime.cuda.device import CudaDevice

        return CudaDevice()
    if target == "sim":
        from sparsec.runtime.simulated import SimulatedDevice

        return SimulatedDevice()
    from sparsec.runtime.host import HostDevice

    return HostDevice()


def _cuda_status() -> TargetStatus:
    from sparsec.runtime.cuda.probe import find_gpu

    try:
        gpu, device = find_gpu(), open_device("cuda")
    except Error as error:
        return TargetStatus("cuda", False, str(error))
    return TargetStatus("cuda", True, f"{gpu.name}, {gpu.chip}, {device.processors} multiprocessors")
