"""Whether what is prepared for a sweep will serve many of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sparsec.ir.control import AssignSlab, ForLoop
from sparsec.ir.loop import LevelWalk
from sparsec.ir.node import Node, Tree, children_in, find, walk
from sparsec.ir.program import Program
from sparsec.ir.scalar import FALSE, Const, Expr, Var, all_of
from sparsec.ir.steps import Alias, Define, Prepare, Read, Step, Steps
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.ir.tensor import Access, Assign, Repeat
from sparsec.passes.base import Remarks
from sparsec.passes.sweeps.lifetimes import changed
from sparsec.passes.sweeps.turns import trip_count
from sparsec.passes.sweeps.wavefronts.slicing import Source

_FEWEST_ROUNDS = 32
"""A CPU's inspection and copy take as long as ten to twenty sweeps in order."""


@dataclass(frozen=True)
class Reuse:
    """For a loop of the program, before which the steps in `before` run."""

    program: Program
    loop: ForLoop
    before: Steps
    remarks: Remarks
    may_bind: bool

    def of(self, sources: Iterable[Source], label: str) -> Expr:
        """Holds if they follow from constants, bound arguments and what many rounds of a loop leave alone."""
        arguments: dict[TensorDecl, None] = {}
        for origin in (each for source in sources for each in self._origins(source, self.before)):
            if origin.owner is None:
                return FALSE
            tensor, is_pattern = origin.owner.tensor, origin.owner.depth is not None
            if not self._is_repeated(tensor):
                if (argument := self._argument(tensor, is_pattern, frozenset())) is None:
                    return FALSE
                arguments[argument] = None
        free = sorted(arguments.keys() - self.program.constants.keys(), key=lambda each: each.name)
        for tensor in () if self.may_bind else free:
            why = f"this program is not compiled for binding {tensor.name}"
            self.remarks.declined(label, why, unless_bound=tensor.name)
        return all_of(tensor.is_bound > 0 if self.may_bind else FALSE for tensor in free)

    def follows_from(self, buffer: Buffer, sources: Iterable[Source]) -> bool:
        """Whether the buffer lasts if those do. An operand is bound as a whole."""
        theirs = {each for source in sources for each in self._origins(source, self.before)}
        owners = {each.owner.tensor for each in theirs if each.owner}
        whole = (each for each in owners if self._is_repeated(each) or not self._writers(each))
        return theirs.union(*(each.buffers() for each in whole)).issuperset(self._origins(buffer, self.before))

    def _origins(self, source: Source, steps: Steps) -> Iterator[Buffer]:
        """The buffers from outside the steps that it follows from. One without an owner is new each time."""
        for place, step in reversed(list(enumerate(steps))):
            if source in (made := set(_defined(step))):
                if not isinstance(step, Alias | Define | Read | Prepare):
                    yield Buffer(source.name, source.type.element if isinstance(source, Var) else source.element)
                    return
                for read in set(_mentioned(step)) - made:
                    yield from self._origins(read, steps[:place])
                return
        if isinstance(source, Buffer):
            yield source

    def _is_repeated(self, tensor: TensorDecl) -> bool:
        loops = (each for each in walk(self.program.steps) if isinstance(each, Repeat | ForLoop))
        rounds = 1
        for loop in loops:
            if any(each is self.loop for each in walk(loop.body)) and tensor.name not in changed(loop):
                count = loop.count if isinstance(loop, Repeat) else trip_count(loop.start, loop.stop, loop.step)
                rounds *= int(count.value.real) if isinstance(count, Const) else _FEWEST_ROUNDS
        return rounds >= _FEWEST_ROUNDS

    def _writers(self, tensor: TensorDecl) -> list[Assign | AssignSlab]:
        statements = (each for each in walk(self.program.steps) if isinstance(each, Assign | AssignSlab))
        return [each for each in statements if each.target == tensor]

    def _argument(self, tensor: TensorDecl, is_pattern: bool, seen: frozenset[TensorDecl]) -> TensorDecl | None:
        """The argument or constant that it always shares this part with."""
        writers = [each for each in self._writers(tensor) if not (is_pattern and _keeps_pattern(each))]
        if tensor in self.program.arguments or tensor in self.program.constants:
            return None if writers else tensor
        match writers:
            case [Assign(_, indices, Access(source, subscripts), drops_zeros=False)] if subscripts == indices:
                is_alias = (source.encoding, source.shape) == (tensor.encoding, tensor.shape)
                if is_alias and (is_pattern or source.dtype is tensor.dtype) and tensor not in seen:
                    return self._argument(source, is_pattern, seen | {tensor})
        return None


def _keeps_pattern(statement: Assign | AssignSlab) -> bool:
    return isinstance(statement, AssignSlab) and statement.keeps_pattern


def _defined(tree: Tree) -> Iterator[Node]:
    for step in find(tree, Step):
        yield from children_in(step, step.defines)
        if isinstance(step, Assign):
            yield from (*step.target.buffers(), *step.target.stored_counts())


def _mentioned(tree: Tree) -> Iterator[Source]:
    for node in walk(tree):
        if isinstance(node, Buffer | Var):
            yield node
        elif isinstance(node, Access):
            yield from node.tensor.buffers()
        elif isinstance(node, LevelWalk):
            yield from node.tensor.pattern_buffers()
