"""The Python interface. docs/python.md describes it."""

from sparsec.api.compiling import compile
from sparsec.api.kernel import Kernel

__all__ = ["Kernel", "compile"]
