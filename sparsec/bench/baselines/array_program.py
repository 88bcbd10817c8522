"""A whole program, run by an array library."""

from __future__ import annotations

import math
import operator
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sparsec.bench.baselines.array_expressions import Translator
from sparsec.bench.baselines.terms import Algebra, ArrayLibrary, Term, Unsuited
from sparsec.ir.control import AssignSlab, Break, ForLoop, IfElse
from sparsec.ir.encodings import CSC, CSR, dense
from sparsec.ir.node import find
from sparsec.ir.program import Program
from sparsec.ir.scalar import TRUE, evaluate
from sparsec.ir.steps import Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.tensor import Access, Assign, Repeat, free_indices
from sparsec.ir.types import DType
from sparsec.runtime.storage.operands import constant, listed
from sparsec.tensor import Array, Tensor, index_type

_PATIENCE = 10
"""The seconds that one loop may take."""


class ArrayProgram:
    """Operands are converted once, here, to the library's format and to the type in which they are used.

    Raises `Unsuited` if the library has no such operations, or if dense arrays would not fit.
    """

    def __init__(
        self, library: ArrayLibrary, program: Program, inputs: Mapping[str, Tensor | Array], sizes: Mapping[str, int]
    ) -> None:
        self._library, self._results, self._sizes = library, program.results, sizes
        self._given = dict(program.constants) | {decl: inputs[decl.name] for decl in program.arguments}
        self._assigned = {statement.target for statement in find(program.steps, Assign)}
        declared = [decl for decl in (*self._given, *program.results) if not decl.is_sparse]
        largest = max((math.prod(self._shape(decl)) * max(decl.dtype.bytes, 8) for decl in declared), default=0)
        self._algebra = Algebra(library, sizes, largest)
        self._translator = Translator(self._algebra, self._read, self._read_pattern)
        self._operands: dict[tuple[TensorDecl, DType], Any] = {}
        self._state: dict[str, Any] = {}
        self._body = self._sequence(program.steps)
        changing = [decl for decl in self._given if decl in self._assigned or decl in program.results]
        self._first_values = {decl.name: self._operand(decl, decl.dtype) for decl in changing}

    def run(self) -> None:
        self._state.update(self._first_values)
        self._body()

    def results(self) -> dict[str, Tensor | Array]:
        """Of one more run, on the host."""
        self.run()
        results: dict[str, Tensor | Array] = {}
        for decl in self._results:
            value = self._state[decl.name]
            value = value if self._library.xp is np else value.get()
            results[decl.name] = listed(value) if decl.is_sparse and decl.rank else np.asarray(value)
        return results

    def _shape(self, decl: TensorDecl) -> tuple[int, ...]:
        return tuple(evaluate(extent, self._sizes) for extent in decl.shape)

    def _is_sparse(self, decl: TensorDecl) -> bool:
        """A sparse vector is held dense, as the library's users would."""
        if self._library.sparse is not None and decl.is_sparse and decl.rank > 2:
            raise Unsuited(f"{decl.name} has rank {decl.rank}, and {self._library.name} multiplies only matrices")
        is_sparse = self._library.sparse is not None and decl.is_sparse and decl.rank == 2
        if is_sparse and (longest := max(self._shape(decl))) * 8 > self._library.most_bytes:
            raise Unsuited(f"{self._library.name} would need an offset for each of {longest:,} rows")
        if not is_sparse:
            self._algebra.require_room(self._shape(decl), decl.dtype)
        return is_sparse

    def _operand(self, decl: TensorDecl, dtype: DType) -> Any:
        if (decl, dtype) not in self._operands:
            xp, is_sparse = self._library.xp, self._is_sparse(decl)
            data, element = constant(decl, self._given[decl], {}), self._library.element(dtype, is_sparse)
            if not isinstance(data, Tensor):
                operand = xp.asarray(data.astype(element, copy=False))
            elif is_sparse:
                # SciPy keeps the width that it is given.
                coords = tuple(data.coords.astype(index_type(max(data.shape))))
                operand = self._matrix_type(decl)((data.values.astype(element), coords), data.shape)
            else:
                self._algebra.require_room(data.shape, dtype)
                operand = xp.zeros(data.shape, element)
                operand[tuple(xp.asarray(data.coords))] = xp.asarray(data.values.astype(element))
            self._operands[decl, dtype] = operand
        return self._operands[decl, dtype]

    def _matrix_type(self, decl: TensorDecl) -> Any:
        return getattr(self._library.sparse, "csc_array" if decl.encoding.levels == CSC.levels else "csr_array")

    def _read(self, access: Access, dtype: DType) -> Term:
        decl, state, indices = access.tensor, self._state, free_indices(access)
        is_sparse = self._is_sparse(decl)
        if decl not in self._assigned:
            operand = self._operand(decl, dtype)
            return Term(indices, lambda: operand, is_sparse)
        term = Term(indices, lambda: state[decl.name], is_sparse)
        widened = operator.methodcaller("astype", self._library.element(dtype, is_sparse))
        return term if dtype is decl.dtype else term.then(widened)

    def _read_pattern(self, access: Access) -> Term:
        """The pattern becomes an operand of its own, since the library may drop zeros."""
        decl = access.tensor
        if decl in self._assigned:
            raise Unsuited(f"{self._library.name} does not keep track of the zeros that {decl.name} stores")
        entries, pattern = constant(decl, self._given[decl], {}), replace(decl, dtype=DType.BOOL)
        assert isinstance(entries, Tensor)
        self._given[pattern] = Tensor(entries.coords, np.ones(len(entries.values), bool), entries.shape)
        return self._read(replace(access, tensor=pattern), DType.BOOL)

    def _sequence(self, steps: Steps) -> Callable[[], None]:
        """Checks of the sizes are left out: the generated code has passed them."""
        if any(isinstance(step, ForLoop | IfElse | Break | AssignSlab) for step in steps):
            raise Unsuited("a for, an if, a break or an assignment to a slab is not translated")
        actions = [
            self._assignment(step) if isinstance(step, Assign) else self._loop(step)
            for step in steps
            if isinstance(step, Assign | Repeat)
        ]

        def run() -> None:
            for action in actions:
                action()

        return run

    def _assignment(self, statement: Assign) -> Callable[[], None]:
        target, term, xp = statement.target, self._translator.term(statement.value), self._library.xp
        is_sparse = self._is_sparse(target)
        element = self._library.element(target.dtype, is_sparse)
        converts = isinstance(value := statement.value, Access) and value.tensor.encoding != target.encoding
        if converts and is_sparse and target.encoding.levels not in (CSR.levels, CSC.levels):
            raise Unsuited(f"it would keep {target.name} as csr, and so leave out the conversion")
        if term.is_sparse and not is_sparse:
            self._algebra.require_room(self._algebra.shape(term.indices), target.dtype)
            term = Term(term.indices, term.then(operator.methodcaller("toarray")).run)
        if not term.is_sparse:
            self._algebra.require_room(self._shape(target), target.dtype)
        term = self._algebra.spread(term, statement.indices)
        if is_sparse:
            term = term.then(partial(_as_matrix, self._matrix_type(target), element))
        else:
            is_row_major = target.encoding.levels == dense(target.rank).levels
            term = term.then(partial(xp.asarray, dtype=element, order="C" if is_row_major else "K"))
        state, run = self._state, term.run
        return lambda: state.__setitem__(target.name, run())

    def _loop(self, loop: Repeat) -> Callable[[], None]:
        count, holds = self._translator.term(loop.count).run, self._translator.term(loop.condition or TRUE).run
        body = self._sequence(loop.body)

        def run() -> None:
            deadline = time.monotonic() + _PATIENCE
            for _ in range(int(count())):
                if not holds():
                    break
                if time.monotonic() > deadline:
                    raise Unsuited(f"its loop took over {_PATIENCE} s")
                body()

        return run


def _as_matrix(matrix_type: Any, element: np.dtype[Any], value: Any) -> Any:
    if value.dtype != element:
        value = value.astype(element)
    return value if type(value) is matrix_type else matrix_type(value)
