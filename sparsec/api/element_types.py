"""Find a generic kernel's element types in its inputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparsec.diagnostics import Error
from sparsec.frontend.generics import given_types
from sparsec.frontend.syntax import TYPES, Kernel
from sparsec.frontend.term_parser import FOREIGN_TYPES
from sparsec.ir.types import DType, Kind
from sparsec.tensor import numeric_array


@dataclass(frozen=True)
class Evidence:
    """Arrays decide a type, and must agree. Scalars, lists and text files adapt, and decide only without an array."""

    kernel: Kernel
    known: Mapping[str, DType]
    adapting: Mapping[str, DType] = field(default_factory=dict)

    @staticmethod
    def given(kernel: Kernel, types: Mapping[str, str]) -> Evidence:
        return Evidence(kernel, given_types(kernel, types))

    @property
    def deciding(self) -> list[str]:
        """The arguments whose types are still open."""
        return [each.name.name for each in self.kernel.arguments if each.variable and each.variable not in self.known]

    @property
    def is_complete(self) -> bool:
        return len(self.known) == len(self.kernel.types)

    @property
    def types(self) -> dict[str, str]:
        """If no more inputs come. One that nothing gives is left for the front end to report."""
        return {name: dtype.value for name, dtype in sorted({**self.adapting, **self.known}.items())}

    def including(self, inputs: Mapping[str, Any], adapt: Collection[str] = ()) -> Evidence:
        """Those that `adapt` have a `dtype` only because they were read from text."""
        witnesses: dict[str, tuple[str, DType]] = {}
        adapting = dict(self.adapting)
        declared = [each for each in self.kernel.arguments if each.name.name in inputs]
        arrays = [each for each in declared if each.shape and hasattr(inputs[each.name.name], "dtype")]
        arrays = [each for each in arrays if each.name.name not in adapt]
        for each in (*arrays, *(each for each in declared if each not in arrays)):
            name, variable = each.name.name, each.variable
            if variable is None or variable in self.known or (variable in witnesses and each not in arrays):
                continue
            dtype = _type_of(inputs[name], name, variable)
            if each not in arrays:
                adapting[variable] = _holding(dtype, adapting.get(variable, dtype))
            elif (first := witnesses.setdefault(variable, (name, dtype)))[1] is not dtype:
                remedy = _remedy(variable, _holding(dtype, first[1]))
                raise Error(f"{variable} is {first[1]} in {first[0]}, but {dtype} in {name}; {remedy}")
        return Evidence(self.kernel, {**self.known, **{name: each[1] for name, each in witnesses.items()}}, adapting)


def type_name(variable: str, given: Any) -> str:
    """As specs spell it. `given` is that, or a type of NumPy's or PyTorch's, or the name of one."""
    if isinstance(given, str) and given in TYPES:  # To NumPy, i8 has eight bytes.
        return given
    spelling = str(given).removeprefix("torch.")
    if isinstance(given, np.dtype | type):
        with suppress(TypeError):
            spelling = np.dtype(given).name
    if spelling != "bool" and not (spelling in FOREIGN_TYPES and spelling[-1].isdigit()):
        raise Error(f"{variable} cannot be {spelling:.80}; the types are {' '.join(TYPES)}")
    return FOREIGN_TYPES.get(spelling, spelling)


def _type_of(value: Any, name: str, variable: str) -> DType:
    dtype = value.dtype if hasattr(value, "dtype") else numeric_array(value, name).dtype
    try:
        return TYPES[type_name(variable, dtype)]
    except Error as fault:
        wide = DType.I64 if "int" in str(dtype) else DType.C128 if "complex" in str(dtype) else DType.F64
        raise Error(f"the type of {name} gives no kernel: {fault}\n  hint: {_remedy(variable, wide)}") from None


def _holding(first: DType, second: DType) -> DType:
    if first.kind is second.kind and (first.bits != second.bits or first is second):
        return first if first.bits > second.bits else second
    kind = max(first.kind, second.kind)
    return {Kind.INTEGER: DType.I64, Kind.REAL: DType.F64}.get(kind, DType.C128)


def _remedy(variable: str, dtype: DType) -> str:
    return f"convert it, or have that done with types={{'{variable}': '{dtype}'}} or --type {variable}={dtype}"
