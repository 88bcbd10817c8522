"""A Pratt parser for expressions."""

from __future__ import annotations

import math
import operator
import re
import sys
from dataclasses import replace

from sparsec.diagnostics import SourceError, Span, error_at
from sparsec.frontend import limits
from sparsec.frontend.lexer import Cursor, Lexeme
from sparsec.frontend.syntax import ARITIES, COMPARISONS, Apply, Element, Fold, Literal, Name, Term
from sparsec.frontend.unknown_functions import all_functions, hint_for_function
from sparsec.ir.monoids import Monoid
from sparsec.ir.scalar import Number
from sparsec.wording import counted

_NOT, _COMPARISON, _NEGATION = 3, 4, 7
_BINDING = {"or": 1, "and": 2, "+": 5, "-": 5, "*": 6, "/": 6, "floordiv": 6, "mod": 6, "**": 8}
_BINDING |= dict.fromkeys(COMPARISONS, _COMPARISON)
_CONSTANTS: dict[str, Number] = {"inf": math.inf, "nan": math.nan, "true": True, "false": False}
_EXACT = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_MONOIDS = {monoid.value: monoid for monoid in Monoid if monoid is not Monoid.BEST}
_MONOIDS |= {"argmin": Monoid.MIN, "argmax": Monoid.MAX}

FOREIGN_TYPES = {
    "float16": "f16",
    "half": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float": "f32",
    "single": "f32",
    "float64": "f64",
    "double": "f64",
    "complex64": "c64",
    "complex128": "c128",
    "complex": "c128",
    "int8": "i8",
    "int32": "i32",
    "int": "i32",
    "int64": "i64",
    "long": "i64",
    "index": "i64",
    "i1": "bool",
}

CONTINUE_HINT = "a statement ends with its line, unless ( or [ is open"


def parse_term(cursor: Cursor, weakest: int = 0, depth: int = 1) -> Term:
    """An expression whose operators all bind more tightly than `weakest`."""
    limits.DEPTH.enforce(depth, cursor.span)
    left = _operand(cursor, depth)
    compared = False
    while not cursor.at_line_end and (binding := _BINDING.get(cursor.token.text, 0)) > weakest:
        if compared and binding == _COMPARISON:
            raise error_at(cursor.span, "comparisons do not chain", "write a < b and b < c")
        compared = binding == _COMPARISON
        span, op = cursor.span, cursor.advance().text
        right = parse_term(cursor, _NEGATION if op == "**" else binding, depth + 1)
        left = _applied(cursor.since(left.span), "pow" if op == "**" else op, left, right)
        limits.DEPTH.enforce(left.depth, span)
    return left


def parse_condition(cursor: Cursor, keyword: str = "where", depth: int = 1) -> Term | None:
    return parse_term(cursor, depth=depth) if not cursor.at_line_end and cursor.accept(keyword) else None


def parse_subscripts(cursor: Cursor, depth: int = 1) -> tuple[Term, ...]:
    def subscript() -> Term:
        if cursor.token.text == ":":
            raise cursor.unexpected("a subscript", "there are no slices: name an index, as in A[i, j]")
        return parse_term(cursor, depth=depth + 1)

    subscripts = cursor.listed("[", subscript)
    if cursor.token.text == "[" and not cursor.at_line_end:
        raise error_at(cursor.span, "subscripts go in one pair of brackets", "write A[i, j], not A[i][j]")
    return subscripts


def _applied(span: Span, op: str, *operands: Term) -> Term:
    """Integer literals combine at once, so that no type can make them wrap."""
    match op, operands:
        case "-", (Literal(_, value),) if not isinstance(value, bool):
            return _literal(span, 0 - value if isinstance(value, complex) else -value)
        case _, (Literal(_, left), Literal(_, right)) if op in _EXACT and type(left) is type(right) is int:
            return _literal(span, _EXACT[op](left, right))
        case "pow", (Literal(_, int(base)), Literal(_, int(count))) if count >= 0:
            if abs(base) < 2 or count * math.log2(abs(base)) < sys.float_info.max_exp - 1:
                return _literal(span, base**count)
            return Apply(span, op, (Literal(operands[0].span, float(base)), operands[1]))
    return Apply(span, op, operands)


def _literal(span: Span, value: Number) -> Literal:
    return Literal(span, float(value) if isinstance(value, int) and abs(value) > 2**63 else value)


def _operand(cursor: Cursor, depth: int) -> Term:
    token, start = cursor.token, cursor.span
    if cursor.at_line_end:
        stop = cursor.since(start).stop
        raise error_at(Span(cursor.source, stop, stop), "expected a value, found the end of the line", CONTINUE_HINT)
    if token.kind is Lexeme.NUMBER:
        return _literal(start, cursor.number())
    if token.text in _CONSTANTS:
        return Literal(start, _CONSTANTS[cursor.advance().text])
    if token.text in ("-", "+", "not"):
        cursor.advance()
        operand = parse_term(cursor, _NOT if token.text == "not" else _NEGATION, depth + 1)
        return operand if token.text == "+" else _applied(cursor.since(start), token.text, operand)
    if cursor.accept("("):
        cursor.open_brackets += 1
        inner = parse_term(cursor, depth=depth + 1)
        cursor.close(start)
        return replace(inner, span=cursor.since(start))
    if token.text == "where" and cursor.peek().text == "(":
        raise error_at(start, "where is not a function", "write select(c, a, b)")
    return _named(cursor, depth)


def _named(cursor: Cursor, depth: int) -> Term:
    name = cursor.name("a value")
    if cursor.token.text == "." and cursor.peek().kind is Lexeme.WORD and cursor.peek(2).text == "(":
        function = cursor.peek().text
        hint = hint_for_function(function) or all_functions()
        raise error_at(name.span, f"{name.name}.{function} is not a function: there are no modules or methods", hint)
    if cursor.at_line_end or cursor.token.text not in ("[", "("):
        return name
    if cursor.token.text == "[":
        subscripts = parse_subscripts(cursor, depth)
        return Element(cursor.since(name.span), name.name, subscripts)
    if name.name in _MONOIDS and _at_binder(cursor):
        return _fold(cursor, name, depth)
    if name.name == "topk":
        return _topk(cursor, name, depth)
    if _at_binder(cursor) and name.name not in ARITIES:
        raise bad_call(name, ())
    operands = cursor.listed("(", lambda: parse_term(cursor, depth=depth + 1))
    if name.name in cursor.kernels and name.name not in ARITIES and name.name not in cursor.type_names:
        hint = f"give it a statement of its own, with no subscripts and no where: t = {name.name}(...)"
        raise error_at(name.span, f"{name.name} is a kernel, and cannot be called inside an expression", hint)
    if (1 if name.name in cursor.type_names else ARITIES.get(name.name)) != len(operands):
        raise bad_call(name, operands)
    if name.name == "stored" and not isinstance(operands[0], Element):
        hint = "write stored(A[i, j]); only a tensor has entries, and several combine with and, or and not"
        raise error_at(operands[0].span, "stored takes one element of a sparse tensor", hint)
    return _applied(cursor.since(name.span), name.name, *operands)


def _at_binder(cursor: Cursor) -> bool:
    """Whether `(j, k:` comes next."""
    ahead = 2
    while cursor.peek(ahead).text == "," and cursor.peek(ahead - 1).kind is Lexeme.WORD:
        ahead += 2
    return cursor.peek(ahead).text == ":"


def _fold(cursor: Cursor, name: Name, depth: int) -> Fold:
    opener = cursor.span
    cursor.expect("(")
    cursor.open_brackets += 1
    indices = [cursor.name("an index")]
    while cursor.accept(","):
        indices.append(cursor.name("an index"))
    cursor.expect(":")
    body = parse_term(cursor, depth=depth + 1)
    condition = parse_condition(cursor, depth=depth + 1)
    cursor.close(opener)
    span, finds_place = cursor.since(name.span), name.name.startswith("arg")
    if finds_place and len(indices) > 1:
        hint = f"nest them, as in {name.name}(i: {name.name[3:]}(j: A[i, j])) for the row"
        raise error_at(indices[1].span, f"{name.name} takes one index", hint)
    return Fold(span, _MONOIDS[name.name], tuple(indices), body, condition, finds_place=finds_place)


def _topk(cursor: Cursor, name: Name, depth: int) -> Apply:
    opener = cursor.span
    cursor.expect("(")
    cursor.open_brackets += 1
    count = parse_term(cursor, depth=depth + 1)
    if not cursor.accept(",") or cursor.peek().text != ":":
        raise error_at(cursor.span, "topk takes a count, and then one index", "write topk(5, j: A[i, j])")
    index = cursor.name("an index")
    cursor.expect(":")
    value = parse_term(cursor, depth=depth + 1)
    condition = parse_condition(cursor, depth=depth + 1) or Literal(cursor.span, True)
    cursor.close(opener)
    return Apply(cursor.since(name.span), "topk", (count, index, value, condition))


def bad_call(callee: Name, operands: tuple[Term, ...]) -> SourceError:
    name, span = callee.name, callee.span
    reduction = f"a reduction names its index, as in {name}(j: A[i, j])" if name in _MONOIDS else None
    if name in ARITIES:
        return error_at(span, f"{name} takes {counted(ARITIES[name], 'argument')}, not {len(operands)}", reduction)
    if reduction:
        return error_at(span, f"{name} needs an index to run over", reduction)
    hint = f"write {FOREIGN_TYPES[name]}(...)" if name in FOREIGN_TYPES else hint_for_function(name)
    is_tensor = re.search(rf"\b{name}\s*[:[]", span.source.text)
    if is_tensor and operands and all(isinstance(operand, Name) for operand in operands):
        hint = f"subscripts go in square brackets: {name}[{', '.join(operand.text for operand in operands)}]"
    return error_at(span, f"{name} is not a function", hint or all_functions())
