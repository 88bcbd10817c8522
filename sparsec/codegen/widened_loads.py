"""Keeping a GPU's loads inside their buffers.

LLVM's back end joins aligned loads of neighbours, and reads on to a power of two: three words become a load of four.
No option stops that alone. But such a load stays in the module as a masked one, and needs the alignment of its first.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

_KERNEL = re.compile(r"(?ms)^define [^@]*@(\w+)\(.*?^}")
_WIDENED = re.compile(r"@llvm\.masked\.load\.\w+\.p1\([^,]* (\S+),")
_LOAD = re.compile(r"(= load (?:<(\d+) x )?(\w+)>?, ptr addrspace\(1\) (\S+), align )(\d+)")
_BYTES = {"i16": 2, "half": 2, "bfloat": 2, "i32": 4, "float": 4, "i64": 8, "double": 8}


def with_widened_loads_apart(text: str, lowered: Mapping[str, str]) -> str:
    """The module, with less alignment where loads were widened. `lowered` has each kernel as the back end left it."""

    def mended(kernel: re.Match[str]) -> str:
        if not (pointers := _WIDENED.findall(lowered[kernel[1]])):
            return kernel[0]
        apart = _LOAD.sub(lambda load: _aligned_to_itself(load) if load[4] in pointers else load[0], kernel[0])
        # A pointer that the back end made up does not tell which load it was.
        return apart if apart != kernel[0] else _LOAD.sub(_aligned_to_itself, kernel[0])

    return _KERNEL.sub(mended, text)


def _aligned_to_itself(load: re.Match[str]) -> str:
    start, lanes, element, _, alignment = load.groups("1")
    return f"{start}{min(int(alignment), int(lanes) * _BYTES.get(element, 1))}"
