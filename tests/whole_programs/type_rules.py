"""The manual's "Types of statements"."""

from tests.whole_programs.syntax import (
    LOGIC,
    PLACES,
    TYPES,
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
    walk,
)

BOOL, INTEGER, REAL = range(3)
_NEED_REALS = ("/", "sqrt", "exp", "log", "tanh", "erf", "sin", "cos", "log1p", "expm1", "sigmoid")


def kind(name):
    return {"b": BOOL, "i": INTEGER, "f": REAL}[name[0]]


def _is_natural(expr):
    return isinstance(expr, Size | Index) or (isinstance(expr, Literal) and expr.value >= 0)


class Typing:
    """The types within one statement. `target` is the type of what it assigns, if that is known beforehand."""

    def __init__(self, tensors, exprs, target=None):
        self._tensors, self._target = tensors, target
        self._mentioned = {target}.union(*map(self._types_in, filter(None, exprs))) - {None}

    def _types_in(self, expr):
        """A cast counts as a tensor of its type, whatever is inside it."""
        if isinstance(expr, Read):
            return {self._tensors[expr.name].type}
        if isinstance(expr, Apply) and expr.op in TYPES:
            return {expr.op}
        if isinstance(expr, Turn | Stored):
            return {"i64"} if isinstance(expr, Turn) else set()
        own = {"i64"} if isinstance(expr, Fold) and expr.op in PLACES else set()
        return own.union(*map(self._types_in, filter(None, expr.parts)))

    def sources(self, expr):
        """The types that flow into a value. `integer`, `index` and `fraction` stand for a kind without a width."""
        match expr:
            case Literal(value):
                return {"integer" if isinstance(value, int) else "fraction"}
            case Size() | Index():
                return {"index"}
            case Read(name):
                return {self._tensors[name].type}
            case Stored() | Order() | TopK() | Fold("any" | "all") | Apply("isnan"):
                return {"bool"}
            case Turn():
                return {"i64"}
            case Fold(op) if op in PLACES:
                return {"i64"}
            case Apply("**" | "pow", (base, exponent)) if not _is_natural(exponent):
                return {"fraction"} | self.sources(base) | self.sources(exponent)
            case Fold(op, indices, body):
                inner = self.sources(body)
                over_several = len(indices) > 1 or any(isinstance(part, Fold) for part in walk(body))
                counted = {"bool", "integer"} if over_several else {"bool"}
                return {"i64"} if op == "sum" and inner <= counted else inner
            case Apply(op) if op in LOGIC or op in TYPES:
                return {op if op in TYPES else "bool"}
        values = expr.operands[1:] if expr.op == "select" else expr.operands
        least = (
            "fraction" if expr.op in _NEED_REALS else "bool" if expr.op in ("*", "min", "max", "select") else "integer"
        )
        return {least}.union(*map(self.sources, values))

    def kind(self, expr):
        return max(map(kind, self.sources(expr)))

    def _computing(self, sources):
        highest = max(map(kind, sources))
        if highest != REAL:
            return "bool" if highest == BOOL else "i64" if "i64" in sources else "i32"
        if not sources & {"f16", "f32", "f64"} and sources & {"i8", "i32", "i64", "index"}:
            return "f64"
        present = self._mentioned | sources
        return "f32" if "f64" not in present and present & {"f16", "f32"} else "f64"

    def of_statement(self, value):
        return self._computing(self.sources(value) | ({self._target} - {None}))

    def of_comparison(self, *sides):
        sources = {"integer"}.union(*map(self.sources, sides))
        if max(map(kind, sources)) == REAL:
            return "f64" if sources & {"i8", "i32", "i64", "index"} else self._computing(sources)
        computes = not all(isinstance(side, Literal | Read) for side in sides)
        return "i64" if computes and self._mentioned & {"i64", "f16", "f32", "f64"} else self._computing(sources)

    def inside_cast(self, operand, to):
        """A cast's operand keeps its own kind, and is no narrower than the cast."""
        own = self.kind(operand)
        if own == INTEGER and kind(to) == REAL:
            return "i64"
        if own == REAL and kind(to) == INTEGER and not self.sources(operand) & {"f16", "f32", "f64"}:
            return "f64"
        return self._computing(self.sources(operand) | ({to} if kind(to) == own else set()))
