"""Expressions that touch no memory, as LLVM instructions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from sparsec.codegen.formulas import complex_numbers, elementary, halves, integers, powers, ranks, trigonometry
from sparsec.codegen.formulas.bits import MultiplyAdd, ProductError, Rarely, bits_of, convert, from_bits, is_nan
from sparsec.codegen.formulas.complex_numbers import Complex, Part
from sparsec.codegen.llvm import Function, Register, Value, flattened, llvm_type, overload, typed, untyped
from sparsec.ir.loop import Bitcast, Broadcast, Exact, Extract, Horizontal, Offset, Pack
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import Node, map_children, unexpected
from sparsec.ir.scalar import (
    Binary,
    BinaryOp,
    Cast,
    Combination,
    Const,
    Expr,
    Select,
    Unary,
    UnaryOp,
    Var,
    constant,
    maximum,
    select,
    unequal,
)
from sparsec.ir.types import HALF_TYPES, DType, Kind, Type, with_lanes

_ON_REALS = {
    BinaryOp.ADD: "fadd",
    BinaryOp.SUB: "fsub",
    BinaryOp.MUL: "fmul",
    BinaryOp.DIV: "fdiv",
    BinaryOp.EQ: "fcmp oeq",
    BinaryOp.NE: "fcmp une",
    BinaryOp.LT: "fcmp olt",
    BinaryOp.LE: "fcmp ole",
    BinaryOp.GT: "fcmp ogt",
    BinaryOp.GE: "fcmp oge",
}
_ON_INTEGERS = {
    BinaryOp.ADD: "add",
    BinaryOp.SUB: "sub",
    BinaryOp.MUL: "mul",
    BinaryOp.FLOORDIV: "udiv",
    BinaryOp.MOD: "urem",
    BinaryOp.AND: "and",
    BinaryOp.OR: "or",
    BinaryOp.XOR: "xor",
    BinaryOp.SHL: "shl",
    BinaryOp.EQ: "icmp eq",
    BinaryOp.NE: "icmp ne",
}
_ELEMENTARY: dict[UnaryOp, Callable[[Expr], Expr]] = {
    UnaryOp.EXP: elementary.exp,
    UnaryOp.LOG: elementary.log,
    UnaryOp.TANH: elementary.tanh,
    UnaryOp.ERF: elementary.erf,
    UnaryOp.SIN: trigonometry.sin,
    UnaryOp.COS: trigonometry.cos,
    UnaryOp.LOG1P: elementary.log1p,
    UnaryOp.EXPM1: elementary.expm1,
    UnaryOp.SIGMOID: elementary.sigmoid,
    UnaryOp.SIGN: elementary.sign,
    UnaryOp.ISNAN: is_nan,
}


def sign_of(of: Type) -> str:
    """The letter that LLVM's and PTX's instructions on these integers carry."""
    return "u" if of.element.is_unsigned or of.element is DType.BOOL else "s"


def lane_of(value: Expr, lane: int) -> Expr:
    """A scalar stands for all lanes."""
    return Extract(value, lane) if value.type.lanes > 1 else value


class ArithmeticWriter:
    """`native_halves` are the 16-bit reals that the target converts by itself, from and to `f32`.

    No instruction has a fast-math flag, so neither LLVM nor `ptxas` changes a value: all fusing is done here.
    """

    has_multiply_add = True
    has_shuffles = False
    divides_reals_faster = False
    """Than it does integers."""
    has_predicates = False
    """Whether an instruction can be skipped at no cost."""

    def __init__(self, native_halves: Iterable[DType]) -> None:
        self.function = Function()
        self._native_halves = tuple(native_halves)
        self._factors: dict[Value, tuple[Value, Value]] = {}
        """What each product was made from, since a sum may meet it under a name, or take its lanes apart."""
        self._guarded: dict[Value, tuple[Value, Value]] = {}
        """For each choice between a product and zero, its condition and the product."""

    def value(self, expr: Expr) -> Value:
        match expr:
            case Register() | Const():
                return expr
            case Combination(op, total, term):
                return self.combined(op, self.value(total), self.value(term))
            case Exact(op, left, right):
                return self.exactly(op, self.value(left), self.value(right))
            case Binary(op, left, right):
                return self.binary(op, self.value(left), self.value(right))
            case MultiplyAdd(left, right, addend) if self.has_multiply_add:
                return self.intrinsic("fma", self.value(left), self.value(right), self.value(addend))
            case MultiplyAdd(left, right, addend):
                return self.value(left * right + addend)
            case ProductError(left, right) if self.has_multiply_add:
                return self.value(MultiplyAdd(left, right, -(left * right)))
            case ProductError():
                return self.expand(expr.by_halves())
            case Rarely():
                return self._rarely(expr)
            case Unary(op, operand):
                return self._unary(op, self.value(operand))
            case Cast(operand, to):
                return self._cast(self.value(operand), to)
            case Select(condition, if_true, if_false):
                return self._select(self.value(condition), self.value(if_true), self.value(if_false))
            case Offset():
                return self.value(expr.flattened())
            case Bitcast(operand, to):
                return self.function.compute(to, f"bitcast {typed(self.value(operand))} to {llvm_type(to)}")
        return self._rearranged(expr)

    def expand(self, formula: Expr) -> Value:
        """Like `value`, but a node that is mentioned many times is computed once."""
        known: dict[int, Value] = {}

        def visit(node: Node) -> Value:
            assert isinstance(node, Expr)
            if id(node) not in known:
                known[id(node)] = self.value(map_children(node, visit))
            return known[id(node)]

        return self.rounded(visit(formula))

    def _rarely(self, choice: Rarely) -> Value:
        result = self._slot(choice.usual)
        with self.function.when(self._in_any_lane(choice.condition), is_rare=True):
            # Keeps LLVM from vectorizing the loop around it, which takes exponential time if the operand is invariant.
            self.function.do('call void asm sideeffect "", ""()')
            self._put(result, select(choice.condition, self.expand(choice.formula(choice.operand)), choice.usual))
        return self._got(result)

    def _integer_power(self, base: Value, exponent: Value) -> Value:
        total, square, bits = map(self._slot, (constant(1, base.type), base, exponent))
        with self.function.loop(lambda: self._in_any_lane(self._got(bits) > 0), may_unroll=False):
            factor, left = self._got(square), self._got(bits)
            self._put(total, self._got(total) * select(unequal(left & 1, 0), factor, 1))
            self._put(square, factor * factor)
            self._put(bits, left >> 1)
        return self._got(total)

    def _in_any_lane(self, condition: Expr) -> Value:
        return self.value(Horizontal(Monoid.ANY, condition) if condition.type.lanes > 1 else condition)

    def _slot(self, initial: Expr) -> Register:
        """The address of a value that changes, with that value's type."""
        slot = Register(self.function.alloca("slot", llvm_type(initial.type)), initial.type)
        self._put(slot, initial)
        return slot

    def _put(self, slot: Register, value: Expr) -> None:
        self.function.do(f"store {typed(self.value(value))}, {slot.name}")

    def _got(self, slot: Register) -> Value:
        return self.function.compute(slot.type, f"load {llvm_type(slot.type)}, {slot.name}")

    def rounded(self, value: Value) -> Value:
        """From here on, a sum takes in the value's own bits, even if it is a product."""
        self._factors.pop(value, None)
        self._guarded.pop(value, None)
        return value

    def binary(self, op: BinaryOp, left: Value, right: Value) -> Value:
        node, element = Binary(op, left, right), left.type.element
        if op in (BinaryOp.RANKED, BinaryOp.BEST):
            return self.expand((ranks.best if op is BinaryOp.BEST else ranks.ranked)(left, right))
        if element in HALF_TYPES:
            wide = Binary(op, convert(left, DType.F32), convert(right, DType.F32))
            return self.value(convert(wide, node.type.element))
        if op is BinaryOp.POW:
            formula = powers.power(left, right)
            return self.expand(formula) if formula else self._integer_power(left, right)
        if op in (BinaryOp.QUOTIENT, BinaryOp.REMAINDER):
            divide = integers.quotient if op is BinaryOp.QUOTIENT else integers.remainder
            return self.expand(divide(left, right, self.divides_reals_faster))
        if element.kind <= Kind.INTEGER:
            return self._on_integers(op, left, right)
        if op in (BinaryOp.MIN, BinaryOp.MAX):
            return self.intrinsic(f"{op.value}imum", left, right)
        if element.kind is Kind.COMPLEX and op is BinaryOp.MUL:
            result = self.complex_product(left, right, is_fused=False)
        elif element.kind is Kind.COMPLEX and op not in (BinaryOp.ADD, BinaryOp.SUB):
            result = self.expand(complex_numbers.binary(op, left, right))
        else:
            result = self.function.compute(node.type, f"{_ON_REALS[op]} {typed(left)}, {untyped(right)}")
        if op is BinaryOp.MUL:
            self._factors[result] = left, right
        return result

    def exactly(self, op: BinaryOp, left: Value, right: Value) -> Value:
        """Knowing that it never wraps, LLVM can count a loop's trips, and move a constant into an address."""
        instruction = f"{_ON_INTEGERS[op]} n{sign_of(left.type)}w {typed(left)}, {untyped(right)}"
        return self.function.compute(left.type, instruction)

    def combined(self, op: BinaryOp, total: Value, term: Value) -> Value:
        """A step of a reduction."""
        if op in (BinaryOp.MIN, BinaryOp.MAX) and term.type.element in (DType.F32, DType.F64):
            return self.value(self._least(total, term) if op is BinaryOp.MIN else -self._least(-total, -term))
        if op is BinaryOp.ADD and term in self._guarded and self.has_predicates:
            condition, product = self._guarded[term]
            return self._select(condition, self.combined(op, total, product), total)
        if op is not BinaryOp.ADD or term not in self._factors:
            return self.binary(op, total, term)
        if term.type.element.kind is Kind.COMPLEX:
            return self.value(total + self.complex_product(*self._factors[term], is_fused=True))
        return self.value(MultiplyAdd(*self._factors[term], total))

    def complex_product(self, left: Value, right: Value, is_fused: bool) -> Value:
        if is_fused:
            return self.expand(complex_numbers.fused_product(left, right))
        return self.expand(complex_numbers.binary(BinaryOp.MUL, left, right))

    def _least(self, one: Expr, other: Expr) -> Expr:
        """The same in either order. Each choice is one instruction on x86, and takes its right side on a tie or a NaN.

        Joining their bits keeps a NaN, and of two zeros gives the negative one.
        """
        one, other = self.apart(self.value(one)), self.apart(self.value(other))
        first, second = (self.apart(self.value(Select(a < b, a, b))) for a, b in ((one, other), (other, one)))
        return self.apart(self.value(from_bits(bits_of(first) | bits_of(second))))

    def apart(self, value: Value) -> Value:
        """The same real, where the target must keep LLVM from merging its making with its use."""
        return value

    def relu(self, x: Value) -> Value:
        return self.value(maximum(0, x))

    def intrinsic(self, name: str, *operands: Value, flag: str | None = None) -> Register:
        """One that is overloaded on its result, which has the type of its operands."""
        of = operands[0].type
        return self.function.call(of, f"{name}.{overload(of)}", *map(typed, operands), *([flag] if flag else []))

    def _on_integers(self, op: BinaryOp, left: Value, right: Value) -> Value:
        sign = sign_of(left.type)
        if op in (BinaryOp.MIN, BinaryOp.MAX):
            return self.intrinsic(sign + op.value, left, right)
        if op in (BinaryOp.FLOORDIV, BinaryOp.MOD):
            # An empty dimension may be a divisor whose quotient nothing uses. That must not trap.
            right = self.intrinsic("umax", right, constant(1, right.type))
        if op is BinaryOp.SHR:
            instruction = "lshr" if sign == "u" else "ashr"
        elif op is BinaryOp.ADD and left.type.element is DType.BOOL:
            instruction = "or"
        else:
            instruction = _ON_INTEGERS.get(op) or f"icmp {sign}{op.name.lower()}"
        return self.function.compute(Binary(op, left, right).type, f"{instruction} {typed(left)}, {untyped(right)}")

    def _unary(self, op: UnaryOp, x: Value) -> Value:
        element = x.type.element
        if op in (UnaryOp.ORDINAL, UnaryOp.PLACE):
            return self.expand((ranks.place if op is UnaryOp.PLACE else ranks.ordinal)(x))
        if element.kind is Kind.COMPLEX:
            return self.expand(complex_numbers.unary(op, x))
        if element in HALF_TYPES:
            return self.value(convert(Unary(op, convert(x, DType.F32)), Unary(op, x).type.element))
        if op is UnaryOp.CONJ:
            return x
        if op in _ELEMENTARY:
            return self.expand(_ELEMENTARY[op](x))
        if op is UnaryOp.RELU:
            return self.relu(x)
        if element.kind is not Kind.REAL:
            return self._unary_on_integers(op, x)
        if op is UnaryOp.NEG:
            return self._negated(x)
        return self.intrinsic("fabs" if op is UnaryOp.ABS else op.value, x)  # Also sqrt, floor and ceil.

    def _negated(self, x: Value) -> Value:
        result = self.function.compute(x.type, f"fneg {typed(x)}")
        if x in self._factors:
            left, right = self._factors[x]
            self._factors[result] = self._negated(left), right
        return result

    def _unary_on_integers(self, op: UnaryOp, x: Value) -> Value:
        match op:
            case UnaryOp.NEG:
                return self.value(0 - x)
            case UnaryOp.NOT:
                return self.value(x ^ -1)
            case UnaryOp.ABS:
                return x if sign_of(x.type) == "u" else self.value(select(x < 0, 0 - x, x))
            case UnaryOp.POPCOUNT:
                return self.intrinsic("ctpop", x)
            case UnaryOp.LEADING_ZEROS | UnaryOp.TRAILING_ZEROS:
                return self.intrinsic("ctlz" if op is UnaryOp.LEADING_ZEROS else "cttz", x, flag="i1 false")
        unexpected(op)

    def _cast(self, x: Value, to: Type) -> Value:
        source, target = x.type.element, to.element
        if source is target:
            return x
        if Kind.COMPLEX in (source.kind, target.kind):
            return self.expand(complex_numbers.converted(x, target))
        if target is DType.BOOL:
            return self.value(unequal(x, 0))
        if source in HALF_TYPES:
            return self._cast(self._widened(x), to)
        if target in HALF_TYPES:
            fits_f32 = source is DType.F32 or source.bits <= 16
            single = convert(x, DType.F32) if fits_f32 else halves.rounded_to_odd(convert(x, DType.F64))
            return self._narrowed(self.expand(single), to)
        if source.kind is Kind.REAL and target.kind is Kind.INTEGER:
            return self.function.call(to, f"fpto{sign_of(to)}i.sat.{overload(to)}.{overload(x.type)}", typed(x))
        return self.function.compute(to, f"{_conversion(source, target)} {typed(x)} to {llvm_type(to)}")

    def _widened(self, half: Value) -> Value:
        if half.type.element is DType.BF16 or DType.F16 not in self._native_halves:
            return self.expand(halves.widened(half))
        native, to = _native_type(half.type), with_lanes(DType.F32, half.type.lanes)
        number = self.function.define(f"bitcast {typed(half)} to {native}")
        return self.function.compute(to, f"fpext {native} {number} to {llvm_type(to)}")

    def _narrowed(self, x: Value, to: Type) -> Value:
        if to.element not in self._native_halves:
            return self.expand(halves.narrowed(x, to.element))
        number = self.function.define(f"fptrunc {typed(x)} to {_native_type(to)}")
        return self.function.compute(to, f"bitcast {_native_type(to)} {number} to {llvm_type(to)}")

    def _select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        of, lanes = if_true.type, condition.type.lanes
        if lanes > 1:
            condition = self.for_parts(condition, of)
        chosen = self.function.compute(of, f"select {typed(condition)}, {typed(if_true)}, {typed(if_false)}")
        if if_true in self._factors and isinstance(if_false, Const) and not if_false.value and lanes == 1:
            self._guarded[chosen] = condition, if_true
        return chosen

    def for_parts(self, mask: Value, of: Type) -> Value:
        """A mask with a lane for each part, if the type is complex."""
        if of.element.kind is not Kind.COMPLEX:
            return mask
        lanes = 2 * mask.type.lanes
        return self.shuffled(with_lanes(DType.BOOL, lanes), mask, mask, [place // 2 for place in range(lanes)])

    def _rearranged(self, expr: Expr) -> Value:
        """The nodes that move lanes and parts about."""
        match expr:
            case Extract(vector, lane):
                return self.lanes(self.value(vector), lane, 1)
            case Pack((Extract(Var() as vector, first), *_)) if expr == _run_of(vector, first, expr.type.lanes):
                return self.lanes(self.value(vector), first, expr.type.lanes)
            case Pack(elements) if shuffled := self._of_two_vectors(elements):
                return shuffled
            case Pack(elements):
                return self.joined([self.value(element) for element in elements])
            case Broadcast(scalar, lanes):
                return self._broadcast(self.value(scalar), lanes)
            case Horizontal(monoid, vector):
                return self._horizontal(monoid, self.value(vector))
            case Part(of, imaginary):
                z = self.value(of)
                return self.shuffled(expr.type, z, z, range(imaginary, 2 * z.type.lanes, 2))
            case Complex(real, imaginary):
                x, y, lanes = self.value(real), self.value(imaginary), real.type.lanes
                if lanes == 1:
                    return replace(self.joined([x, y]), type=expr.type)
                return self.shuffled(expr.type, x, y, [n // 2 + n % 2 * lanes for n in range(2 * lanes)])
        unexpected(expr)

    def _of_two_vectors(self, elements: Sequence[Expr]) -> Value | None:
        """One shuffle, if the elements are the lanes of two named vectors and the target keeps those whole."""
        picks = [each for each in elements if isinstance(each, Extract) and isinstance(each.vector, Var)]
        sources = list(dict.fromkeys(each.vector for each in picks))
        if (
            not self.has_shuffles
            or len(picks) < len(elements)
            or len(sources) != 2
            or sources[0].type != sources[1].type
        ):
            return None
        of, parts = sources[0].type, flattened(sources[0].type.element).lanes
        lanes = [sources.index(each.vector) * of.lanes + each.lane for each in picks]
        places = [lane * parts + part for lane in lanes for part in range(parts)]
        return self.shuffled(with_lanes(of.element, len(picks)), self.value(sources[0]), self.value(sources[1]), places)

    def lanes(self, vector: Value, first: int, count: int) -> Value:
        if count == vector.type.lanes:
            return vector
        parts = flattened(vector.type.element).lanes
        places = range(first * parts, (first + count) * parts)
        result = self.shuffled(with_lanes(vector.type.element, count), vector, vector, places)
        if vector in self._factors:
            left, right = self._factors[vector]
            self._factors[result] = self.lanes(left, first, count), self.lanes(right, first, count)
        return result

    def joined(self, pieces: Sequence[Value]) -> Value:
        """The lanes of all the pieces, in order."""
        if len(pieces) == 1:
            return pieces[0]
        of = with_lanes(pieces[0].type.element, sum(piece.type.lanes for piece in pieces))
        flat = [Register(untyped(piece), flattened(piece.type)) for piece in pieces]
        scalars = [self.lanes(piece, lane, 1) for piece in flat for lane in range(piece.type.lanes)]
        vector = Register("poison", of)
        for place, scalar in enumerate(scalars):
            vector = self.function.compute(of, f"insertelement {typed(vector)}, {typed(scalar)}, i32 {place}")
        return vector

    def _broadcast(self, scalar: Value, lanes: int) -> Value:
        pair, parts = self.joined([scalar] * min(lanes, 2)), range(flattened(scalar.type).lanes)
        return pair if lanes <= 2 else self.shuffled(with_lanes(pair.type.element, lanes), pair, pair, [*parts] * lanes)

    def shuffled(self, of: Type, first: Value, second: Value, places: Sequence[int]) -> Register:
        if len(places) == 1:
            return self.function.compute(of, f"extractelement {typed(first)}, i32 {places[0]}")
        mask = f"<{len(places)} x i32> <{', '.join(f'i32 {place}' for place in places)}>"
        return self.function.compute(of, f"shufflevector {typed(first)}, {typed(second)}, {mask}")

    def _horizontal(self, monoid: Monoid, vector: Value) -> Value:
        """Fold the upper half onto the lower until one lane is left."""
        half, odd = divmod(vector.type.lanes, 2)
        if not half:
            return vector
        folded = self.combined(monoid.op, self.lanes(vector, 0, half), self.lanes(vector, half, half))
        total = self._horizontal(monoid, folded)
        return self.combined(monoid.op, total, self.lanes(vector, 2 * half, 1)) if odd else total


def _run_of(vector: Expr, first: int, count: int) -> Pack:
    return Pack(tuple(Extract(vector, first + lane) for lane in range(count)))


def _conversion(source: DType, target: DType) -> str:
    if source.kind is Kind.REAL:
        return "fpext" if target.bits > source.bits else "fptrunc"
    if target.kind is Kind.REAL:
        return f"{sign_of(source)}itofp"
    if source is DType.BOOL or target.bits > source.bits:
        return "zext" if sign_of(source) == "u" else "sext"
    return "trunc" if target.bits < source.bits else "bitcast"


def _native_type(of: Type) -> str:
    return llvm_type(of).replace("i16", "half" if of.element is DType.F16 else "bfloat")
