"""Spells a program in other ways that mean the same: with a call, an import or a generic type."""

import random
import re
from dataclasses import dataclass, replace

from tests.whole_programs.inference import tensors_of
from tests.whole_programs.syntax import (
    Assign,
    For,
    If,
    Program,
    Size,
    Statement,
    Tensor,
    Turn,
    assigned_by,
    expressions,
    leaves,
    read_by,
    statements,
    walk,
)

_OTHER_SIZE = {"N": "M", "M": "D", "D": "N"}
"""The callee's names for the caller's sizes, so that confusing the two shows."""


@dataclass(frozen=True)
class _Call(Statement):
    callee: Program
    exprs = ()

    def lines(self):
        arguments = ", ".join(tensor.name for tensor in self.callee.arguments)
        return [f"{', '.join(self.callee.results)} = {self.callee.name}({arguments})"]


def spelled(program, call, is_generic):
    """The texts of the callee, which may be empty, and of the kernel. `call` seeds the choice of what moves."""
    kernels = _outlined(program, random.Random(call)) if call else None
    callee, program = kernels or (None, program)
    texts = [_generic(kernel) if is_generic else str(kernel) for kernel in (callee, program) if kernel]
    return re.sub(r"\b[NMD]\b", lambda size: _OTHER_SIZE[size[0]], "".join(texts[:-1])), texts[-1]


def _generic(kernel):
    type_ = next((tensor.type for tensor in kernel.arguments if tensor.sizes and tensor.type != "bool"), None)
    text = str(kernel)
    return re.sub(rf"\b{type_}\b", "Element", text).replace("(", "<Element>(", 1) if type_ else text


def _runs(body, known, rebuilt):
    """Each run of statements, the tensors with a value before it, and a function that puts another in its place."""
    for start, statement in enumerate(body):
        before = known | assigned_by(body[:start])
        for stop in range(start + 1, len(body) + 1):
            yield body[start:stop], before, lambda new, a=start, b=stop: rebuilt((*body[:a], new, *body[b:]))
        # A branch may tell that a statement keeps a pattern, which a callee would not know.
        if statement.blocks and not (isinstance(statement, If) and "stored" in str(statement.condition)):

            def around(inner, at=start):
                return rebuilt((*body[:at], replace(body[at], body=inner), *body[at + 1 :]))

            yield from _runs(statement.body, before, around)


def _outlined(program, rng):
    tensors, runs = tensors_of(program), list(_runs(program.body, {each.name for each in program.arguments}, tuple))
    rng.shuffle(runs)
    for run, known, replaced in runs:
        assigned = assigned_by(run)
        rest = replaced(_Call(None))
        results = sorted(assigned & {*program.results, *read_by(rest), *assigned_by(rest), *known})
        # A callee's own tensors start anew at each call.
        is_anew = all(_is_first_set_whole(run, name) for name in assigned - known) or run[0] in program.body
        if not results or leaves(run) or not is_anew:
            continue
        arguments = [tensors[name] for name in sorted(known & (assigned | read_by(run)))]
        exprs = list(walk(*expressions(*statements(run))))
        sizes = {expr.name for expr in exprs if isinstance(expr, Size)}
        for size in sorted(sizes.union(*(tensors[name].sizes for name in assigned))):
            if not any(size in tensor.sizes for tensor in arguments):
                arguments.append(next(tensor for tensor in program.arguments if size in tensor.sizes))
        counters = {expr.name for expr in exprs if isinstance(expr, Turn)}
        counters -= {statement.counter for statement in statements(run) if isinstance(statement, For)}
        arguments += [Tensor(name, "i64", "") for name in sorted(counters)]
        declared = [tensors[name] for name in sorted(assigned - known)]
        declared = [each for each in declared if each.name in results or each in program.declared or counters]
        callee = Program(tuple(arguments), tuple(declared), tuple(results), run, "part")
        kept = [tensor for tensor in program.declared if tensor.name not in assigned - set(results)]
        kept += [
            tensors[name]
            for name in results
            if tensors[name] not in (*program.arguments, *kept) and name in assigned_by(rest)
        ]
        return callee, replace(program, declared=tuple(kept), body=replaced(_Call(callee)))
    return None


def _is_first_set_whole(run, name):
    first = next(statement for statement in run if name in assigned_by([statement]))
    return isinstance(first, Assign) and not first.computed
