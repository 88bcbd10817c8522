"""PyTorch's CPU taken for a device, so that the code for a GPU's tensors runs without one."""

import pytest

from sparsec.api.libraries import Libraries
from sparsec.api.torch_arrays import TorchArrays
from sparsec.runtime.devices.host import HostDevice


def take_cpu_for_a_device(monkeypatch):
    torch, start = pytest.importorskip("torch"), Libraries.__init__

    def with_tensors_on_the_device(self, device):
        start(self, device)
        self._by_type[torch.Tensor] = TorchArrays(self.host, "cpu")

    monkeypatch.setattr(Libraries, "__init__", with_tensors_on_the_device)
    monkeypatch.setattr(HostDevice, "runs_steps", False)
    return torch
