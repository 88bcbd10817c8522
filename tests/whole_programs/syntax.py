"""The programs that are drawn, as trees that print as a spec."""

from dataclasses import dataclass, replace

import numpy as np

TYPES = {
    "bool": np.bool_,
    "i8": np.int8,
    "i32": np.int32,
    "i64": np.int64,
    "f16": np.float16,
    "f32": np.float32,
    "f64": np.float64,
}
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
LOGIC = ("and", "or", "not", *COMPARISONS)
PLACES = ("argmax", "argmin")
INDICES = {"N": "ijkl", "M": "mnpq", "D": "defg"}
SIZE_OF = {index: size for size, indices in INDICES.items() for index in indices}
"""An index's letter says which size it runs over, so a string of letters is a list of subscripts."""
COMPUTED = "_"
"""Stands in such a string for a subscript that is an expression."""


def sizes_of(indices):
    return "".join(SIZE_OF[index] for index in indices)


def _subscripted(name, subscripts):
    return f"{name}[{', '.join(_filtered(each, None) for each in subscripts)}]" if subscripts else name


def _filtered(value, where):
    text = str(value)
    text = text[1:-1] if text.startswith("(") else text
    return text if where is None else f"{text} where {_filtered(where, None)}"


class Expr:
    parts = ()


@dataclass(frozen=True)
class Literal(Expr):
    value: int | float

    def __str__(self):
        return repr(self.value)


@dataclass(frozen=True)
class Size(Expr):
    name: str

    def __str__(self):
        return self.name


@dataclass(frozen=True)
class Index(Expr):
    indices: str

    def __str__(self):
        return self.indices


@dataclass(frozen=True)
class Turn(Expr):
    """The counter of a `for`. Its name starts with an index of the size that it stays within."""

    name: str

    def __str__(self):
        return self.name


class Subscripted:
    """Has `indices`, and in `computed` an expression for each `COMPUTED` among them."""

    @property
    def subscripts(self):
        computed = iter(self.computed)
        return tuple(next(computed) if index == COMPUTED else Index(index) for index in self.indices)

    @property
    def bare(self):
        return self.indices.replace(COMPUTED, "")

    def at(self, *subscripts):
        indices = "".join(each.indices if isinstance(each, Index) else COMPUTED for each in subscripts)
        computed = tuple(each for each in subscripts if not isinstance(each, Index))
        return replace(self, indices=indices, computed=computed)

    @property
    def parts(self):
        return self.computed

    def with_parts(self, parts):
        return replace(self, computed=tuple(parts)).at(*replace(self, computed=tuple(parts)).subscripts)


@dataclass(frozen=True)
class Read(Subscripted, Expr):
    name: str
    indices: str
    computed: tuple = ()

    def __str__(self):
        return _subscripted(self.name, self.subscripts)


@dataclass(frozen=True)
class Stored(Subscripted, Expr):
    name: str
    indices: str
    computed: tuple = ()

    def __str__(self):
        return f"stored({_subscripted(self.name, self.subscripts)})"


@dataclass(frozen=True)
class Order(Subscripted, Expr):
    """A comparison of two indices, or of what may stand for one."""

    op: str
    indices: str
    computed: tuple = ()

    def __str__(self):
        return f"({self.subscripts[0]} {self.op} {self.subscripts[1]})"


@dataclass(frozen=True)
class Apply(Expr):
    """An operator, a function or a cast. Unary minus is `neg`."""

    op: str
    operands: tuple

    @property
    def parts(self):
        return self.operands

    def with_parts(self, parts):
        return replace(self, operands=tuple(parts))

    def __str__(self):
        if self.op in ("neg", "not"):
            return f"({'-' if self.op == 'neg' else 'not '}{self.operands[0]})"
        if self.op in ("+", "-", "*", "/", "**", "floordiv", "mod", *LOGIC):
            return f"({self.operands[0]} {self.op} {self.operands[1]})"
        return f"{self.op}({', '.join(_filtered(operand, None) for operand in self.operands)})"


def apply(op, *operands):
    return Apply(op, operands)


@dataclass(frozen=True)
class Fold(Expr):
    op: str
    indices: str
    body: Expr
    where: Expr | None = None

    @property
    def parts(self):
        return (self.body,) if self.where is None else (self.body, self.where)

    def with_parts(self, parts):
        return Fold(self.op, self.indices, *parts)

    def __str__(self):
        return f"{self.op}({', '.join(self.indices)}: {_filtered(self.body, self.where)})"


@dataclass(frozen=True)
class TopK(Expr):
    """Its one index stays free."""

    indices: str
    count: Expr
    key: Expr
    where: Expr | None = None

    @property
    def parts(self):
        return (self.count, self.key) if self.where is None else (self.count, self.key, self.where)

    def with_parts(self, parts):
        return TopK(self.indices, *parts)

    def __str__(self):
        return f"topk({_filtered(self.count, None)}, {self.indices}: {_filtered(self.key, self.where)})"


def walk(*exprs):
    for expr in exprs:
        if expr is not None:
            yield expr
            yield from walk(*expr.parts)


def reads(*exprs):
    return [expr for expr in walk(*exprs) if isinstance(expr, Read | Stored)]


def free_indices(expr):
    inner = {index for part in expr.parts for index in free_indices(part)}
    own = set(getattr(expr, "indices", "")) - {COMPUTED}
    return inner - own if isinstance(expr, Fold) else inner | own


def substituted(expr, values):
    """With expressions in place of some free indices."""
    if isinstance(expr, Index):
        return values.get(expr.indices, expr)
    if isinstance(expr, Subscripted):
        return expr.at(*(substituted(each, values) for each in expr.subscripts))
    if isinstance(expr, Fold | TopK):
        values = {index: value for index, value in values.items() if index not in expr.indices}
    return expr.with_parts([substituted(part, values) for part in expr.parts]) if expr and expr.parts else expr


def is_static(expr):
    """Whether indices and sizes alone decide it."""
    return not any(isinstance(part, Read | Stored | Turn) for part in walk(expr))


def conjuncts(expr):
    if isinstance(expr, Apply) and expr.op == "and":
        return [conjunct for operand in expr.operands for conjunct in conjuncts(operand)]
    return [expr]


def factors(expr):
    if isinstance(expr, Apply) and expr.op == "*":
        return [factor for operand in expr.operands for factor in factors(operand)]
    return [expr]


class Statement:
    blocks = ()


@dataclass(frozen=True)
class Assign(Subscripted, Statement):
    name: str
    indices: str
    value: Expr
    where: Expr | None = None
    op: str = "="
    computed: tuple = ()

    @property
    def target(self):
        return Read(self.name, self.indices, self.computed)

    @property
    def scatters(self):
        return any(map(free_indices, self.computed))

    @property
    def summed(self):
        """The indices that a scatter sums."""
        return "".join(sorted(free_indices(self.target) - set(self.bare)))

    @property
    def exprs(self):
        return (*self.computed, self.value, self.where)

    def lines(self):
        value = self.value
        if isinstance(value, Fold) and value.op == "sum" and value.where is None and self.where is None:
            terms = factors(value.body)
            if all(isinstance(term, Read) and set(value.indices) <= set(term.indices) for term in terms):
                value = value.body  # The implicit sum has only this reading.
        return [f"{self.target} {self.op} {_filtered(value, self.where)}"]


def indented(body):
    return [f"  {line}" for statement in body for line in statement.lines()]


@dataclass(frozen=True)
class Repeat(Statement):
    count: int
    body: tuple
    condition: Expr | None = None
    blocks = ("body",)

    @property
    def exprs(self):
        return (self.condition,)

    def lines(self):
        condition = "" if self.condition is None else f" while {_filtered(self.condition, None)}"
        return [f"repeat {self.count}{condition} {{", *indented(self.body), "}"]


@dataclass(frozen=True)
class For(Statement):
    counter: str
    exprs: tuple
    """The arguments of `range`."""
    body: tuple
    blocks = ("body",)

    def lines(self):
        bounds = ", ".join(_filtered(bound, None) for bound in self.exprs)
        return [f"for {self.counter} in range({bounds}) {{", *indented(self.body), "}"]


@dataclass(frozen=True)
class If(Statement):
    condition: Expr
    body: tuple
    otherwise: tuple = ()
    blocks = ("body", "otherwise")

    @property
    def exprs(self):
        return (self.condition,)

    def lines(self):
        lines = [f"if {_filtered(self.condition, None)} {{", *indented(self.body)]
        if len(self.otherwise) == 1 and isinstance(self.otherwise[0], If):
            head, *rest = self.otherwise[0].lines()
            return [*lines, f"}} else {head}", *rest]
        return [*lines, *["} else {"] * bool(self.otherwise), *indented(self.otherwise), "}"]


@dataclass(frozen=True)
class Break(Statement):
    exprs = ()

    def lines(self):
        return ["break"]


def statements(body):
    for statement in body:
        yield statement
        for block in statement.blocks:
            yield from statements(getattr(statement, block))


def assignments(body):
    return [statement for statement in statements(body) if isinstance(statement, Assign)]


def expressions(*statements):
    return [expr for statement in statements for expr in statement.exprs if expr is not None]


def read_by(body):
    return {read.name for read in reads(*expressions(*statements(body)))}


def assigned_by(body):
    return {statement.name for statement in assignments(body)}


def leaves(body):
    """Whether it may break out of a loop around it."""
    return any(
        isinstance(each, Break) or (isinstance(each, If) and leaves(each.body + each.otherwise)) for each in body
    )


@dataclass(frozen=True)
class Tensor:
    name: str
    type: str
    sizes: str
    encoding: str = "dense"
    points_into: str = ""
    """For an argument that serves as subscripts, the size that its values stay below."""
    has_holes: bool = False
    """Whether some of those are -1, which the program must skip."""

    @property
    def is_sparse(self):
        return self.encoding not in ("dense", "colmajor")

    @property
    def is_padded(self):
        return self.encoding in ("bsr(2, 2)", "dia")

    def __str__(self):
        encoding = "" if self.encoding == "dense" else f" {self.encoding}"
        return f"{self.name}: {_subscripted(self.type, self.sizes)}{encoding}"


@dataclass(frozen=True)
class Program:
    arguments: tuple = ()
    declared: tuple = ()
    """The other tensors that have a declaration. Those that are not results get a `let`."""
    results: tuple = ()
    """Names, of arguments or of declared tensors."""
    body: tuple = ()
    name: str = "drawn"

    def __str__(self):
        declared = {tensor.name: tensor for tensor in self.declared}
        results = ", ".join(str(declared.get(name, name)) for name in self.results)
        lines = [f"let {tensor}" for tensor in self.declared if tensor.name not in self.results]
        lines += [line for statement in self.body for line in statement.lines()]
        head = f"kernel {self.name}({', '.join(map(str, self.arguments))}) -> ({results}) {{"
        return "\n".join([head, *(f"  {line}" for line in lines), "}"])
