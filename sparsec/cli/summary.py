"""A result in a few lines: whole if it is small, and else its ends and its range."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from sparsec.ir.printer import format_declaration
from sparsec.ir.scalar import Const
from sparsec.ir.storage import TensorDecl
from sparsec.tensor import Array, Tensor

_MOST_ELEMENTS = 100
_MOST_ENTRIES = 20
_EDGE = 3


def summarize(result: TensorDecl, value: Tensor | Array) -> str:
    heading = format_declaration(replace(result, shape=tuple(map(Const, value.shape))))
    numbers = value.values if isinstance(value, Tensor) else value
    numbers = numbers.astype(np.float32) if numbers.dtype.name == "bfloat16" else numbers
    if not value.shape:
        return f"{heading} = {numbers.reshape(-1)[0]!s}"
    facts = [f"{value.nnz} entries"] if isinstance(value, Tensor) else []
    facts += _statistics(numbers) if numbers.size else []
    if isinstance(value, Tensor):
        lines = _entries(value.coords, numbers)
    else:
        shown = np.array2string(numbers, 118, 7, threshold=_MOST_ELEMENTS, edgeitems=_EDGE if value.ndim < 3 else 1)
        lines = shown.splitlines()
    return "\n  ".join([f"{heading}  {', '.join(facts)}".rstrip(), *lines])


def _statistics(numbers: Array) -> list[str]:
    kind = numbers.dtype.kind
    if kind == "b":
        return [f"{np.count_nonzero(numbers)} true"]
    with np.errstate(all="ignore"):
        total = numbers.sum(dtype=np.complex128 if kind == "c" else np.float64)
        if kind == "c":
            facts = [f"largest magnitude {np.fmax.reduce(abs(numbers), axis=None):.7g}"]
        else:
            lowest, highest = (extreme.reduce(numbers, axis=None) for extreme in (np.fmin, np.fmax))
            style = ".7g" if kind == "f" else "d"
            facts = [f"min {lowest:{style}}", f"max {highest:{style}}"]
    nans = np.count_nonzero(numbers != numbers)
    return [*facts, f"sum {total:.10g}"] + [f"{nans} NaN"] * bool(nans)


def _entries(coords: Array, numbers: Array) -> list[str]:
    def lines(places: range) -> list[str]:
        return [f"[{', '.join(map(str, coords[:, place]))}] = {numbers[place]!s}" for place in places]

    every = range(len(numbers))
    return lines(every) if len(every) <= _MOST_ENTRIES else [*lines(every[:_EDGE]), "...", *lines(every[-_EDGE:])]
