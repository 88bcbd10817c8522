"""Kernels whose element types are variables, such as `T`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sparsec.diagnostics import Error, SourceError, check_names, error_at
from sparsec.frontend.syntax import TYPES, Apply, Declaration, Kernel, rewritten
from sparsec.ir.types import DType


def given_types(kernel: Kernel, given: Mapping[str, str]) -> dict[str, DType]:
    """Some or all of the kernel's types, from their names."""
    check_names(given, kernel.type_names, f"{kernel.name.name} has no type")
    for name, spelling in given.items():
        if spelling not in TYPES:
            raise Error(f"{name} cannot be {spelling:.80}; the types are {' '.join(TYPES)}")
    return {name: TYPES[spelling] for name, spelling in given.items()}


@contextmanager
def naming_types(types: Mapping[str, DType]) -> Iterator[None]:
    """Add them to the errors that are found meanwhile."""
    try:
        yield
    except SourceError as error:
        text = ", ".join(f"{name} = {dtype}" for name, dtype in types.items())
        raise type(error)(*(replace(each, types=each.types or text) for each in error.diagnostics)) from None


def specialized(kernel: Kernel, types: Mapping[str, DType]) -> Kernel:
    for variable in kernel.types:
        if (name := variable.name) not in types:
            hint = f"write --type {name}=f64 or the like; in Python, types={{'{name}': 'f64'}}"
            raise error_at(variable.span, f"nothing gives the type {name} of {kernel.name.name}", hint)

    def typed(node: Any) -> Any:
        match node:
            case Declaration(variable=str(name)):
                return replace(node, dtype=types[name])
            case Apply(_, op) if op in types:
                return replace(node, op=types[op].value)
        return node

    if not kernel.types:
        return kernel
    arguments, results, body = rewritten((kernel.arguments, kernel.results, kernel.body), typed)
    return replace(kernel, arguments=arguments, results=results, body=body)
