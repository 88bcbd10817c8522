"""A sparse tensor compiler: index notation in, PTX or CPU code out."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from sparsec.diagnostics import Error, SparsecWarning
from sparsec.forking import delaying_fork
from sparsec.version import VERSION as __version__

__all__ = ["Error", "Kernel", "SparsecWarning", "Tensor", "__version__", "compile", "load", "profile", "save"]

if TYPE_CHECKING:
    from sparsec.api import Kernel, compile, profile, save
    from sparsec.runtime.files import load
    from sparsec.tensor import Tensor
else:
    _HOMES = dict.fromkeys(["Kernel", "compile", "profile", "save"], "api")
    _HOMES |= {"load": "runtime.files", "Tensor": "tensor"}

    def __getattr__(name):
        """Import on first use, so that the command line pays only for what it needs."""
        if name not in _HOMES:
            raise AttributeError(f"module 'sparsec' has no attribute {name!r}")
        with delaying_fork():
            found = globals()[name] = getattr(import_module(f"sparsec.{_HOMES[name]}"), name)
        return found

    def __dir__():
        return __all__
