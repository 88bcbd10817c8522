"""Where an expression can be present, as far as the spec alone tells."""

import operator
from dataclasses import dataclass

from tests.whole_programs.syntax import (
    Apply,
    Fold,
    Index,
    Literal,
    Order,
    Read,
    Size,
    Stored,
    TopK,
    Turn,
    free_indices,
    reads,
)

_DIVISIONS = ("/", "floordiv", "mod")
_AT_ZERO = {
    "+": operator.add,
    "-": operator.sub,
    "min": min,
    "max": max,
    "or": max,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


@dataclass(frozen=True)
class Reach:
    """For a value that is absent here and there."""

    sparse_along: frozenset
    within: frozenset = frozenset()
    """The subscripts of the sparse operands that must all be present."""
    is_reduced: bool = False


EVERYWHERE, NOWHERE = "everywhere", "nowhere"


def both(first, second):
    if NOWHERE in (first, second):
        return NOWHERE
    if EVERYWHERE in (first, second):
        return second if first == EVERYWHERE else first
    along, within = first.sparse_along | second.sparse_along, first.within | second.within
    return Reach(along, within, first.is_reduced or second.is_reduced)


def either(first, second):
    if EVERYWHERE in (first, second):
        return EVERYWHERE
    if NOWHERE in (first, second):
        return second if first == NOWHERE else first
    along, within = first.sparse_along & second.sparse_along, first.within & second.within
    return Reach(along, within, first.is_reduced or second.is_reduced)


def presence(expr, of, everywhere, both, either):
    """The rule for an `Apply`, in any algebra: `of` gives an operand's presence."""
    op, operands = expr.op, expr.operands
    variables = [operand for operand in operands if not isinstance(operand, Literal)]
    if op == "select":
        return either(both(of(operands[0]), of(operands[1])), of(operands[2]))
    if op in ("**", "pow"):
        return of(operands[0]) if isinstance(operands[1], Literal) and operands[1].value > 0 else everywhere
    if op in ("exp", "log", "cos", "sigmoid", "not") or (op in _DIVISIONS and isinstance(operands[0], Literal)):
        return everywhere
    if op in _DIVISIONS or len(operands) == 1:
        return of(operands[0])
    if op in ("*", "and"):
        return both(of(variables[0]), of(variables[-1]))
    if _AT_ZERO[op](*(operand.value if isinstance(operand, Literal) else 0 for operand in operands)):
        return everywhere
    return either(of(variables[0]), of(variables[-1]))


def reach(expr, tensors):
    match expr:
        case None | Size() | Index() | Turn():
            return EVERYWHERE
        case Literal(value):
            return EVERYWHERE if value else NOWHERE
        case Read(name) | Stored(name):
            along = frozenset(free_indices(expr))
            return Reach(along, frozenset(["".join(sorted(along))])) if tensors[name].is_sparse else EVERYWHERE
        case Order(op, indices, computed):
            return Reach(frozenset(indices)) if op == "==" and not computed else EVERYWHERE
        case TopK():
            return reach(expr.where, tensors)
        case Fold("sum" | "any", indices, body, where):
            terms = both(reach(body, tensors), reach(where, tensors))
            if not isinstance(terms, Reach):
                return terms
            # A summed index is not the outer one of the same name.
            within = frozenset(each for each in terms.within if not set(each) & set(indices))
            return Reach(terms.sparse_along - set(indices), within, True)
        case Fold():
            return EVERYWHERE
        case Apply():
            return presence(expr, lambda operand: reach(operand, tensors), EVERYWHERE, both, either)


def _assigned_reach(statement, tensors):
    found = both(reach(statement.value, tensors), reach(statement.where, tensors))
    return found if statement.op == "=" else either(found, reach(statement.target, tensors))


def is_sparse_value(statement, tensors):
    """The manual's "Encodings of temporaries"."""
    found, indices = _assigned_reach(statement, tensors), set(statement.indices)
    if not indices or not isinstance(found, Reach):
        return False
    return not found.is_reduced or indices in map(set, found.within) or len(found.sparse_along) > 1


def drops_zeros(statement, tensors):
    """Whether a sparse target stores only the nonzeros of the value."""
    found = _assigned_reach(statement, tensors)
    names = [read.name for read in reads(statement.value, statement.where)] + [statement.name] * (statement.op != "=")
    if any(tensors[name].is_padded for name in names):
        return True
    if statement.scatters or found == NOWHERE:
        return False
    return found == EVERYWHERE or not set(statement.bare) <= found.sparse_along
