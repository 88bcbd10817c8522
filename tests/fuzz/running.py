"""Run atheris, guided by the coverage of some modules only: instrumenting them all takes longer than a run."""

import gc
import sys
from types import FunctionType


def fuzz(try_bytes, *packages):
    import atheris

    for function in gc.get_objects():
        if type(function) is FunctionType and (function.__module__ or "").startswith(packages):
            atheris.instrument_func(function)
    atheris.Setup(sys.argv, try_bytes)
    atheris.Fuzz()
