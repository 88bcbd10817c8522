"""Draws programs, with a bias towards the ways in which real ones share values."""

from dataclasses import replace

from tests.whole_programs.inference import Unfit, tensors_of
from tests.whole_programs.syntax import (
    COMPARISONS,
    INDICES,
    SIZE_OF,
    Assign,
    Fold,
    Literal,
    Order,
    Program,
    Read,
    Repeat,
    Size,
    Stored,
    Tensor,
    apply,
    assignments,
    expressions,
    free_indices,
    read_by,
    reads,
    sizes_of,
    statements,
)
from tests.whole_programs.type_rules import Typing, kind

OPTIONAL_FORMS = ("stored",)
"""What can be left out, to test a release that lacks it."""

_MATRIX_ENCODINGS = {
    "csr": 30,
    "csc": 3,
    "coo": 2,
    "dcsr": 3,
    "dcsc": 1,
    "ell": 1,
    "sell(4)": 1,
    "bsr(2, 2)": 1,
    "dia": 1,
}
_TYPES = {"f64": 4, "f32": 4, "f16": 1, "i64": 3, "i32": 3, "i8": 1, "bool": 2}
_SHAPES = {"ij": 8, "i": 5, "im": 2, "id": 2, "": 1, "m": 1, "ijd": 0.3}
_FUNCTIONS = {"neg": 2, "abs": 3, "relu": 2, "sqrt": 2, "exp": 2, "log": 0.5, "tanh": 0.5}
_OPERATORS = {"*": 6, "+": 4, "-": 4, "/": 2, "min": 1, "max": 1}
_FOLDS = {"sum": 10, "max": 3, "min": 2, "prod": 1, "any": 1, "all": 1}


class Drawer:
    lengths = ((2, 7), (3, 4), (4, 1.5), (6, 0.3))
    """How many assignments a program has at least, with their weights."""

    def __init__(self, rng, without):
        self._rng, self._without = rng, without
        self._program, self._tensors = Program(), {}
        self._recent = []
        """The names that can be read, the last assigned last."""
        self._type = self._pick({"f64": 5, "f32": 5, "i64": 1, "i32": 1, "f16": 0.5})
        self._mixing = self._rng.choice([0, 0.1, 0.5])

    def _pick(self, weights):
        return self._rng.choices(list(weights), list(weights.values()))[0]

    def _chance(self, share):
        return self._rng.random() < share

    def program(self):
        length = self._pick(dict(self.lengths))
        while len(assignments(self._program.body)) < length:
            self._attempt(self._pick(self._productions()))
        for name in self._unread():
            self._return(name)
        return self._program

    def _productions(self):
        return {
            self._elementwise: 6,
            self._reduction: 3,
            self._contraction: 3,
            self._normalisation: 2.5,
            self._pruning: 2.5,
            self._accumulation: 1.5,
            self._loop: 1.5,
        }

    def _attempt(self, production):
        before = self._program, dict(self._tensors), list(self._recent)
        try:
            production()
        except Unfit:
            self._program, self._tensors, self._recent = before

    def _extend(self, **more):
        longer = {field: (*getattr(self._program, field), item) for field, item in more.items()}
        self._program = replace(self._program, **longer)

    def _unread(self):
        names = {}
        for statement in statements(self._program.body):
            for read in reads(*expressions(statement)):
                names.pop(read.name, None)
            if isinstance(statement, Assign):
                names[statement.name] = None
        return list(names)

    def _return(self, name):
        tensor = self._tensors[name]
        if tensor not in (*self._program.arguments, *self._program.declared):
            copy = replace(
                tensor, encoding=self._encoding(tensor.sizes, tensor.type, 0.85 if tensor.is_sparse else 0.1)
            )
            own = [statement for statement in assignments(self._program.body) if statement.name == name]
            if len(own) > 1 or own[0].computed or name in read_by(self._program.body):
                copy, indices = replace(copy, name=self._name(tensor.sizes)), self._indices_for(tensor.sizes)
                self._extend(body=Assign(copy.name, indices, Read(name, indices)))
            self._extend(declared=copy)
            self._tensors, name = tensors_of(self._program), copy.name
        self._extend(results=name)

    # Tensors

    def _name(self, sizes):
        letters = ("abchrt", "xyzuvws", "ABCEFGHPQRSTUVW")[min(len(sizes), 2)]
        names = (f"{letter}{number or ''}" for number in range(99) for letter in letters)
        return next(name for name in names if name not in self._tensors)

    def _any_type(self):
        return self._pick(_TYPES) if self._chance(self._mixing) else self._type

    def _encoding(self, sizes, type_, sparse_share):
        if not sizes or not self._chance(sparse_share):
            return "colmajor" if len(sizes) > 1 and self._chance(0.1) else "dense"
        if len(sizes) != 2:
            return self._pick({"sparse": 3, "coo": 1})
        encoding = self._pick(_MATRIX_ENCODINGS)
        return "csr" if type_ == "bool" and Tensor("", type_, sizes, encoding).is_padded else encoding

    def _new_tensor(self, sizes, type_=None):
        type_ = type_ or self._any_type()
        share = 0.12 if len(sizes) == 1 or (len(sizes) == 2 and "D" in sizes) else 0.88
        return Tensor(self._name(sizes), type_, sizes, self._encoding(sizes, type_, share))

    def _indices_for(self, sizes, taken=""):
        indices = ""
        for size in sizes:
            free = [index for index in INDICES[size] if index not in taken + indices]
            if not free:
                raise Unfit
            indices += free[0]
        return indices

    def _shape(self):
        """Often that of the last value, so that it gets used."""
        if self._recent and self._chance(0.7):
            return self._indices_for(self._tensors[self._recent[-1]].sizes)
        return self._pick(_SHAPES)

    def _matrix_shape(self):
        indices = self._shape()
        return indices if len(indices) > 1 else self._pick({"ij": 3, "im": 1})

    def _read(self, indices, reuse=0.8, type_=None):
        return self._plain_read(indices, reuse, type_)

    def _plain_read(self, indices, reuse=0.8, type_=None):
        fitting = [name for name in self._recent if sorted(self._tensors[name].sizes) == sorted(sizes_of(indices))]
        if fitting and self._chance(reuse):
            name = fitting[-1] if self._chance(0.6) else self._rng.choice(fitting)
        else:
            tensor = self._new_tensor(sizes_of(indices), type_)
            self._extend(arguments=tensor)
            self._tensors[tensor.name], name = tensor, tensor.name
            self._recent.insert(0, name)
        pool = list(indices[::-1] if self._chance(0.07) else indices)
        sizes = self._tensors[name].sizes
        return Read(name, "".join(pool.pop([SIZE_OF[index] for index in pool].index(size)) for size in sizes))

    # Expressions

    def _literal(self):
        if kind(self._type) < kind("f32") or self._chance(0.4):
            return Literal(self._rng.choice([0, 1, 1, 2, 2, 3, -1]))
        return Literal(self._rng.choice([0.5, 0.25, 0.1, 1.5, 0.85, 2.0, -0.5, 0.0]))

    def _operand(self, indices, depth):
        """A value on some of the indices."""
        if self._chance(0.2):
            return self._literal()
        if len(indices) == 1 and self._chance(0.04):
            return self._read(indices * 2)
        if indices and self._chance(0.45):
            indices = "" if self._chance(0.15) else self._rng.choice(indices)
        return self._value(indices, depth)

    def _value(self, indices, depth):
        """A value on all of the indices."""
        if depth <= 0:
            return self._read(indices)
        forms = {"read": 1.5, "binary": 8, "function": 2, "cast": 0.8 + 3 * self._mixing, "select": 0.8}
        match self._pick(forms | {"condition": 0.4, "fold": 0.5 * (len(indices) < 2), "mean": 0.2}):
            case "read":
                return self._read(indices)
            case "binary":
                operands = [self._value(indices, depth - 1), self._operand(indices, depth - 1)]
                return apply(self._pick(_OPERATORS), *(operands[::-1] if self._chance(0.25) else operands))
            case "function":
                return apply(self._pick(_FUNCTIONS), self._value(indices, depth - 1))
            case "cast":
                type_ = self._pick(_TYPES)
                if type_ == "bool" or self._chance(0.5):
                    return apply(type_, self._read(indices, 0.3, self._pick(_TYPES | {"i64": 8})))
                return apply(type_, self._value(indices, depth - 1))
            case "select":
                return apply(
                    "select", self._condition(indices), self._value(indices, depth - 1), self._operand(indices, 0)
                )
            case "condition":
                return self._comparison(self._read(indices), indices)
            case "fold":
                return self._fold(indices, depth - 1)
            case "mean":
                return apply("/", self._value(indices, depth - 1), Size("N"))

    def _comparison(self, value, indices):
        other = self._literal() if self._chance(0.7) else self._operand(indices, 0)
        return apply(self._rng.choice([">", ">", ">", *COMPARISONS]), value, other)

    def _pattern(self, read):
        tensor = self._tensors[read.name]
        can_ask = "stored" not in self._without and tensor.is_sparse and not tensor.is_padded
        return Stored(read.name, read.indices, read.computed) if can_ask and self._chance(0.4) else read

    def _condition(self, indices):
        pairs = [a + b for a in indices for b in indices if a < b and SIZE_OF[a] == SIZE_OF[b]]
        match self._pick({"pattern": 5, "comparison": 4, "order": 1.5 * bool(pairs), "logic": 1, "not": 0.4}):
            case "pattern":
                return self._pattern(self._read(indices))
            case "comparison":
                return self._comparison(self._value(indices, self._chance(0.2)), indices)
            case "order":
                return Order(self._rng.choice(COMPARISONS), self._rng.choice(pairs))
            case "logic":
                return apply(self._rng.choice(["and", "or"]), self._condition(indices), self._condition(indices))
            case "not":
                return apply("not", self._condition(indices))

    def _fold(self, kept, depth):
        sizes = self._pick({"N": 6, "M": 1, "D": 0.5, "NN": 0.1 if kept else 5})
        own, op = self._indices_for(sizes, kept), self._pick(_FOLDS)
        indices = own + kept if self._chance(0.15) else kept + own
        body = self._condition(indices) if op in ("any", "all") else self._value(indices, depth)
        return Fold(op, own, body, self._condition(indices) if self._chance(0.4) else None)

    # Statements

    def _assign(self, indices, value, where=None, reassign=0.3, name=None, op=None):
        """Assign to a new tensor or an old one, and return a read of it."""
        fitting = [each for each in self._recent if self._tensors[each].sizes == sizes_of(indices)]
        if name is None and fitting and self._chance(reassign):
            name = self._rng.choice(fitting)
        if name is not None:
            op = op or self._pick({"=": 7, "+=": 2, "-=": 0.5})
        elif self._chance(0.2):
            tensor = self._new_tensor(sizes_of(indices))
            self._extend(declared=tensor)
            self._tensors[tensor.name], name = tensor, tensor.name
        else:
            name = self._name(indices)
        target = self._tensors.get(name)
        is_declared = target in (*self._program.arguments, *self._program.declared)
        if is_declared and target.type != "bool" and Typing(self._tensors, [value]).kind(value) > kind(target.type):
            value = apply(target.type, value)
        self._state(Assign(name, indices, value, where, op or "="))
        self._recent = [*(each for each in self._recent if each != name), name]
        return Read(name, indices)

    def _state(self, statement):
        self._extend(body=statement)
        self._tensors = tensors_of(self._program)

    def _elementwise(self):
        indices = self._shape()
        value = self._value(indices, self._pick({1: 3, 2: 1}))
        return self._assign(indices, value, self._condition(indices) if self._chance(0.25) else None)

    def _reduction(self):
        kept = self._pick({"i": 4, "": 1.5, "m": 0.3})
        value = self._fold(kept, self._pick({0: 1, 1: 1}))
        if self._chance(0.25):
            value = apply(self._pick(_OPERATORS), value, self._operand(kept, 0))
        return self._assign(kept, value, self._condition(kept) if self._chance(0.08) else None)

    def _contraction(self):
        shapes = {("ij", "j"): 5, ("ji", "j"): 1, ("im", "m"): 1, ("ij", "jd"): 2, ("ik", "kj"): 1.5, ("id", "jd"): 1}
        left, right = self._pick(shapes | {("im", "md"): 0.7})
        (summed,) = set(left) & set(right)
        kept = (left + right).replace(summed, "")
        term = apply("*", self._value(left, self._chance(0.15)), self._read(right))
        if self._chance(0.15):
            term = apply("*", term, self._operand(left, 0))
        value = Fold("sum", summed, term, self._condition(left) if self._chance(0.15) else None)
        if self._chance(0.25):
            value = apply(self._pick(_OPERATORS), value, self._operand(kept, 0))
        return self._assign(kept, value, self._condition(kept) if self._chance(0.7 if left == "id" else 0.12) else None)

    def _normalisation(self):
        """Combine a matrix with a statistic of its own rows or columns, and store, prune or reduce the outcome."""
        indices = self._matrix_shape()
        mask = self._pattern(self._read(indices)) if self._chance(0.5) else None
        source = self._read(indices, reuse=0.95)
        if self._chance(0.45):
            value = apply(self._pick(_FUNCTIONS | {"exp": 8}), source) if self._chance(0.5) else self._value(indices, 1)
            source = self._assign(indices, value, mask, reassign=0.1)
        elif self._chance(0.4):
            source, mask = self._assign(indices, source, self._comparison(source, indices), reassign=0.1), None
        kept = indices[0] if self._chance(0.75) else indices[-1]
        own, (fold, op) = indices.replace(kept, ""), self._pick({("sum", "/"): 5, ("max", "-"): 2, ("max", "/"): 1})
        statistic = self._assign(kept, Fold(fold, own, source, mask if fold == "max" else None), reassign=0.05)
        value = apply(op, *((statistic, source) if op == "-" and self._chance(0.3) else (source, statistic)))
        if self._chance(0.5 if op == "-" else 0.1):
            value = apply(self._pick(_FUNCTIONS | {"exp": 5}), value)
        if self._chance(0.35):
            weights = self._read(own + ("d" if self._chance(0.3) and "d" not in indices else ""))
            total = Fold("sum", own, apply("*", value, weights), mask)
            return self._assign("".join(sorted(free_indices(total), reverse=True)), total)
        return self._assign(
            indices, value, self._comparison(value, indices) if self._chance(0.3) else mask, reassign=0.5
        )

    def _pruning(self):
        indices = self._matrix_shape()
        value = self._value(indices, self._chance(0.3))
        return self._assign(indices, value, self._comparison(value, indices))

    def _accumulation(self):
        """Start from a literal or a condition, which says little about the type, and build on that."""
        indices = self._pick({"": 1, "i": 1, "ij": 0.5})
        start = self._comparison(self._read(indices), indices) if indices or self._chance(0.3) else self._literal()
        total = self._assign(indices, start, reassign=0)
        term = self._fold(indices, 0) if len(indices) < 2 and self._chance(0.4) else self._value(indices, 1)
        term = self._read(indices, 0, self._pick(_TYPES)) if self._chance(0.3) else term
        if self._chance(0.5):
            return self._assign(indices, term, name=total.name, op="+=")
        return self._assign(indices, apply(self._pick(_OPERATORS), total, term), name=total.name, op="=")

    def _loop(self):
        start = len(self._program.body)
        for _ in range(self._pick({1: 2, 2: 1})):
            state = self._pick({self._contraction: 4, self._elementwise: 2, self._reduction: 1, self._pruning: 1})()
        carried = self._plain_read(state.indices, reuse=0.9)
        if carried.name != state.name:
            value = apply("*", state, Literal(0.25)) if self._chance(0.4) else state
            self._assign(carried.indices, value, name=carried.name)
        condition = None
        if self._chance(0.3):
            known = {statement.name for statement in assignments(self._program.body[:start])}
            known |= {tensor.name for tensor in self._program.arguments}
            tensor = self._tensors[self._rng.choice([name for name in self._recent if name in known][-2:])]
            indices = self._indices_for(tensor.sizes)
            watched = Read(tensor.name, indices)
            watched = Fold("max", indices, apply("abs", watched)) if indices else watched
            condition = apply(self._rng.choice("<>"), watched, Literal(self._rng.choice([1, 4, 50])))
        count = self._pick({0: 0.5, 1: 1, 2: 4, 3: 3, 31: 0.3, 32: 1.5, 33: 0.5})
        body = self._program.body
        self._program = replace(self._program, body=body[:start])
        self._state(Repeat(count, body[start:], condition))
