"""Runs a program on dense NumPy arrays. It shares no code with sparsec."""

from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import reduce

import numpy as np

from tests.whole_programs import intervals
from tests.whole_programs.inference import tensors_of
from tests.whole_programs.intervals import Range, exactly, zero
from tests.whole_programs.presence import EVERYWHERE, drops_zeros, presence, reach
from tests.whole_programs.syntax import (
    COMPARISONS,
    PLACES,
    SIZE_OF,
    TYPES,
    Apply,
    Assign,
    Break,
    Fold,
    For,
    If,
    Index,
    Literal,
    Order,
    Read,
    Repeat,
    Size,
    Stored,
    TopK,
    Turn,
    conjuncts,
    expressions,
    factors,
    free_indices,
    is_static,
    reads,
    statements,
)
from tests.whole_programs.type_rules import BOOL, Typing

TRUE, FALSE = exactly(True), exactly(False)
_MOST_TURNS = 10_000


@dataclass(frozen=True)
class Value:
    """Both are ranges: a presence that rounding or padding leaves open runs from false to true."""

    range: Range
    present: Range = TRUE

    def map(self, function):
        shape = np.broadcast_shapes(*(part.shape for both in vars(self).values() for part in vars(both).values()))
        return Value(*(both.map(lambda part: function(np.broadcast_to(part, shape))) for both in vars(self).values()))


@dataclass(frozen=True)
class Expectation:
    results: dict | None
    """None if the run must fail, or if rounding decides a branch, a subscript or how many rounds a loop runs."""
    is_reproducible: bool
    """Whether no order of a sum or product, no padding and no sign of a zero had a say."""
    errors: tuple = ()
    """If the run must fail: patterns, one of which its message matches."""


class _Undecided(Exception):
    pass


class _Failure(Exception):
    pass


class _Exit(Exception):
    pass


def both(a, b):
    return Range(a.low & b.low, a.high & b.high)


def either(a, b):
    return Range(a.low | b.low, a.high | b.high)


def negation(a):
    return Range(~a.high, ~a.low)


def _where(present, values):
    return Value(intervals.select(present, values, zero(values.dtype)), present)


def _padding(encoding, listed):
    """All that a padded tensor may store for these entries."""
    rows, columns = np.indices(listed.shape)
    groups = columns - rows if encoding == "dia" else rows // 2 * listed.shape[1] + columns // 2
    return np.isin(groups, groups[listed])


def _kept(tensor, value, only_nonzeros=False):
    """What a tensor holds once it is given the value."""
    if not tensor.is_sparse:
        return Value(value.range)
    present = value.present
    if only_nonzeros or tensor.is_padded or tensor.type == "bool":
        present = both(present, intervals.truth(value.range))
    if tensor.is_padded:
        present = Range(present.low, _padding(tensor.encoding, value.present.high))
    return Value(value.range, present)


def expect(program, data):
    run = _Run(tensors_of(program), data)
    try:
        with np.errstate(all="ignore"):
            run.check_static_subscripts(program.body)
            run.block(program.body)
    except _Failure:
        return Expectation(None, False, tuple(run.errors))
    except _Undecided:
        return Expectation(None, False)
    return Expectation({name: run.values[name] for name in program.results}, run.is_reproducible)


class _Run:
    def __init__(self, tensors, data):
        self.tensors, self.sizes, self.values = tensors, data.sizes, {}
        self.counters, self.errors, self._branches = {}, [], []
        self.is_reproducible = not any(tensor.is_padded for tensor in tensors.values())
        for name, tensor in tensors.items():
            shape = [self.sizes[size] for size in tensor.sizes]
            nothing = np.zeros(shape, TYPES[tensor.type]), np.zeros(shape, bool)
            self.values[name] = _kept(tensor, Value(*map(exactly, data.operands.get(name, nothing))))

    def check_static_subscripts(self, body):
        """These fail before anything runs, whatever guards them."""
        for statement in statements(body):
            for access in reads(*expressions(statement), getattr(statement, "target", None)):
                for subscript, size in zip(access.subscripts, self.tensors[access.name].sizes, strict=True):
                    if is_static(subscript):
                        places = self._scope([], "".join(free_indices(subscript))).integer(subscript).low
                        if np.any((places < 0) | (places >= self.sizes[size])):
                            self.errors.append("subscript")
        self._stop_on_errors()

    def _stop_on_errors(self):
        if self.errors:
            raise _Failure

    def _scope(self, exprs, indices="", target=None):
        return _Scope(self, Typing(self.tensors, exprs, target), indices)

    def _decided(self, value):
        self._stop_on_errors()
        if not value.is_exact:
            raise _Undecided
        return value.low.item()

    def _holds(self, condition):
        return condition is None or self._decided(self._scope([condition]).condition(condition).range)

    def block(self, body):
        for statement in body:
            match statement:
                case Assign():
                    self._assign(statement)
                case Break():
                    raise _Exit
                case If(condition, taken, otherwise):
                    self._branches.append(statement)
                    try:
                        self.block(taken if self._holds(condition) else otherwise)
                    finally:
                        self._branches.pop()
                case Repeat() | For():
                    with suppress(_Exit):
                        (self._repeat if isinstance(statement, Repeat) else self._for)(statement)

    def _repeat(self, loop):
        for _ in range(loop.count):
            if not self._holds(loop.condition):
                return
            self.block(loop.body)

    def _for(self, loop):
        bounds = [self._scope([]).integer(bound) for bound in loop.exprs]
        self.errors += ["step"] * (len(bounds) == 3 and bool(bounds[2].is_zero))
        turns = range(*map(self._decided, bounds))
        if turns[_MOST_TURNS:]:
            raise _Undecided
        for self.counters[loop.counter] in turns:
            self.block(loop.body)

    def _assign(self, statement):
        target = self.tensors[statement.name]
        typing = Typing(self.tensors, [statement.value, statement.where], target.type)
        scope = _Scope(self, typing, statement.summed + "".join(dict.fromkeys(statement.bare)))
        type_ = typing.of_statement(statement.value)
        holds = scope.holds(statement.where)
        value = scope.under(holds).value(statement.value, type_, statement.summed)
        value = value if statement.where is None else _where(both(value.present, holds), value.range)
        if statement.computed:
            self.values[statement.name] = self._updated(statement, scope, holds, value, type_)
            return
        self._stop_on_errors()
        if statement.op != "=":
            value = _combined(statement.op, scope.value(statement.target, type_), value)
        value = self._narrowed(statement, value).map(lambda part: np.broadcast_to(part, scope.shape))
        self.values[statement.name] = _kept(target, value, drops_zeros(statement, self.tensors))

    def _narrowed(self, statement, value):
        # Storing wraps, but an empty extreme of the target's own type gives that type's identity.
        is_extreme = isinstance(statement.value, Fold) and statement.value.op in ("min", "max") and statement.op == "="
        is_own = is_extreme and isinstance(statement.value.body, Read)
        saturates = is_own and self.tensors[statement.value.body.name].type == "i8"
        return Value(intervals.cast(value.range, TYPES[self.tensors[statement.name].type], saturates), value.present)

    def _updated(self, statement, scope, holds, value, type_):
        """The target of a slab or a scatter, afterwards."""
        target, whole = self.tensors[statement.name], self.values[statement.name].map(np.asarray)
        shape, fixed = whole.range.low.shape, [not free_indices(each) for each in statement.subscripts]
        places, slab = [], []
        for subscript, extent, is_fixed in zip(statement.subscripts, shape, fixed, strict=True):
            # It is open whether a `where` that holds nowhere excuses the place of a slab.
            guard = Range(holds.low, np.True_) if is_fixed else holds
            place = scope.under(guard).place(statement.name, subscript, extent)
            slab.append(int(place.flat[0]) if is_fixed else slice(None))
            places += [] if is_fixed else [place]
        self._stop_on_errors()
        old = whole.map(lambda part: part[tuple(slab)])
        start = Value(intervals.cast(old.range, TYPES[type_]), old.present)
        if statement.scatters:
            self.is_reproducible &= not type_.startswith("f")
            value = _scattered(statement.op, start, value, places, scope.shape, holds)
        elif statement.op != "=":
            value = _combined(statement.op, start, value)
        value = self._narrowed(statement, value)
        value = Value(value.range, self._listed(statement, old, value))

        def merged(outside, inside):
            outside = outside.copy()
            outside[tuple(slab)] = inside
            return outside

        halves = zip(vars(whole).values(), vars(value).values(), strict=True)
        return _kept(target, Value(*(Range(*map(merged, vars(a).values(), vars(b).values())) for a, b in halves)))

    def _listed(self, statement, old, value):
        """Which elements of its slab a sparse target lists."""
        own = Stored(statement.name, statement.indices, statement.computed)
        asks = statement.where == own if statement.op == "=" else own in conjuncts(statement.where)
        branches = [branch for branch in self._branches if own in conjuncts(branch.condition)]
        if not statement.scatters and (asks or any(branch.body[0] is statement for branch in branches)):
            return old.present
        nonzeros = both(value.present, intervals.truth(value.range))
        if not statement.scatters and not statement.bare:
            # One element is dense along no index, and how much a compiler can prove of a branch is open.
            return Range(nonzeros.low, value.present.high | (old.present.high & bool(branches)))
        return nonzeros if drops_zeros(statement, self.tensors) else value.present


def _combined(op, old, value):
    return Value(intervals.binary(op[0], old.range, value.range), either(old.present, value.present))


def _scattered(op, old, value, places, points, holds):
    """Add up the values at all points by their places. Under `+=`, an old value is one more term."""
    shape, dtype = old.range.low.shape, old.range.dtype
    homes = np.broadcast_to(np.ravel_multi_index(places, shape), points).ravel()
    order = np.flatnonzero(np.broadcast_to(holds.high, points))
    order = order[np.argsort(homes[order])]
    homes = homes[order]
    columns = 1 + np.arange(len(homes)) - np.searchsorted(homes, homes)
    first = old if op != "=" else Value(zero(dtype), FALSE)
    value = Value(intervals.unary("neg", value.range), value.present) if op == "-=" else value

    def table(start, terms):
        rows = np.zeros((np.prod(shape), columns.max(initial=0) + 1), terms.dtype)
        rows[:, 0], rows[homes, columns] = np.ravel(start), np.broadcast_to(terms, points).ravel()[order]
        return rows.reshape(*shape, -1)

    halves = zip(vars(first).values(), vars(value).values(), strict=True)
    terms, present = (Range(*map(table, vars(a).values(), vars(b).values())) for a, b in halves)
    total = intervals.extreme("max", terms) if dtype.kind == "b" else intervals.total(terms, False)
    return Value(total, intervals.extreme("max", present))


class _Scope:
    """Evaluates at all points of some indices. A reduction's indices are new leading axes."""

    def __init__(self, run, typing, indices, guard=TRUE):
        self._run, self._typing, self._indices = run, typing, indices
        self._guard = guard
        """Where expressions are evaluated, so that a subscript out of range is an error."""
        self.shape = tuple(run.sizes[SIZE_OF[index]] for index in indices)
        # Reversed, so that a reduction's index hides an outer one of the same name.
        self._grid = dict(reversed(list(zip(indices, np.indices(self.shape, sparse=True), strict=True))))

    def under(self, condition):
        scope = copy(self)
        scope._guard = both(self._guard, condition)
        return scope

    def _within(self, indices):
        return _Scope(self._run, self._typing, indices + self._indices, self._guard)

    def holds(self, where):
        return TRUE if where is None else self.condition(where).range

    def integer(self, expr):
        scope = copy(self)
        scope._typing = Typing(self._run.tensors, [expr], "i64")
        return scope.value(expr, "i64").range

    def place(self, name, subscript, extent):
        if isinstance(subscript, Index):
            return self._grid[subscript.indices]
        places = self.integer(subscript)
        if np.any(~places.is_exact & self._guard.high):
            raise _Undecided
        is_outside = (places.low < 0) | (places.low >= extent)
        if np.any(fails := is_outside & self._guard.low):
            values = np.broadcast_to(places.low, fails.shape)[fails]
            # Which is the first is plain only along one index, and where every guard is known.
            is_plain = sum(length > 1 for length in fails.shape) < 2 and np.all(self._guard.is_exact)
            shown = (
                "|".join(map(str, set(values[:1] if is_plain else values))) if np.all(self._guard.is_exact) else ".*"
            )
            self._run.errors.append(rf"{name}\S* is ({shown})\b")
        elif np.any(is_outside & self._guard.high):
            raise _Undecided
        return np.clip(places.low, 0, extent - 1)

    def _read(self, access):
        extents = (self._run.sizes[size] for size in self._run.tensors[access.name].sizes)
        places = tuple(self.place(access.name, *pair) for pair in zip(access.subscripts, extents, strict=True))
        return self._run.values[access.name].map(lambda part: part[places])

    def _applied(self, expr, operands, values):
        of = dict(zip(map(id, expr.operands), operands, strict=True))
        present = presence(expr, lambda operand: of[id(operand)].present, TRUE, both, either)
        return _where(present, values) if expr.op in ("*", "/") else Value(values, present)

    def condition(self, expr):
        match expr:
            case Read():
                value = self._read(expr)
                return Value(intervals.truth(value.range), value.present)
            case Stored():
                return Value(*[self._read(expr).present] * 2)
            case Order(op, _, computed):
                holds = intervals.compare(op, *map(self.integer, expr.subscripts))
                return Value(holds, holds if op == "==" and not computed else TRUE)
            case TopK(index, count, key, where):
                fewest, most, counts = self._ranks(index, key, where, "argmax")
                count = self.integer(count)
                holds = both(
                    counts.range, Range((most < count.low) & count.is_exact, (fewest < count.low) | ~count.is_exact)
                )
                is_total = reach(where, self._run.tensors) == EVERYWHERE
                return Value(holds, TRUE if is_total else Range(holds.low, counts.present.high))
            case Apply("isnan", (operand,)):
                value = self.value(operand, self._typing.of_comparison(operand))
                return Value(intervals.is_nan(value.range), value.present)
            case Apply("and" | "or" as op, (left, right)):
                first = self.condition(left)
                second = self.under(first.range if op == "and" else negation(first.range)).condition(right)
                return self._applied(
                    expr, [first, second], (both if op == "and" else either)(first.range, second.range)
                )
            case Fold():
                return self._fold(expr, "bool", False)
            case Apply("bool", (operand,)):
                value = self.value(operand, self._typing.of_comparison(operand))
                return Value(intervals.truth(value.range), value.present)
            case Apply(op, sides) if op in COMPARISONS:
                operands = [self.value(side, self._typing.of_comparison(*sides)) for side in sides]
                return self._applied(expr, operands, intervals.compare(op, *(each.range for each in operands)))
        operands = [self.condition(operand) for operand in expr.operands]
        function = {"*": both, "not": negation}[expr.op]
        return self._applied(expr, operands, function(*(each.range for each in operands)))

    def value(self, expr, type_, summed="", is_factor=False):
        """`summed` has the indices of the sum that `expr` is the term of."""
        dtype, typing = TYPES[type_], self._typing

        def converted(value):
            return Value(intervals.cast(value.range, dtype), value.present)

        if typing.kind(expr) == BOOL:
            return converted(self.condition(expr))
        match expr:
            case Literal(number):
                return Value(exactly(dtype(number)), TRUE if number else FALSE)
            case Size(name):
                return Value(exactly(dtype(self._run.sizes[name])))
            case Index(index):
                return Value(exactly(self._grid[index].astype(dtype)))
            case Turn(name):
                return Value(exactly(np.int64(self._run.counters[name]).astype(dtype)))
            case Read():
                return converted(self._read(expr))
            case Fold(op) if op in PLACES:
                return converted(Value(self._best_place(expr)))
            case Apply("floordiv" | "mod") if type_.startswith("f"):
                return converted(self.value(expr, "i64"))
            case Fold("sum", _, body) if typing.kind(body) == BOOL:
                return converted(self._fold(expr, "i64", False))
            case Fold():
                return self._fold(expr, type_, is_factor or bool(summed))
            case Apply(op, (operand,)) if op in TYPES:
                inner = self.value(operand, typing.inside_cast(operand, op))
                return converted(Value(intervals.cast(inner.range, TYPES[op]), inner.present))
            case Apply("*"):
                return self._product(expr, type_, summed)
            case Apply("select", (condition, first, second)):
                test = self.condition(condition)
                arms = self.under(test.range).value(first, type_), self.under(negation(test.range)).value(second, type_)
                operands = [test, *arms]
                return self._applied(expr, operands, intervals.select(*(each.range for each in operands)))
        operands = [self.value(operand, type_) for operand in expr.operands]
        if expr.op == "/" and np.any(operands[1].range.may_be_zero & ~operands[0].range.is_zero):
            self._run.is_reproducible = False
        function = intervals.unary if len(operands) == 1 else intervals.binary
        return self._applied(expr, operands, function(expr.op, *(each.range for each in operands)))

    def _product(self, expr, type_, summed):
        parts = factors(expr)
        values = [self.value(part, type_, is_factor=True) for part in parts]
        product = reduce(lambda a, b: intervals.binary("*", a, b), (value.range for value in values))
        moves = len(parts) > 2 or any(
            (isinstance(part, Fold) and part.op == "sum") or not set(summed) <= free_indices(part) for part in parts
        )
        if product.dtype.kind == "f" and (moves or summed):
            product = intervals.reassociated(product, [value.range for value in values], moves)
            self._run.is_reproducible = False
        presences = [value.present for part, value in zip(parts, values, strict=True) if not isinstance(part, Literal)]
        return _where(reduce(both, presences), product)

    def _ranks(self, index, key, where, op):
        """The fewest and the most points along `index` that may come before each, and whether it counts."""
        found = []
        for scope in (self, self._within(index)):
            counts = Value(TRUE) if where is None else scope.condition(where)
            keys = scope.under(counts.range).value(key, self._typing.of_comparison(key)).range
            if op == "argmin":
                flip = np.negative if keys.dtype.kind == "f" else np.invert
                keys = Range(flip(keys.high), flip(keys.low), keys.wild)
            found.append((keys, counts, scope._grid[index]))
        (own, counts, place), (others, rivals, theirs) = found
        before = both(intervals.outranks(others, own, theirs < place), rivals.range)
        return (*((end & (theirs != place)).sum(0) for end in (before.low, before.high)), counts)

    def _best_place(self, fold):
        inner = self._within(fold.indices)
        fewest, most, counts = inner._ranks(fold.indices, fold.body, fold.where, fold.op)
        surely, maybe = np.broadcast_arrays(counts.range.low & (most == 0), counts.range.high & (fewest == 0))
        places = np.where(surely.any(0), surely.argmax(0), -1)
        return Range(places, places, maybe.any(0) & ~surely.any(0))

    def _fold(self, fold, type_, is_factor):
        inner, op, count = self._within(fold.indices), fold.op, len(fold.indices)
        counts = inner.holds(fold.where)
        inner = inner.under(counts)

        def lined_up(part):
            """With the terms of each element along the last axis."""
            shape = inner.shape[:count] + (1,) * len(self.shape)
            part = np.broadcast_to(part, np.broadcast_shapes(part.shape, shape))
            return np.moveaxis(part.reshape(-1, *part.shape[count:]), 0, -1)

        is_logic = op in ("any", "all")
        body = inner.condition(fold.body) if is_logic else inner.value(fold.body, type_, fold.indices * (op == "sum"))
        if op in ("sum", "any"):
            terms = (body if fold.where is None else _where(both(body.present, counts), body.range)).map(lined_up)
            is_total = all(reach(part, self._run.tensors) == EVERYWHERE for part in fold.parts)
            present = TRUE if is_total else intervals.extreme("max", terms.present)
            if op == "any":
                return Value(intervals.extreme("max", terms.range), present)
            self._run.is_reproducible &= not type_.startswith("f")
            return Value(intervals.total(terms.range, is_factor), present)
        values = intervals.select(counts, body.range, exactly(_identity(op, body.range.dtype)))
        terms = Value(values, either(body.present, negation(counts))).map(lined_up)
        if op != "prod":
            return Value(intervals.extreme("max" if op == "max" else "min", terms.range))
        self._run.is_reproducible &= not type_.startswith("f")
        return Value(_where(intervals.extreme("min", terms.present), intervals.running_product(terms.range)).range)


def _identity(op, dtype):
    if op in ("prod", "all"):
        return dtype.type(1)
    least, greatest = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return dtype.type(least if op == "max" else greatest)
