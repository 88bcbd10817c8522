"""Ask the driver which GPU is present. That takes no Python package, so `compile` can do it on any machine."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from functools import cache

from sparsec.diagnostics import Error
from sparsec.ir.chips import CHIPS, capability_of

_MAJOR, _MINOR = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*
_NO_DEVICE = 100
_ELSEWHERE = "the targets cpu and sim need no GPU"


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int

    @property
    def chip(self) -> str:
        """The newest chip that we know whose code it runs."""
        return f"sm_{max(capability_of(name) for name in CHIPS if capability_of(name) <= self.capability)}"

    def check_runs(self, chip: str) -> None:
        """The driver compiles PTX for any later chip, unless it is for one chip's own features, as `sm_90a` is."""
        wanted = capability_of(chip)
        if wanted > self.capability or (chip.endswith("a") and wanted != self.capability):
            raise Error(
                f"the code is for {chip}, which this GPU ({self.name}, sm_{self.capability}) cannot run; "
                f"compile it with --gpu-chip {self.chip}"
            )


@cache
def find_gpu() -> Gpu:
    """The first one that `CUDA_VISIBLE_DEVICES` leaves."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise Error(f"no GPU can be used: NVIDIA's driver (libcuda.so.1) is not installed; {_ELSEWHERE}") from None
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    fault = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, device)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, device)
    )
    if fault:
        cause = "finds none (see CUDA_VISIBLE_DEVICES)" if fault == _NO_DEVICE else f"fails with error {fault}"
        raise Error(f"no GPU can be used: NVIDIA's driver {cause}; {_ELSEWHERE}")
    gpu = Gpu(name.value.decode(errors="replace"), 10 * major.value + minor.value)
    if gpu.capability < min(map(capability_of, CHIPS)):
        raise Error(f"no GPU can be used: {gpu.name} (sm_{gpu.capability}) is too old; {_ELSEWHERE}")
    return gpu
