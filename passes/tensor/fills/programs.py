"""A program's statements in turn, each reading the temporaries that earlier ones left split."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

from sparsec.ir.control import targets_in
from sparsec.ir.encodings import dense
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import Node, children, find, map_children
from sparsec.ir.program import Program
from sparsec.ir.scalar import Expr
from sparsec.ir.steps import Step, Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.support import support
from sparsec.ir.tensor import REPEAT_LABEL, Access, Assign, Index, Reduction, Repeat, Stored, free_indices
from sparsec.passes.analysis.layouts import dense_extents
from sparsec.passes.analysis.liveness import Live, live_at_end, live_before, live_between_rounds, reads, writes
from sparsec.passes.base import Remarks
from sparsec.passes.builder import Names
from sparsec.passes.step_builder import StepBuilder
from sparsec.passes.tensor.fills.rewriting import Rewriting
from sparsec.passes.tensor.fills.statement_writer import StatementWriter, swept_indices
from sparsec.passes.tensor.fills.temporaries import SplitTemporary, split_temporary
from sparsec.passes.tensor.products import all_products


@dataclass(frozen=True)
class _Held:
    """`origins` are the statement that assigned it, and those of the split temporaries that it maps one to one."""

    temporary: SplitTemporary
    origins: frozenset[Assign]


_Temporaries = dict[str, _Held]


def with_fills_closed(program: Program, remarks: Remarks) -> Steps:
    """That a temporary is needed whole after all shows only further on, so this may start again."""
    whole: dict[Assign, str] = {}
    while True:
        attempt = _Attempt(program, Remarks(remarks.pass_name), frozenset(whole), Names(program))
        steps, _ = attempt.block(program.steps, {}, live_at_end(program))
        if not attempt.needed_whole:
            break
        whole |= attempt.needed_whole
    for statement, reason in whole.items():
        if not statement.target.is_sparse:
            remarks.declined(statement.label, f"it is stored whole, since {reason}")
    remarks.entries += attempt.remarks.entries
    return steps


@dataclass
class _Attempt:
    program: Program
    remarks: Remarks
    whole: frozenset[Assign]
    names: Names
    needed_whole: dict[Assign, str] = field(default_factory=dict)

    @cached_property
    def _changing(self) -> set[str]:
        given = [tensor.name for tensor in (*self.program.arguments, *self.program.constants)]
        values = Counter(given + [target.name for target in targets_in(self.program)])
        return {name for name, count in values.items() if count > 1}

    @cached_property
    def _dense_extents(self) -> set[Expr]:
        return dense_extents(self.program.declared)

    def block(
        self, steps: Steps, scope: _Temporaries, live: Live, carried: Live = frozenset()
    ) -> tuple[Steps, _Temporaries]:
        """`live` are the tensors that are needed after the steps. Only the `carried` ones may be left split."""
        scope, written = dict(scope), list[Step]()
        last_writers = {name: place for place, step in enumerate(steps) for name in writes(step) & live - carried}
        for place, step in enumerate(steps):
            if isinstance(step, Assign):
                written += self._statement(step, scope, is_kept=last_writers.get(step.target.name) == place)
            elif isinstance(step, Repeat):
                written += self._repeat(step, scope, live_before(steps[place + 1 :], live))
            else:
                self._need_whole(
                    scope, reads(step) | writes(step), "a statement that another pass has rewritten reads it"
                )
                written.append(step)
        self._need_whole(scope, frozenset(last_writers), "it is needed whole after its repeat")
        return tuple(written), scope

    def _need_whole(self, scope: _Temporaries, names: Live, reason: str) -> None:
        for name in sorted(names & scope.keys()):
            self.needed_whole |= dict.fromkeys(scope[name].origins, reason)

    def _repeat(self, repeat: Repeat, scope: _Temporaries, live: Live) -> Steps:
        between_rounds = live_between_rounds(repeat, live)
        before, count = self._number(repeat.count, scope)
        entering = {name: scope.pop(name) for name in sorted(writes(repeat) & scope.keys())}
        carried = between_rounds | live_before(repeat.body, between_rounds)
        carriers = {name: self._carrier(held) for name, held in entering.items() if name in carried}
        scope |= carriers
        before += self._carrying(entering, carriers)
        body, leaving = self.block(repeat.body, scope, between_rounds, frozenset(carriers))
        body += self._carrying(leaving, carriers)
        if repeat.condition is None:
            return *before, replace(repeat, count=count, body=body)
        holds = self._scalar(repeat.condition)
        (testing, condition), (again, _) = (self._number(repeat.condition, scope, holds) for _ in range(2))
        return *before, *testing, replace(repeat, count=count, condition=condition, body=body + again)

    def _carrier(self, held: _Held) -> _Held:
        carrier = held.temporary.carrier(self.names)
        self._changing.update(access.tensor.name for access in find(carrier.fill, Access))
        return replace(held, temporary=carrier)

    def _carrying(self, scope: _Temporaries, carriers: _Temporaries) -> Steps:
        """Hand the temporaries on to the next round."""
        steps: Steps = ()
        for name, carrier in carriers.items():
            if name in scope and scope[name].temporary.can_be_carried:
                steps += scope[name].temporary.copied_to(carrier.temporary)
            else:
                self._need_whole(
                    carriers, frozenset({name}), "a round of its repeat gives it no fill that is one number"
                )
        return steps

    def _scalar(self, value: Expr) -> TensorDecl:
        return TensorDecl(self.names.fresh(REPEAT_LABEL), value.type.element, (), dense(0))

    def _number(self, value: Expr, scope: _Temporaries, holder: TensorDecl | None = None) -> tuple[Steps, Expr]:
        """A repeat's count or condition, and the steps that it needs."""
        statement = Assign(holder or self._scalar(value), (), value, REPEAT_LABEL)
        steps = self._statement(statement, scope, is_kept=True)
        return ((), value) if steps == (statement,) else (steps, Access(statement.target, ()))

    def _statement(self, written: Assign, scope: _Temporaries, is_kept: bool) -> Steps:
        uses = [access for access in find(written, Access) if access.tensor.name in scope]
        statement = map_children(written, lambda part: _reading(part, scope)) if uses else written
        split = None
        if not is_kept and written not in self.whole and (written.drops_zeros or not written.target.is_sparse):
            rewriting = self._with_reductions_closed(statement, stores_target=False)
            split = rewriting.attempt(lambda: split_temporary(rewriting, self._changing))
        if split is None:
            rewriting = self._with_reductions_closed(statement, stores_target=True)
            rewriting.finish()
        for use in uses:
            if reason := _obstacle(use, rewriting) or _sums_again(
                use, scope[use.tensor.name].temporary, written, rewriting
            ):
                self._need_whole(scope, frozenset({use.tensor.name}), f"{written.label} {reason}")
        mapped = [scope[use.tensor.name].origins for use in uses if _is_outside_reductions(use, written)]
        scope.pop(written.target.name, None)
        if split:
            scope[written.target.name] = _Held(split, frozenset({written}).union(*mapped))
            self.remarks.applied(written.label, "only its entries are stored, and its readers know its fill")
        for text in dict.fromkeys(rewriting.changes):
            self.remarks.applied(written.label, text)
        for text in dict.fromkeys(rewriting.obstacles):
            self.remarks.declined(written.label, text)
        return rewriting.writer.steps.steps

    def _with_reductions_closed(self, statement: Assign, stores_target: bool) -> Rewriting:
        steps = StepBuilder(self.names, statement.label)
        rewriting = Rewriting(
            self.program, StatementWriter(steps, statement, self._dense_extents, stores_target), statement
        )
        rewriting.close_reductions()
        return rewriting


def _reading(node: Node, scope: _Temporaries) -> Node:
    match node:
        case Stored(access) if access.tensor.name in scope:
            return scope[access.tensor.name].temporary.stored_at(access)
        case Access(tensor) if tensor.name in scope:
            return scope[tensor.name].temporary.at(node)
    return map_children(node, lambda child: _reading(child, scope))


def _obstacle(use: Access, rewriting: Rewriting) -> str | None:
    """Why the statement is better off with the temporary stored whole."""
    statement, indices = rewriting.statement, set(free_indices(use))
    if any(free_indices(subscript) and not isinstance(subscript, Index) for subscript in use.subscripts):
        return "reads it at computed subscripts"
    if len(indices) > 1 and rewriting.writer.is_swept(indices):
        return "sweeps it anyway"
    if use.tensor.is_sparse and statement.target.is_sparse and not statement.drops_zeros:
        return "takes its entries" if swept_indices(statement.indices, support(statement.value)) else None
    return None


def _sums_again(use: Access, temporary: SplitTemporary, written: Assign, rewriting: Rewriting) -> str | None:
    """A fill that holds a sum must be multiplied out by each reader, or else it would be computed again and again."""
    if not temporary.summed:
        return None
    outer = (each for each in all_products(written.value) if each.total.monoid is Monoid.SUM)
    as_factor = sum(factor == use for product in outer for factor in product.factors)
    is_left = any(index in temporary.summed for each in find(rewriting.statement, Reduction) for index in each.indices)
    return "would compute its fill at every point" if is_left or as_factor < find(written, Access).count(use) else None


def _is_outside_reductions(use: Access, node: Node) -> bool:
    return node == use or (
        not isinstance(node, Reduction) and any(_is_outside_reductions(use, child) for child in children(node))
    )
