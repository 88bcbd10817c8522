"""Draws programs that are dense in gathers, scatters, slabs, ordered loops, branches and ranks.

Most come from ordinary statements. An index that is replaced in one operand gives a gather, and on the left a scatter.
Replaced throughout by a counter, it gives a turn of a sweep.
"""

from contextlib import contextmanager
from dataclasses import replace

from tests.whole_programs.drawing import Drawer
from tests.whole_programs.inference import Unfit, tensors_of
from tests.whole_programs.syntax import (
    COMPARISONS,
    PLACES,
    SIZE_OF,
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
    Tensor,
    TopK,
    Turn,
    apply,
    expressions,
    reads,
    sizes_of,
    statements,
    substituted,
)
from tests.whole_programs.type_rules import BOOL, Typing, kind

_FUNCTIONS = ("erf", "sin", "cos", "floor", "ceil", "log1p", "expm1", "sign", "sigmoid", "real", "imag", "isnan")
ZERO, ONE, TWO = map(Literal, range(3))


def _last(size):
    return apply("-", Size(size), ONE)


class IrregularDrawer(Drawer):
    lengths = ((2, 3), (3, 4), (4, 2), (6, 0.3))

    def __init__(self, rng, without):
        super().__init__(rng, without)
        self._gathering = rng.choice([0.03, 0.12, 0.3])
        """The chance that an operand has computed subscripts."""
        self._fixed = {}
        """The value of each index that a counter or a slab stands for."""
        self._open = []
        """The loops and branches around the next statement, each with the statements before it."""

    def _productions(self):
        ordinary = {production: weight / 6 for production, weight in super()._productions().items()}
        own = {self._gather: 3, self._scatter: 4, self._slab: 2, self._for: 7, self._ranking: 2}
        return ordinary | own | {self._if: 1.2, self._repeat: 1}

    def _state(self, statement):
        if isinstance(statement, Assign):
            value, where = (substituted(expr, self._fixed) for expr in (statement.value, statement.where))
            statement = replace(substituted(statement, self._fixed), value=value, where=where)
        self._extend(body=statement)
        accesses = reads(*expressions(*statements([statement])), getattr(statement, "target", None))
        for name in dict.fromkeys(access.name for access in accesses if access.computed):
            if name in self._tensors and self._tensors[name].is_sparse:
                self._declare(name)
        self._tensors = tensors_of(replace(self._program, body=self._closed()))

    def _closed(self):
        """The program's statements, were every open block to end here."""
        body = self._program.body
        for start, head in reversed(self._open):
            body = (*body[:start], replace(head, body=body[start:])) if body[start:] else body
        return body

    def _block(self, head, *productions):
        """Draw a body for the head, and take it out of the program."""
        start = len(self._program.body)
        self._open.append((start, head))
        try:
            for production in productions:
                production()
        finally:
            self._open.pop()
        body = self._program.body
        self._program = replace(self._program, body=body[:start])
        return replace(head, body=body[start:])

    @contextmanager
    def _fixing(self, index, value):
        before, self._fixed = self._fixed, self._fixed | {index: value}
        try:
            yield
        finally:
            self._fixed = before

    def _declare(self, name):
        if name not in {tensor.name for tensor in (*self._program.arguments, *self._program.declared)}:
            self._extend(declared=self._tensors[name])

    def _argument(self, tensor):
        self._extend(arguments=tensor)
        self._tensors[tensor.name] = tensor
        return tensor.name

    # Subscripts

    def _pointer(self, indices, size, has_holes=False):
        """An element of an integer argument whose values lie within the size."""
        wanted = (sizes_of(indices), size, has_holes)
        fitting = [
            each.name for each in self._program.arguments if (each.sizes, each.points_into, each.has_holes) == wanted
        ]
        if fitting and self._chance(0.6):
            return Read(self._rng.choice(fitting), indices)
        type_, sizes = self._pick({"i32": 5, "i64": 4, "i8": 0.5}), sizes_of(indices)
        return Read(
            self._argument(
                Tensor(self._name(sizes), type_, sizes, self._encoding(sizes, type_, 0.08), size, has_holes)
            ),
            indices,
        )

    def _subscript(self, indices, size):
        """An integer on the indices that stays within the size, unless the data strays."""
        forms = {"pointer": 7, "nested": 1, "moved": 1.2, "argmax": 0.4 * (len(indices) < 2), "hashed": 0.4}
        if not indices:
            turns = [turn for index, turn in self._fixed.items() if SIZE_OF[index] == size]
            forms |= {"pointer": 3, "end": 3, "turn": 12 * bool(turns)}
        else:
            forms |= {"affine": 4, "window": 5 * (size == "M" and "M" not in sizes_of(indices))}
        match self._pick(forms):
            case "pointer":
                return self._pointer(indices, size)
            case "nested":
                between = self._pick({"i": 3, "m": 1})
                return self._pointer(between, size).at(self._subscript(indices, SIZE_OF[between]))
            case "moved":
                return self._moved(self._pointer(indices, size), size)
            case "argmax":
                own = self._indices_for(size, indices + "".join(self._fixed))
                return Fold(self._rng.choice(PLACES), own, self._plain_read(indices + own))
            case "hashed":
                return apply("mod", apply("i64", self._plain_read(indices)), Size(size))
            case "end":
                return self._rng.choice([ZERO, _last(size), apply("floordiv", Size(size), TWO)])
            case "turn":
                return self._rng.choice(turns)
            case "affine":
                total = Index(indices[0]) if len(indices) == 1 else apply("+", *map(Index, indices[:2]))
                if sizes_of(indices) == size:
                    return self._moved(total, size)
                return apply("mod", total, Size(size)) if self._chance(0.5) else apply("min", total, _last(size))
            case "window":
                first = apply("*", TWO, Index(indices[0])) if self._chance(0.4) else Index(indices[0])
                return apply("+", first, Index(indices[1]) if indices[1:] else ONE)

    def _moved(self, place, size):
        """Another place within the size."""
        after, before = apply("+", place, ONE), apply("-", place, ONE)
        return self._rng.choice(
            [
                apply("-", _last(size), place),
                apply("min", after, _last(size)),
                apply("max", before, ZERO),
                apply("mod", after, Size(size)),
                apply("mod", apply("*", place, Literal(3)), Size(size)),
                apply("floordiv", place, TWO),
            ]
        )

    def _subscripts(self, indices):
        """Sizes, and a subscript for each, that together use all the indices. At least one is computed."""
        groups = [indices] if len(indices) == 2 and self._chance(0.15) else list(indices)
        if not groups or (len(groups) == 1 and self._chance(0.25)):
            groups.insert(self._rng.randrange(2), self._rng.choice(["", indices]))
        computed = self._rng.choice([0, self._rng.randrange(len(groups))])
        pairs = []
        for place, group in enumerate(groups):
            if len(group) == 1 and place != computed and self._chance(0.65):
                pairs.append((SIZE_OF[group], Index(group)))
            else:
                size = self._pick({"N": 5, "M": 1.2})
                pairs.append((size, self._subscript(group, size)))
        return "".join(size for size, _ in pairs), [subscript for _, subscript in pairs]

    def _gathered(self, sizes, subscripts, type_=None):
        read = self._plain_read(self._indices_for(sizes), 0.75, type_)
        order = self._indices_for(sizes)
        return read.at(*(subscripts[order.index(index)] for index in read.indices))

    def _guarded(self, indices):
        """A condition, and an element that may be read only where it holds."""
        index = self._rng.choice(indices)
        size, fixed = SIZE_OF[index], self._fixed.get(index)
        if fixed is not None and self._chance(0.6):
            guard, place = Order(">", "__", (fixed, ZERO)), apply("-", fixed, ONE)
        else:
            size = self._pick({"N": 4, "M": 1})
            place = self._pointer(index, size, has_holes=True)
            guard = apply(">=", place, ZERO)
        sizes = "".join(size if each == index else SIZE_OF[each] for each in indices)
        return guard, self._gathered(sizes, [place if each == index else Index(each) for each in indices])

    # Expressions

    def _read(self, indices, reuse=0.8, type_=None):
        if len(indices) < 3 and len(set(indices)) == len(indices) and self._chance(self._gathering):
            return self._gathered(*self._subscripts(indices), type_)
        return self._plain_read(indices, reuse, type_)

    def _value(self, indices, depth):
        if depth <= 0:
            return super()._value(indices, depth)
        forms = {"ordinary": 12, "function": 2, "power": 1, "division": 0.8, "place": 0.5 * (len(indices) < 2)}
        match self._pick(forms | {"guarded": 1.0 * bool(indices), "index": 0.4 * bool(indices)}):
            case "function":
                return apply(self._rng.choice(_FUNCTIONS), self._value(indices, depth - 1))
            case "power":
                exponent = Literal(self._rng.choice([0, 1, 2, 2, 3, 5, -1, -2, 0.5, 1.5, 2.0]))
                exponent = self._operand(indices, 0) if self._chance(0.25) else exponent
                return apply(self._pick({"**": 3, "pow": 1}), self._value(indices, depth - 1), exponent)
            case "division":
                left, right = (self._integer(indices) for _ in range(2))
                right = Literal(self._rng.choice([1, 2, 3, 8, -1, -3])) if self._chance(0.5) else right
                return apply(self._rng.choice(["floordiv", "mod"]), left, right)
            case "place":
                return self._best_place(indices)
            case "guarded":
                return apply("select", *self._guarded(indices), self._operand(indices, 0))
            case "index":
                return apply(self._rng.choice("+*"), self._read(indices), Index(self._rng.choice(indices)))
        return super()._value(indices, depth)

    def _integer(self, indices):
        read = self._read(indices, 0.4, self._pick({"i32": 3, "i64": 3, "i8": 1}))
        return read if self._tensors[read.name].type[0] == "i" else apply("i32", read)

    def _key(self, indices):
        """What a rank goes by, and the condition for taking part."""
        read = self._read(indices)
        key = self._rng.choice([read, read, apply("abs", read), apply("neg", read)])
        key = self._value(indices, 1) if self._chance(0.2) else key
        return key, self._pattern(read) if self._chance(0.4) else self._condition(indices) if self._chance(
            0.3
        ) else None

    def _best_place(self, kept):
        own = self._indices_for(self._pick({"N": 5, "M": 1, "D": 1}), kept + "".join(self._fixed))
        return Fold(self._rng.choice(PLACES), own, *self._key(own + kept if self._chance(0.2) else kept + own))

    def _topk(self, indices):
        index = indices[-1] if self._chance(0.8) else indices[0]
        if index in self._fixed:
            raise Unfit
        others = indices.replace(index, "")[: self._rng.randrange(2)]
        count = (
            self._pointer(others, "N") if self._chance(0.25) else Literal(self._rng.choice([0, 1, 1, 2, 2, 3, 5, 40]))
        )
        return TopK(index, count, *self._key(indices))

    def _condition(self, indices):
        if indices and self._chance(0.05):
            return self._topk(indices)
        if indices and self._chance(0.07):
            guard, read = self._guarded(indices)
            test = self._comparison(read, indices)
            return apply("and", guard, test) if self._chance(0.6) else apply("or", apply("not", guard), test)
        if indices and self._chance(0.06):
            index = self._rng.choice(indices)
            others = indices.replace(index, "")[:1]
            return Order(self._rng.choice(["==", *COMPARISONS]), "").at(
                self._subscript(others, SIZE_OF[index]), Index(index)
            )
        return super()._condition(indices)

    # Statements

    def _gather(self):
        indices = self._shape()[:2]
        if indices and self._chance(0.3):
            guard, value = self._guarded(indices)
        else:
            guard, value = None, self._gathered(*self._subscripts(indices))
        if self._chance(0.5):
            value = apply(self._pick({"*": 4, "+": 1, "max": 0.5}), value, self._plain_read(indices))
        if indices and self._chance(0.35):
            own = self._rng.choice(indices)
            return self._assign(indices.replace(own, ""), Fold(self._pick({"sum": 4, "max": 1}), own, value, guard))
        return self._assign(indices, value, guard)

    def _scatter(self):
        indices = self._pick({"m": 4, "i": 3, "md": 2, "ij": 2, "im": 1, "mde": 0.7})
        guard = self._condition(indices) if self._chance(0.2) else None
        if indices == "mde":
            corners = self._pointer("md", "N")
            sizes, subscripts = "NN", [corners, replace(corners, indices="me")]
        elif self._chance(0.2):
            place = self._pointer(indices[0], "N", has_holes=True)
            sizes, subscripts, guard = (
                "N" + sizes_of(indices[1:]),
                [place, *map(Index, indices[1:])],
                apply(">=", place, ZERO),
            )
        else:
            sizes, subscripts = self._subscripts(indices)
        value = self._value(indices, self._chance(0.4)) if self._chance(0.8) else self._operand(indices, 0)
        self._store(sizes, subscripts, value, guard)

    def _store(self, sizes, subscripts, value, where=None):
        fitting = [name for name in self._recent if self._tensors[name].sizes == sizes]
        if fitting and self._chance(0.55):
            name, op = self._rng.choice(fitting), self._pick({"=": 2, "+=": 4, "-=": 1})
        else:
            tensor = self._new_tensor(sizes)
            self._extend(declared=tensor)
            self._tensors[tensor.name], name, op = tensor, tensor.name, self._pick({"=": 5, "+=": 1})
        self._update(Read(name, "").at(*subscripts), op, value, where)

    def _update(self, target, op, value, where=None):
        tensor = self._tensors[target.name]
        if Typing(self._tensors, [value]).kind(value) > kind(tensor.type) and self._is_declared(tensor):
            value = apply(tensor.type, value)
        op = "=" if kind(tensor.type) == BOOL else op
        self._state(Assign(target.name, target.indices, value, where, op, target.computed))
        self._recent = [*(each for each in self._recent if each != target.name), target.name]

    def _is_declared(self, tensor):
        return tensor in (*self._program.arguments, *self._program.declared)

    def _slab(self):
        indices = self._pick({"i": 3, "ij": 4, "id": 1, "im": 1})
        index = self._rng.choice(indices)
        with self._fixing(index, self._subscript("", SIZE_OF[index])):
            self._pick({self._part: 3, self._in_pattern: 1})(indices)

    def _part(self, indices=None):
        """Assign the part of a tensor that the fixed indices pick."""
        if indices is None:
            indices = self._rng.choice(list(self._fixed))
            if self._chance(0.5):
                indices += self._indices_for(self._pick({"N": 4, "D": 2, "M": 0.5}), indices)
                indices = indices[::-1] if self._chance(0.2) else indices
        value, where = self._value(indices, self._chance(0.7)), self._condition(indices) if self._chance(0.25) else None
        if self._open and self._chance(0.25):
            self._assign(indices, value, where, reassign=0)
        else:
            self._store(sizes_of(indices), map(Index, indices), value, where)

    def _in_pattern(self, indices=None):
        indices = indices or self._row()
        target = self._sparse(indices)
        where, op = Stored(target.name, target.indices), self._pick({"=": 2, "+=": 1, "-=": 2})
        if self._chance(0.15 if op == "=" else 0.6):
            where = apply("and", self._condition(indices), where)
        self._update(target, op, self._value(indices, 1), where)

    def _sparse(self, indices):
        """A tensor whose pattern can be asked for."""
        sizes = sizes_of(indices)
        fitting = [self._tensors[name] for name in self._recent if self._tensors[name].sizes == sizes]
        fitting = [tensor.name for tensor in fitting if tensor.is_sparse and not tensor.is_padded]
        if not fitting or self._chance(0.15):
            encoding = self._pick({"csr": 8, "csc": 2, "coo": 1, "dcsr": 1, "ell": 0.3}) if sizes[1:] else "sparse"
            fitting = [self._argument(Tensor(self._name(sizes), self._any_type(), sizes, encoding))]
            self._recent.insert(0, fitting[0])
        return Read(self._rng.choice(fitting), indices)

    def _ranking(self):
        if self._chance(0.5):
            kept = self._pick({"i": 4, "": 1, "m": 1})
            best = self._best_place(kept)
            place = self._assign(kept, best, reassign=0)
            if self._chance(0.5):
                value = self._gathered(sizes_of(best.indices), [place])
                self._assign(kept, value, apply(">=", place, ZERO) if self._chance(0.85) else None)
            return
        indices = self._pick({"ij": 5, "im": 2, "id": 1, "i": 2})
        top = self._topk(indices)
        value = top.key if self._chance(0.6) else self._value(indices, 0)
        top = apply("and", self._condition(indices), top) if self._chance(0.2) else top
        if self._chance(0.25):
            self._assign(indices[:-1], Fold("sum", indices[-1], value, top))
        else:
            self._assign(indices, value, top)

    # Control

    def _inner(self):
        """A production for the body of a loop or a branch."""
        loops = sum(isinstance(head, For | Repeat) for _, head in self._open)
        weights = {self._elementwise: 1, self._contraction: 0.7, self._scatter: 1, self._slab: 0.7, self._ranking: 0.4}
        weights |= {self._if: 1.5 * (len(self._open) < 3), self._exit: 1.0 * bool(loops), self._for: 1.5 * (loops < 2)}
        if self._fixed:
            weights |= {self._part: 4, self._in_pattern: 1.5, self._recurrence: 3, self._carry: 2, self._solve: 4}
            weights |= {self._push: 2, self._entries: 3 * (loops < 2), self._elimination: 1.5 * (loops < 2)}
        return self._pick(weights)

    def _inners(self):
        return [self._inner_statement] * self._pick({1: 5, 2: 3, 3: 0.7})

    def _inner_statement(self):
        length = len(self._program.body)
        for _ in range(5):
            if len(self._program.body) == length:
                self._attempt(self._inner())

    def _bounds(self, size):
        whole, last = Size(size), _last(size)
        outer = [turn for index, turn in self._fixed.items() if SIZE_OF[index] == size]
        forms = {"rising": 8, "falling": 3, "late": 1.5, "strided": 1.5, "data": 1.5, "past": 0.15}
        match self._pick(forms | {"triangle": 15 * bool(outer)}):
            case "rising":
                return (whole,)
            case "falling":
                return last, Literal(self._rng.choice([-1, -1, 0])), Literal(self._rng.choice([-1, -1, -1, -2]))
            case "late":
                return ONE, whole
            case "strided":
                step = apply("+", self._pointer("", size), Literal(self._rng.choice([0, 1, 1, 1])))
                return (
                    Literal(self._rng.randrange(2)),
                    whole,
                    step if self._chance(0.3) else Literal(self._rng.choice([2, 3])),
                )
            case "data":
                ends = self._subscript("", size), self._subscript("", size)
                return self._rng.choice([ends, ends[:1], (ends[0], whole), (*ends, Literal(-1))])
            case "past":
                return (apply("+", whole, ONE),)
            case "triangle":
                turn = self._rng.choice(outer)
                after, before = apply("+", turn, ONE), apply("-", turn, ONE)
                return self._rng.choice(
                    [(turn,), (turn,), (after, whole), (before, Literal(-1), Literal(-1)), (ZERO, after, TWO)]
                )

    def _for(self, *productions, size=None):
        size = size or self._pick({"N": 8, "M": 1, "D": 0.7})
        index = self._indices_for(size, "".join(self._fixed))
        head = For(f"{index}0", self._bounds(size), ())
        turn = Turn(head.counter)
        with self._fixing(index, self._pointer(index, size).at(turn) if self._chance(0.1) else turn):
            loop = self._block(head, *(productions or self._inners()))
        self._state(loop)

    def _repeat(self):
        self._state(self._block(Repeat(self._pick({1: 1, 2: 3, 3: 2}), ()), *self._inners()))

    def _test(self):
        indices = "".join(self._rng.sample(list(self._fixed), self._rng.randint(0, len(self._fixed))))[:2]
        if self._fixed and self._chance(0.25):
            turn = self._rng.choice(list(self._fixed.values()))
            return apply("==", apply("mod", turn, Literal(self._rng.choice([2, 3]))), ONE)
        test = self._condition(indices) if self._chance(0.7) else self._comparison(self._fold(indices[:1], 0), "")
        return substituted(test, self._fixed)

    def _if(self):
        branch = self._block(If(self._test(), ()), *self._inners())
        if self._chance(0.5):
            # The other arm is drawn after the first, so that it may use what that one names.
            start = len(self._program.body)
            self._state(branch)
            other = self._block(If(branch.condition, ()), self._if if self._chance(0.15) else self._inner_statement)
            self._program = replace(self._program, body=self._program.body[:start])
            branch = replace(branch, otherwise=other.body)
        self._state(branch)

    def _exit(self):
        self._state(
            self._block(
                If(self._test(), ()), *[self._inner_statement] * self._chance(0.3), lambda: self._state(Break())
            )
        )

    # The turns of a sweep

    def _row(self):
        """The innermost fixed index, and a free one of its size."""
        index = list(self._fixed)[-1]
        return index + self._indices_for(SIZE_OF[index], "".join(self._fixed))

    def _columns(self):
        return self._indices_for("D", "".join(self._fixed)) if self._chance(0.2) else ""

    def _state_of(self, indices):
        """A tensor that has a value, which the loop goes on to change."""
        read = self._plain_read(indices, 0.6)
        return Read(read.name, read.indices)

    def _recurrence(self):
        index = self._row()[0]
        state, turn, size = self._state_of(index + self._columns()), self._fixed[index], SIZE_OF[index]
        step = self._rng.choice("--+")
        near = apply(step, turn, Literal(self._pick({1: 4, 2: 1})))
        if self._chance(0.5):
            guard = Order(">=", "__", (near, ZERO)) if step == "-" else Order("<", "__", (near, Size(size)))
            earlier = apply("select", guard, substituted(state, {index: near}), self._literal())
        else:
            earlier = substituted(state, {index: self._subscript(index, size)})
        value = apply(
            self._pick({"+": 3, "-": 1, "max": 1, "min": 1, "*": 0.5}), earlier, self._operand(state.indices, 1)
        )
        self._update(state, self._pick({"=": 3, "+=": 1}), value)

    def _carry(self):
        indices = self._row()[: self._rng.randint(1, 2)]
        value = self._value(indices, self._chance(0.5))
        if self._chance(0.5):
            state = self._state_of(indices[1:])
            self._update(state, self._pick({"+=": 3, "=": 1}), value)
        else:
            state = self._assign(indices[1:], value, reassign=0)
        if self._chance(0.6):
            self._store(
                sizes_of(indices), map(Index, indices), apply(self._rng.choice("+*"), state, self._operand(indices, 0))
            )

    def _triangle(self, pair):
        return Order(self._pick({"<": 4, ">": 3, "!=": 2, "<=": 0.5}), pair) if self._chance(0.85) else None

    def _solve(self):
        (row, column), columns = self._row(), self._columns()
        matrix = self._sparse(row + column) if self._chance(0.8) else self._read(row + column)
        matrix = matrix.at(*matrix.subscripts[::-1]) if self._chance(0.15) else matrix
        state = self._state_of(row + columns)
        op, others = self._pick({"sum": 8, "max": 1, "min": 1}), substituted(state, {row: Index(column)})
        total = Fold(op, column, apply("*" if op == "sum" else "+", matrix, others), self._triangle(column + row))
        value = apply("-", self._read(row + columns), total)
        if self._chance(0.6):
            value = apply("/", value, substituted(matrix, {column: Index(row)}))
        self._update(state, self._pick({"=": 4, "+=": 1}), value)

    def _push(self):
        (row, column), columns = self._row(), self._columns()
        matrix, state = self._sparse(self._rng.choice([row + column, column + row])), self._state_of(column + columns)
        source = substituted(state, {column: Index(row)}) if self._chance(0.8) else self._read(row)
        self._update(state, self._rng.choice(["-=", "+="]), apply("*", matrix, source), self._triangle(column + row))

    def _entries(self):
        """An inner loop that does nothing, or next to nothing, unless an entry is stored."""
        row, column = self._row()
        entry, state = self._sparse(self._rng.choice([row + column] * 3 + [column + row])), self._state_of(row)

        def update():
            target, source = self._rng.sample([state, substituted(state, {row: Index(column)})], 2)
            self._update(
                target, self._pick({"-=": 3, "+=": 3, "=": 0.5}), apply(self._pick({"*": 6, "+": 1}), entry, source)
            )

        def asked():
            test = substituted(self._pattern(entry), self._fixed)
            self._state(self._block(If(test, ()), self._rng.choice([update, self._inner_statement])))

        self._for(self._rng.choice([update, asked]), *[self._inner_statement] * self._chance(0.2), size=SIZE_OF[row])

    def _elimination(self):
        """As an incomplete factorisation does."""
        row, pivot = self._row()
        column = self._indices_for(SIZE_OF[row], "".join(self._fixed) + pivot)
        name = self._sparse(row + pivot).name
        factor, target = Read(name, row + pivot), Read(name, row + column)

        def scale():
            value = apply(self._pick({"/": 3, "*": 1, "-": 1}), factor, Read(name, pivot * 2))
            self._update(factor, "=", value)

        def subtract():
            where, order = Stored(name, target.indices), self._triangle(pivot + column)
            where = where if order is None else apply("and", order, where)
            self._update(target, "-=", apply("*", factor, Read(name, pivot + column)), where)

        def asked():
            test = substituted(Stored(name, factor.indices), self._fixed)
            self._state(self._block(If(test, ()), *self._rng.choice([[scale, subtract]] * 3 + [[scale], [subtract]])))

        self._for(asked, size=SIZE_OF[row])
