"""Tell which library a value belongs to."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from sparsec.api import cupy_arrays, torch_arrays
from sparsec.api.host_arrays import HostArrays
from sparsec.api.library import Library
from sparsec.diagnostics import Error
from sparsec.runtime.device import Device


class Libraries:
    """Those that one device works with."""

    def __init__(self, device: Device) -> None:
        self.host = HostArrays(device)
        self._by_type: dict[type, Library] = {np.ndarray: self.host, float: self.host, int: self.host}

    def of(self, value: Any, name: str) -> Library:
        if (known := self._by_type.get(type(value))) is not None:
            return known
        if torch_arrays.is_tensor(value):
            return self._on_device(name, "_torch") if value.is_cuda else self.host
        found = self._on_device(name, "_cupy") if cupy_arrays.is_array(value) else self.host
        self._by_type[type(value)] = found
        return found

    def _on_device(self, name: str, attribute: str) -> Library:
        if (target := self.host.device.name) != "cuda":
            raise Error(f'{name} is on the GPU, but this kernel runs on {target}; compile it with target="cuda"')
        library: Library = getattr(self, attribute)
        return library

    @cached_property
    def _torch(self) -> Library:
        return torch_arrays.TorchArrays(self.host)

    @cached_property
    def _cupy(self) -> Library:
        return cupy_arrays.CupyArrays(self.host)
