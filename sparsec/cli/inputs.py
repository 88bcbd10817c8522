"""Turn `NAME=VALUE` words into operands: files, numbers, `@ones`, `@zeros` and `@random`."""

from __future__ import annotations

import cmath
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import click
import numpy as np

from sparsec.api.element_types import Evidence
from sparsec.cli.generated import FILLS, generate
from sparsec.diagnostics import Error, check_names, did_you_mean
from sparsec.frontend.syntax import Kernel
from sparsec.ir.node import find
from sparsec.ir.printer import format_declaration
from sparsec.ir.scalar import Var, evaluate
from sparsec.ir.storage import TensorDecl
from sparsec.manifest.manifest import Origin
from sparsec.runtime import files
from sparsec.runtime.storage.size_binding import fit_open_shapes
from sparsec.runtime.storage.validation import naming
from sparsec.tensor import Array, Tensor


@dataclass(frozen=True)
class Inputs:
    values: dict[str, Tensor | Array]
    sizes: dict[str, int]
    """Those given, and those that the shapes of the values add."""


def load_inputs(
    kernel: str,
    arguments: Sequence[TensorDecl],
    words: Mapping[str, str],
    sizes: Mapping[str, int],
    seed: int = 0,
    *,
    partial: bool = False,
) -> Inputs:
    """Unless `partial`, every argument must be given. All names are checked before any file is read."""
    check_names(words, [tensor.name for tensor in arguments], f"{kernel} has no argument")
    missing = [tensor for tensor in arguments if tensor.name not in words]
    if missing and not partial:
        hint = (
            f"{missing[0].name}=FILE or {missing[0].name}=@random" if missing[0].rank else f"{missing[0].name}=NUMBER"
        )
        raise Error(f"{kernel} needs a value for {'; '.join(map(format_declaration, missing))}\n  hint: write {hint}")
    given = {tensor: words[tensor.name] for tensor in arguments if tensor.name in words}
    made = {tensor: _checked_fill(tensor, word) for tensor, word in given.items() if word.startswith("@")}
    contents = {tensor.name: read_value(word) for tensor, word in given.items() if tensor not in made}
    open_names = [name for name, each in contents.items() if each.open_shape]
    values, known = fit_open_shapes(arguments, {name: each.data for name, each in contents.items()}, open_names, sizes)
    for tensor, fill in made.items():
        with naming(f"{tensor.name}={fill}"):
            values[tensor.name] = generate(fill, tensor, _shape(tensor, known), seed)
    return Inputs(values, known)


def types_of(kernel: Kernel, given: Mapping[str, str], words: Mapping[str, str]) -> dict[str, str]:
    """A generic kernel's types: those given, and those that the files and numbers give. A fill gives none."""
    evidence = Evidence.given(kernel, given)
    check_names(words, [each.name.name for each in kernel.arguments], f"{kernel.name.name} has no argument")
    deciding = {name: words[name] for name in evidence.deciding if not words.get(name, "@").startswith("@")}
    read = _read_early()
    read.update({word: read_value(word) for word in dict.fromkeys(deciding.values())})
    adapting = [name for name, word in deciding.items() if not read[word].states_precision]
    return evidence.including({name: read[word].data for name, word in deciding.items()}, adapting).types


def _read_early() -> dict[str, files.Contents]:
    """The files that this command has read for their types, which are not to be read twice."""
    context = click.get_current_context(silent=True)
    return context.meta.setdefault("sparsec.read", {}) if context else {}


def refuse_constants(given: Iterable[str], origin: Origin) -> None:
    for name in given:
        if name in origin.constants:
            raise Error(f"{name} was compiled in with --const, so it is no longer an argument")


def read_value(word: str) -> files.Contents:
    """A number, or else the file of that name."""
    if word in _read_early():
        return _read_early()[word]
    number = _number(word)
    if number is not None:
        return files.Contents(np.asarray(number))
    if not files.has_known_extension(word) and not os.path.lexists(from_home(word)):
        kinds = f"a file (.mtx, .tns, .smtx, .npy, .npz), a number such as 0.5, or one of {', '.join(FILLS)}"
        raise Error(f"{word!r} is not a number, and there is no such file\n  hint: a value is {kinds}")
    return files.read(from_home(word))


def from_home(path: str) -> str:
    """Not every shell expands the `~` of `NAME=~/file`."""
    return os.path.expanduser(path) if path.startswith("~/") else path  # noqa: PTH111 - keeps the rest as typed.


def _number(word: str) -> bool | int | float | complex | None:
    if word.lower() in ("true", "false"):
        return word.lower() == "true"
    with suppress(ValueError):
        if -(2**63) <= int(word) < 2**64:
            return int(word)
    for parse in (float, complex):
        with suppress(ValueError):
            if cmath.isinf(number := parse(word)) and "inf" not in word.lower():
                raise Error(f"the number {word:.40} is too large for any type")
            return number
    return None


def _checked_fill(tensor: TensorDecl, word: str) -> str:
    if word not in FILLS:
        hint = did_you_mean(word, FILLS) or f"there are {', '.join(FILLS)}"
        raise Error(f"unknown value {tensor.name}={word}; {hint}")
    return word


def _shape(tensor: TensorDecl, sizes: Mapping[str, int]) -> tuple[int, ...]:
    unknown = {size.name: None for size in find(tensor.shape, Var) if size.name not in sizes}
    if unknown:
        remedy = " ".join(f"--size {name}=100" for name in unknown)
        raise Error(f"no other input gives the size of {' or '.join(unknown)}; add {remedy} or the like")
    return tuple(evaluate(extent, sizes) for extent in tensor.shape)
