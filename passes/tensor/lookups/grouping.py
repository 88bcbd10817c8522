"""Tables of keys. Each is a sparse `bool` matrix whose rows are the groups, so loops walk it as they walk any other."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from sparsec.diagnostics import warn_at
from sparsec.ir.encodings import Whole, coo, dense, in_order
from sparsec.ir.formats import Dense
from sparsec.ir.monoids import Monoid
from sparsec.ir.naming import spelled
from sparsec.ir.node import Node, find, rewrite
from sparsec.ir.notation import format_expr
from sparsec.ir.presence import is_always_present
from sparsec.ir.program import Program
from sparsec.ir.scalar import (
    TRUE,
    ZERO,
    Binary,
    BinaryOp,
    Expr,
    Select,
    all_of,
    conjuncts_of,
    equal,
    maximum,
    product,
    select,
)
from sparsec.ir.steps import Prepare, Step, Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.subscripts import Destination
from sparsec.ir.support import sparse_patterns
from sparsec.ir.tensor import Access, Assign, Index, Reduction, Where, ZeroFilled, free_indices
from sparsec.ir.types import DType
from sparsec.passes.analysis.layouts import temporary
from sparsec.passes.analysis.presence import absence_matters
from sparsec.passes.base import Remarks
from sparsec.passes.builder import Names
from sparsec.passes.schedule.bits import GOLDEN_RATIO
from sparsec.passes.sparsify.costs import CostModel
from sparsec.passes.sparsify.ordering import Plan
from sparsec.passes.tensor.estimates import plans_for, total_cost
from sparsec.passes.tensor.lookups.matches import Match, matches_in

_CLEAR_GAIN = 16
"""A table must save this many times what it takes to make. Else the loops can do without a sweep already."""


@dataclass(frozen=True)
class _Table:
    """`assign` makes it, and `lookup` holds wherever the match does. Buckets are numbered by `bucket`, if it hashes."""

    match: Match
    assign: Assign
    lookup: Access
    bucket: Index | None = None


@dataclass(frozen=True)
class Grouping:
    program: Program
    names: Names
    remarks: Remarks
    is_quiet: bool = False

    def steps(self, statement: Assign) -> Steps:
        """The statement, after the tables that it gains from."""
        before: list[Step] = []
        # A dense scatter goes to its places, unless its sums must have a fixed order.
        scatters = not statement.target.is_sparse and not self.program.target.deterministic
        tried = {each for each in matches_in(statement) if scatters and find(each.probing, Destination)}
        while matches := [each for each in matches_in(statement) if each not in tried]:
            cost = self._cost(statement)
            tables = [self._table(match, statement) for match in matches]
            costs = {table: self._cost(_looking_up(statement, table)) for table in tables}
            best = min(costs, key=costs.__getitem__)
            if not self._pays(best, statement, cost, costs[best]):
                break
            tried |= {match for match in matches if match.condition == best.match.condition}
            if _scatters(best.match, statement):  # With its rows in order, the other subscripts are only read.
                tried |= {it for it in matches if _scatters(it, statement) and set(it.keyed) & set(best.match.keyed)}
            keys, how = ", ".join(format_expr(pair.key) for pair in best.match.pairs), "a hash of " * bool(best.bucket)
            self.remarks.applied(statement.label, f"{_listed(best.match.keyed)} is grouped by {how}{keys}")
            before.append(Prepare((best.assign,)))
            shared = self._by_groups(statement, best, before)
            if best.bucket and shared == statement and not self.is_quiet:
                self._note_pairs(statement, best.match)
            statement = _looking_up(shared, best)
        if not before:
            self.remarks.declined(statement.label, "its loops need no table of keys")
        return *before, statement

    def _pays(self, table: _Table, statement: Assign, without: float, with_it: float) -> bool:
        """A CPU builds a sparse result's rows faster than it sorts their terms. On a GPU, a sort has no long row."""
        making = self._cost(table.assign)
        if statement.target.is_sparse and not table.bucket:
            if self.program.target.subgroup == 1:
                return with_it + making < without or self._spares_sort(table, statement)
            if _scatters(table.match, statement) and self._sorts(statement):
                return False
        return without - with_it >= _CLEAR_GAIN * making

    def _spares_sort(self, table: _Table, statement: Assign) -> bool:
        """Whether it lists each row's elements, which bring several terms each. The model takes it for too long."""
        others = self._plans(_looking_up(statement, table))
        by_rows = (it for it in others if it.scatters_by_rows and it.outer[:1] == table.match.probing)
        has_all_rows = table.assign.target.encoding.levels[0].format == Dense()
        inner = (len(it.outer) - len(it.statement.indices) - len(table.match.keyed) for it in by_rows)
        return has_all_rows and any(count > 0 for count in inner) and self._sorts(statement)

    def _sorts(self, statement: Assign) -> bool:
        plans = self._plans(statement)
        return any(it.places_terms and it.scatters and not (it.is_sorted or it.scatters_by_rows) for it in plans)

    def _plans(self, statement: Assign) -> list[Plan]:
        return plans_for(statement, CostModel(statement), self.program)

    def _note_pairs(self, statement: Assign, match: Match) -> None:
        """Sparsification takes a table's rows to be short, but there may be few groups, and large ones."""
        pairs = f"each pair of {_listed(match.keyed)} and {_listed(match.probing)} with equal keys"
        self.remarks.costs[statement.label] = f"a step for {pairs}"
        both = {*match.keyed, *match.probing}
        if operand := next(
            (each for each in sparse_patterns(statement.value) if both <= set(free_indices(each))), None
        ):
            text = f"{spelled(statement.label)} visits {pairs}, also where {spelled(operand.tensor.name)} has no entry"
            hint = (
                "sum the operand's entries apart, and the other terms one index at a time, which is done once a group"
            )
            warn_at(statement.span, f"{text}, and so costs the squares of the groups' sizes", hint)

    def _cost(self, statement: Assign) -> float:
        return total_cost(self._plans(statement))

    def _table(self, match: Match, statement: Assign) -> _Table:
        name = self.names.fresh("groups")
        if match.is_direct:
            indices, value = (*match.probing, *match.keyed), Where(match.condition, TRUE)
            lookup = temporary(name, value, indices, replace(statement, indices=()), sparse=True)
            if len(match.probing) == 1 and len(match.keyed) > 1:  # Few of a group's members share an index.
                encoding = lookup.tensor.encoding
                rows = (
                    encoding.levels[0],
                    *(replace(it, axis=Whole(n + 1)) for n, it in enumerate(coo(len(match.keyed)).levels)),
                )
                lookup = replace(lookup, tensor=replace(lookup.tensor, encoding=replace(encoding, levels=rows)))
            return _Table(match, Assign(lookup.tensor, indices, value, statement.label), lookup)
        # One more bucket stays empty, for those who need to find nothing.
        bucket = Index(self.names.fresh("bucket"), _buckets(match) + 1)
        indices, value = (bucket, *match.keyed), Where(equal(_bucket_of_key(match), bucket), TRUE)
        table = TensorDecl(name, DType.BOOL, tuple(index.extent for index in indices), in_order(range(len(indices)), 1))
        lookup = Access(table, (_hashed((pair.probe for pair in match.pairs), match), *match.keyed))
        return _Table(match, Assign(table, indices, value, statement.label), lookup, bucket)

    def _by_groups(self, statement: Assign, table: _Table, before: list[Step]) -> Assign:
        """Where all of a group get the same from a reduction, work that out once, and not for each pair of them.

        That is done for the least key in each bucket. Few groups share a bucket, and those still walk it.
        """
        match, bucket = table.match, table.bucket
        if bucket is None or len(match.pairs) > 1:
            return statement
        comparison, probed = match.pairs[0].comparison, table.lookup.subscripts[0]
        is_left = set(free_indices(comparison.left)) == set(match.keyed)
        key, probe = (comparison.left, comparison.right) if is_left else (comparison.right, comparison.left)
        member = Access(table.assign.target, table.assign.indices)
        least = self._dense("least", key, (bucket,))
        is_least = equal(replace(least, subscripts=(probed,)), probe)
        totals: list[Step] = []

        def once(node: Node) -> Node:
            if not isinstance(node, Reduction) or comparison not in (conditions := conjuncts_of(node.condition)):
                return node
            rest = replace(node, condition=all_of(each for each in conditions if each != comparison))
            if not _is_shared(rest, match) or absence_matters(node, statement):
                return node
            total = self._dense(statement.target.name, node, (bucket, *free_indices(rest)))
            of_group = replace(rest, condition=member & equal(key, least) & rest.condition)
            totals.append(Assign(total.tensor, (bucket, *free_indices(rest)), of_group, statement.label))
            walked = replace(table.lookup, subscripts=(select(is_least, bucket.extent - 1, probed), *match.keyed))
            others = replace(node, condition=walked & node.condition)
            return Select(is_least, replace(total, subscripts=(probed, *free_indices(rest))), ZeroFilled(others))

        shared = rewrite(statement, once)
        if totals:
            finding = Assign(least.tensor, (bucket,), Reduction(Monoid.MIN, match.keyed, key, member), statement.label)
            before += [Prepare((finding,)), *totals]
            self.remarks.applied(statement.label, "each group is reduced once")
        return shared

    def _dense(self, hint: str, value: Expr, indices: tuple[Index, ...]) -> Access:
        shape = tuple(index.extent for index in indices)
        return Access(TensorDecl(self.names.fresh(hint), value.type.element, shape, dense(len(shape))), indices)


def _scatters(match: Match, statement: Assign) -> bool:
    """Whether the keys say where the terms of a sparse result go."""
    own = set(statement.indices)
    return statement.target.is_sparse and own.issuperset(match.probing) and own.isdisjoint(match.keyed)


def _is_shared(rest: Reduction, match: Match) -> bool:
    """Whether only the key picks the terms, and the totals of all buckets take no more room than an operand."""
    others = set(free_indices(rest))
    dense_ones = (set(free_indices(access)) for access in find(rest, Access) if not access.tensor.is_sparse)
    fits = not others or any(each >= {*others, *match.keyed} for each in dense_ones)
    return fits and set(match.keyed) <= set(rest.indices) and set(match.probing).isdisjoint((*others, *rest.indices))


def _looking_up(statement: Assign, table: _Table) -> Assign:
    """The statement with the table in each condition that has the match. Hashes can collide, so their tests stay."""
    comparisons = [pair.comparison for pair in table.match.pairs]

    def narrowed(condition: Expr) -> Expr:
        parts = [_in_alternatives(part, narrowed) for part in conjuncts_of(condition)]
        has_table = any(access.tensor == table.lookup.tensor for access in sparse_patterns(condition))
        if has_table or not set(comparisons) <= set(parts):
            return condition if parts == conjuncts_of(condition) else all_of(parts)
        return all_of([table.lookup, *(part for part in parts if table.bucket or part not in comparisons)])

    def changed(node: Node) -> Node:
        if not isinstance(node, Where | Reduction) or (condition := narrowed(node.condition)) == node.condition:
            return node
        new = replace(node, condition=condition)
        return ZeroFilled(new) if is_always_present(node) and not is_always_present(new) else new

    value = rewrite(statement.value, changed)
    hides_zeros = statement.drops_zeros or not statement.target.is_sparse
    return replace(statement, value=value.operand if isinstance(value, ZeroFilled) and hides_zeros else value)


def _in_alternatives(condition: Expr, change: Callable[[Expr], Expr]) -> Expr:
    if isinstance(condition, Binary) and condition.op is BinaryOp.OR:
        return replace(condition, left=change(condition.left), right=change(condition.right))
    return condition


def _buckets(match: Match) -> Expr:
    return maximum(product(index.extent for index in match.keyed), 1)


def _bucket_of_key(match: Match) -> Expr:
    return _hashed((pair.key for pair in match.pairs), match)


def _hashed(numbers: Iterable[Expr], match: Match) -> Expr:
    """Multiplying carries each bit upwards, so the upper half is folded down first, and taken last."""
    mixed: Expr = ZERO
    for number in numbers:
        mixed = (mixed + (number ^ (number >> 32))) * GOLDEN_RATIO
    return ((mixed >> 32) & 0x7FFFFFFF) % _buckets(match)


def _listed(indices: Iterable[Index]) -> str:
    return ", ".join(index.name for index in indices)
