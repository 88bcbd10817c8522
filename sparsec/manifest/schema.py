"""How a manifest is spelled in JSON. docs/manifest.md describes it, and files that follow it must open for ever.

Every spelling is written out here, so that renaming anything in the IR leaves the format as it is.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

from sparsec.ir import encodings, formats, steps
from sparsec.ir.scalar import Const, Var
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.ir.types import ELEMENT_TYPES, Kind
from sparsec.manifest.basic_schema import (
    BUFFER,
    DIMENSION,
    EXPRESSION,
    EXPRESSIONS,
    POSITIVE,
    SCALAR,
    TYPE,
)
from sparsec.manifest.json_codecs import (
    FLAG,
    TEXT,
    Codec,
    checked,
    deferred,
    integer,
    mapped,
    one_of,
    optional,
    read_member,
    record,
    sequence,
    variants,
    with_derived,
)
from sparsec.manifest.library_schema import LIBRARY_STEPS
from sparsec.manifest.manifest import Manifest
from sparsec.manifest.origin_schema import origin
from sparsec.targets.chips import MAX_BLOCK_THREADS

if TYPE_CHECKING:
    from sparsec.tensor import Array, Tensor


def _tagged_name(kind: type, key: str, codec: Codec) -> Codec:
    return Codec(lambda value: {key: codec.write(value)}, lambda data: read_member(data, key, codec), kind)


STEPS = sequence(deferred(lambda: STEP))
TENSOR_MAP = checked(
    record(
        steps.TensorMap,
        name=TEXT,
        source=BUFFER,
        extents=EXPRESSIONS,
        strides=EXPRESSIONS,
        box=sequence(integer(1, 256)),
        swizzle=one_of({span: span for span in (0, 32, 64, 128)}),
    ),
    lambda described: len(described.extents) == len(described.box) == len(described.strides) + 1,
    "as many extents as box sizes, and one stride fewer",
)
ARGUMENT = variants(
    "kind", buffer=_tagged_name(Buffer, "name", BUFFER), scalar=_tagged_name(Var, "name", SCALAR), tensor_map=TENSOR_MAP
)
NAMES = record(steps.Names, buffers=sequence(TEXT), scalars=sequence(TEXT))
STEP: Codec = variants(
    "step",
    allocate=with_derived(
        record(steps.Allocate, buffer=BUFFER, length=EXPRESSION, zeroed=FLAG),
        result=lambda step: step.result and BUFFER.write(step.result),
    ),
    alias=record(steps.Alias, buffer=BUFFER, source=BUFFER),
    release=record(steps.Release, buffer=BUFFER),
    define=record(steps.Define, scalar=SCALAR, value=EXPRESSION),
    read=record(
        steps.Read,
        scalar=SCALAR,
        buffer=checked(BUFFER, lambda buffer: buffer.element.kind <= Kind.INTEGER, "a buffer of integers or of bool"),
        index=EXPRESSION,
    ),
    check=record(steps.Check, condition=EXPRESSION, message=TEXT, values=EXPRESSIONS),
    launch=record(
        steps.Launch,
        kernel=checked(TEXT, lambda name: name.isascii() and name.isprintable(), "a name in ASCII"),
        blocks=EXPRESSION,
        threads=integer(1, MAX_BLOCK_THREADS),
        shared_bytes=integer(0, 2**31 - 1),
        arguments=sequence(ARGUMENT),
    ),
    branch=record(steps.Branch, condition=EXPRESSION, if_true=STEPS, if_false=STEPS),
    loop=record(steps.Loop, count=EXPRESSION, test=STEPS, condition=EXPRESSION, body=STEPS, warning=TEXT),
    prepare=with_derived(
        record(steps.Prepare, body=STEPS),
        reads=lambda step: NAMES.write(step.reads),
        keeps=lambda step: NAMES.write(step.keeps),
        scratch=lambda step: list(step.scratch),
    ),
    **LIBRARY_STEPS,
)


def _is_storable(decl: TensorDecl) -> bool:
    """Whether the levels hold each dimension exactly once, in formats that suit them."""
    levels = decl.encoding.levels
    axes = [level.axis for level in levels]
    for dimension in range(decl.rank):
        match [axis for axis in axes if axis.dimension == dimension]:
            case [encodings.Whole()]:
                continue
            case [encodings.Diagonal(_, base)] if encodings.Whole(base) in axes:
                continue
            case [encodings.BlockOf(_, size), other] if other == encodings.WithinBlock(dimension, size):
                continue
            case [other, encodings.BlockOf(_, size)] if other == encodings.WithinBlock(dimension, size):
                continue
        return False
    return all(level.axis.dimension < decl.rank and _suits(level, level is levels[-1]) for level in levels)


def _suits(level: encodings.Level, is_last: bool) -> bool:
    match level.format:
        case formats.Dense():
            return not isinstance(level.axis, encodings.Diagonal)
        case formats.Sliced():
            return is_last
        case formats.Structured(kept, group):
            return kept <= group and level.axis == encodings.WithinBlock(level.axis.dimension, group)
    return True


AXIS = variants(
    "kind",
    whole=record(encodings.Whole, dimension=DIMENSION),
    floordiv=record(encodings.BlockOf, dimension=DIMENSION, size=POSITIVE),
    mod=record(encodings.WithinBlock, dimension=DIMENSION, size=POSITIVE),
    diagonal=record(encodings.Diagonal, dimension=DIMENSION, base=DIMENSION),
)
FORMAT = deferred(
    lambda: variants(
        "kind",
        **{word: record(type(each)) for word, each in formats.SPELLINGS.items() if not fields(each)},
        compressed=record(formats.Compressed, loose=FLAG),
        structured=record(formats.Structured, kept=POSITIVE, group=POSITIVE),
        sliced=record(formats.Sliced, height=optional(POSITIVE)),
    )
)
WIDTH = one_of({width: width for width in (8, 16, 32, 64)})
LEVELS = sequence(record(encodings.Level, axis=AXIS, format=FORMAT, unique=FLAG, ordered=FLAG))
ENCODING = record(encodings.Encoding, levels=LEVELS, position_width=WIDTH, coordinate_width=WIDTH)
_DECLARATION = checked(
    record(TensorDecl, name=TEXT, type=TYPE, shape=EXPRESSIONS, encoding=ENCODING),
    _is_storable,
    "levels that store each dimension once, in formats that suit them",
)


DECLARATION = with_derived(
    _DECLARATION,
    buffers=lambda decl: {BUFFER.write(buffer): EXPRESSION.write(length) for buffer, length in decl.buffers().items()},
)
OPERAND = checked(
    DECLARATION,
    lambda decl: decl.dtype in ELEMENT_TYPES and all(isinstance(extent, Const | Var) for extent in decl.shape),
    "a type that a spec can name, and a number or a name for each extent",
)


def _data() -> Codec:
    from sparsec.manifest.data_schema import DATA  # It needs NumPy, which a program without constants does not.

    return DATA


DATA = deferred(_data)


@dataclass(frozen=True)
class _Constant:
    decl: TensorDecl
    data: Tensor | Array


def _lower_constants(constants: Mapping[TensorDecl, Tensor | Array]) -> list[_Constant]:
    return [_Constant(decl, data) for decl, data in constants.items()]


CONSTANT = checked(
    record(_Constant, tensor=DECLARATION, data=DATA),
    lambda constant: constant.decl.shape == tuple(map(Const, constant.data.shape)),
    "data of the tensor's shape",
)
_MANIFEST = record(
    Manifest,
    name=TEXT,
    chip=optional(checked(TEXT, re.compile("sm_[0-9]{2,3}[af]?").fullmatch, 'a chip such as "sm_80"')),
    arguments=sequence(OPERAND),
    results=sequence(DECLARATION),
    steps=STEPS,
    origin=origin(DATA),
    constants=mapped(sequence(CONSTANT), _lower_constants, lambda read: {each.decl: each.data for each in read}),
)
MANIFEST = with_derived(_MANIFEST, sizes=lambda manifest: list(manifest.sizes))
