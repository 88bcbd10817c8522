"""Running kernels on the CPU."""

from sparsec.runtime.host.device import HostDevice

__all__ = ["HostDevice"]
