"""From functions in the runtime's `language` to LLVM IR."""

from __future__ import annotations

import ast
import builtins
import inspect
import sys
from collections.abc import Callable, Iterable
from functools import cache
from types import FunctionType
from typing import Any, NoReturn

from sparsec.runtime.devices.host.native.language import OFFSETS, WORD, External, Primitive, Static, call, room

_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "udiv", ast.Mod: "urem"}
_ARITHMETIC |= {ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.LShift: "shl", ast.RShift: "ashr"}
_COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "slt", ast.LtE: "sle", ast.Gt: "sgt", ast.GtE: "sge"}


def translate(exported: Iterable[Callable[..., Any]]) -> str:
    """A module of these functions, under their own names, and of all that they reach."""
    reached: list[Any] = list(exported)
    public, declarations, definitions = len(reached), set[str](), []
    for number, function in enumerate(reached):
        writer = _Writer(function, reached, declarations)
        definitions.append(f"define {'' if number < public else 'internal '}{writer.definition()}")
    return "\n".join([*sorted(declarations), *definitions])


@cache
def _functions_of(module: str) -> dict[str, ast.FunctionDef]:
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}


class _Writer:
    """Locals live on the stack, for LLVM to lift into registers."""

    def __init__(self, function: FunctionType, reached: list[FunctionType], declarations: set[str]) -> None:
        self._function, self._reached, self._declarations = function, reached, declarations
        self._locals = function.__code__.co_varnames
        self._rooms = [f"%{name}.at = alloca i64" for name in self._locals]
        self._lines: list[str] = []
        self._loops: list[tuple[str, str]] = []
        """Where `continue` and `break` go."""
        self._labels = 0

    def definition(self) -> str:
        node = _functions_of(self._function.__module__)[self._function.__name__]
        parameters = [each.arg for each in node.args.args]
        self._lines += [f"store i64 %{name}, ptr %{name}.at" for name in parameters]
        self._statements(node.body)
        signature = ", ".join(f"i64 %{name}" for name in parameters)
        return "\n".join([f"i64 @{node.name}({signature}) nounwind {{", *self._rooms, *self._lines, "ret i64 0", "}"])

    def _statements(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Expr(ast.Constant()):
                pass
            case ast.Expr(value):
                self._value(value)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                for target, word in zip(targets, [self._value(value) for value in values], strict=True):
                    self._store(target, word)
            case ast.Assign([target], value):
                self._store(target, self._value(value))
            case ast.AugAssign(target, op, value):
                self._store(target, self._value(ast.BinOp(target, op, value)))
            case ast.Return(value):
                self._end(f"ret i64 {self._value(value) if value else 0}")
            case ast.Continue() | ast.Break():
                self._end(f"br label %{self._loops[-1][isinstance(statement, ast.Break)]}")
            case ast.If(test, body, otherwise):
                self._either(test, lambda: self._statements(body), lambda: self._statements(otherwise))
            case ast.While(test, body, []):
                self._loop(test, body, [])
            case ast.For(target, ast.Call(ast.Name("range"), [*start, stop]), body, []):
                self._store(target, self._value(start[0]) if start else "0")
                self._loop(ast.Compare(target, [ast.Lt()], [stop]), body, [ast.AugAssign(target, ast.Add(), _ONE)])  # type: ignore[arg-type]
            case ast.Match(subject, cases):
                self._match(self._value(subject), cases)
            case _:
                self._refuse(statement)

    def _loop(self, test: ast.expr, body: list[ast.stmt], advance: list[ast.stmt]) -> None:
        top, inside, onward, after = (self._label() for _ in range(4))
        self._end(f"br label %{top}", top)
        self._end(f"br i1 {self._truth(test)}, label %{inside}, label %{after}", inside)
        self._loops.append((onward, after))
        self._statements(body)
        self._loops.pop()
        self._end(f"br label %{onward}", onward)
        self._statements(advance)
        self._end(f"br label %{top}", after)

    def _match(self, subject: str, cases: list[ast.match_case]) -> None:
        labels, after, targets = [self._label() for _ in cases], self._label(), []
        for label, case in zip(labels, cases, strict=True):
            if case.guard or not isinstance(case.pattern, ast.MatchValue):
                self._refuse(case.pattern)
            targets.append(f"i64 {self._value(case.pattern.value)}, label %{label}")
        self._end(f"switch i64 {subject}, label %{after} [{' '.join(targets)}]", labels[0])
        for case, following in zip(cases, [*labels[1:], after], strict=True):
            self._statements(case.body)
            self._end(f"br label %{after}", following)

    def _either(self, test: ast.expr, first: Callable[[], str | None], second: Callable[[], str | None]) -> str:
        """The value of the side that is taken, if they have values."""
        then, otherwise, after, sources = self._label(), self._label(), self._label(), []
        self._end(f"br i1 {self._truth(test)}, label %{then}, label %{otherwise}", then)
        for side, following in (first, otherwise), (second, after):
            value, last = side(), self._label()
            sources.append(f"[{value or 0}, %{last}]")
            self._end(f"br label %{last}", last)
            self._end(f"br label %{after}", following)
        return self._define(f"phi i64 {', '.join(sources)}")

    def _value(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(int(number)):
                return str(int(number))
            case ast.Name() | ast.Attribute() if (known := self._global(node)) is not None:
                if isinstance(known, FunctionType):
                    return self._define(f"ptrtoint ptr {self._symbol(known)} to i64")
                return str(int(known))
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return self._define(f"load i64, ptr {self._place(node)}")
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return self._define(f"{_ARITHMETIC[type(op)]} i64 {self._value(left)}, {self._value(right)}")
            case ast.UnaryOp(ast.USub(), operand):
                return self._define(f"sub i64 0, {self._value(operand)}")
            case ast.UnaryOp(ast.Not(), operand):
                return self._value(ast.Compare(operand, [ast.Eq()], [_ZERO]))
            case ast.Compare(left, [op], [right]) if type(op) in _COMPARISONS:
                holds = self._define(f"icmp {_COMPARISONS[type(op)]} i64 {self._value(left)}, {self._value(right)}")
                return self._define(f"zext i1 {holds} to i64")
            case ast.BoolOp(op, [first, *others]):  # This gives 0 or 1, unlike Python's.
                rest = ast.BoolOp(op, others) if len(others) > 1 else ast.Compare(others[0], [ast.NotEq()], [_ZERO])
                return self._value(ast.IfExp(first, *((rest, _ZERO) if isinstance(op, ast.And) else (_ONE, rest))))
            case ast.IfExp(test, first, second):
                return self._either(test, lambda: self._value(first), lambda: self._value(second))
            case ast.Call(callee, arguments, []):
                return self._call(self._global(callee), arguments)
        self._refuse(node)

    def _call(self, callee: Any, nodes: list[ast.expr]) -> str:
        on_place = isinstance(callee, Primitive) and callee.on_place
        words = [self._place(node) if on_place and not at else self._value(node) for at, node in enumerate(nodes)]
        if isinstance(callee, type):
            return words[0]
        if isinstance(callee, Primitive):
            instruction = callee.template.format(*words)
            if callee.has_value:
                return self._define(instruction)
            self._lines.append(instruction)
            return "0"
        if isinstance(callee, Static):
            self._declarations.add(f"@{callee.symbol} = global [{callee.nbytes} x i8] zeroinitializer, align 128")
            return self._define(f"ptrtoint ptr @{callee.symbol} to i64")
        if callee is room:
            name = f"%{self._label()}"
            self._rooms.append(f"{name} = alloca [{words[0]} x i8], align 16")
            return self._define(f"ptrtoint ptr {name} to i64")
        if callee in (min, max):
            target = f"@llvm.s{callee.__name__}.i64"
        elif callee is call:
            target = self._define(f"inttoptr i64 {words.pop(0)} to ptr")
        elif isinstance(callee, External):
            self._declarations.add(f"declare i64 @{callee.symbol}({', '.join(['i64'] * len(words))}) nobuiltin")
            target = f"@{callee.symbol}"
        else:
            target = self._symbol(callee)
        return self._define(f"call i64 {target}({', '.join(f'i64 {word}' for word in words)})")

    def _place(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name) if name in self._locals:
                return f"%{name}.at"
            case ast.Attribute(base, name):
                index = str(OFFSETS[name] // WORD)
            case ast.Subscript(base, subscript):
                index = self._value(subscript)
            case _:
                self._refuse(node)
        start = self._define(f"inttoptr i64 {self._value(base)} to ptr")
        return self._define(f"getelementptr i64, ptr {start}, i64 {index}")

    def _global(self, node: ast.expr) -> Any:
        """What a name, or a class's or module's member, is in Python; None for anything else."""
        match node:
            case ast.Name(name) if name not in self._locals:
                names = self._function.__globals__
                return names[name] if name in names else getattr(builtins, name)
            case ast.Attribute(base, name) if (owner := self._global(base)) is not None:
                return getattr(owner, name)
        return None

    def _symbol(self, function: FunctionType) -> str:
        if function not in self._reached:
            self._reached.append(function)
        return f"@{function.__name__}"

    def _store(self, target: ast.expr, word: str) -> None:
        self._lines.append(f"store i64 {word}, ptr {self._place(target)}")

    def _truth(self, node: ast.expr) -> str:
        return self._define(f"icmp ne i64 {self._value(node)}, 0")

    def _define(self, instruction: str) -> str:
        self._lines.append(f"%t.{len(self._lines)} = {instruction}")
        return f"%t.{len(self._lines) - 1}"

    def _label(self) -> str:
        self._labels += 1
        return f"block.{self._labels}"

    def _end(self, terminator: str, following: str = "") -> None:
        self._lines += [terminator, f"{following or self._label()}:"]

    def _refuse(self, node: ast.AST) -> NoReturn:
        raise NotImplementedError(f"{self._function.__name__} cannot be made native: {ast.unparse(node)}")


_ZERO, _ONE = ast.Constant(0), ast.Constant(1)
