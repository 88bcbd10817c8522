"""Programs, steps and statements as text. It is for reading: nothing parses it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import fields

from sparsec.ir.control import AssignSlab, Break, ForLoop, IfElse
from sparsec.ir.decompositions import Decomposition, SparseBlocks
from sparsec.ir.library import Analyse, Call, Layout, Matrix, Operation
from sparsec.ir.loop import (
    Accumulate,
    Ballot,
    CoIterate,
    CompareAndSwap,
    Declare,
    Drain,
    For,
    If,
    Instruction,
    Iterations,
    Kernel,
    Let,
    LevelWalk,
    Range,
    Reduce,
    Scratch,
    Set,
    Shuffle,
    Stmt,
    Store,
    Update,
    While,
)
from sparsec.ir.naming import unnumbered
from sparsec.ir.node import Node, children, find, substitute
from sparsec.ir.notation import format_call, format_declaration, format_element, format_encoding, format_expr, listed
from sparsec.ir.program import Program
from sparsec.ir.scalar import ONE, TRUE, Expr, Var
from sparsec.ir.steps import Alias, Allocate, Branch, Check, Define, Loop, Prepare, Read, Release, Step
from sparsec.ir.subscripts import RangeCheck
from sparsec.ir.tensor import Assign, Repeat
from sparsec.ir.types import INDEX
from sparsec.ir.variables import defined_in

__all__ = ["format_declaration", "format_encoding", "format_expr", "format_node", "format_program"]

Lines = Iterator[str]


def format_program(program: Program) -> str:
    arguments = ", ".join(map(format_declaration, program.arguments))
    results = ", ".join(map(format_declaration, program.results))
    assigned = {statement.target: None for statement in _statements(program.steps)}
    body = [f"const {format_declaration(tensor)}" for tensor in program.constants]
    body += [f"let {format_declaration(tensor)}" for tensor in assigned if tensor not in program.declared]
    header = f"program {program.name}({arguments}) -> ({results}) for {program.target.name}"
    return "".join(f"{line}\n" for line in _indented(header, [*body, *_each(program.steps)]))


def format_node(node: Node) -> str:
    """Any step, statement or expression."""
    return "\n".join(_lines(node))


def _statements(nodes: Iterable[Node]) -> Iterator[Assign]:
    """The tensor statements that have not become kernels."""
    for node in nodes:
        if isinstance(node, Assign):
            yield node
        elif isinstance(node, Step) and not isinstance(node, Kernel):
            yield from _statements(children(node))


def _each(nodes: Iterable[Node]) -> Lines:
    for node in nodes:
        yield from _lines(node)


def _indented(header: str, lines: Iterable[str]) -> Lines:
    yield f"{header}:"
    yield from [f"  {line}" for line in lines] or ["  pass"]


def _block(header: str, body: Iterable[Node]) -> Lines:
    return _indented(header, _each(body))


def _lines(node: Node) -> Lines:
    match node:
        case Kernel():
            yield from _kernel(_with_short_names(node))
        case Repeat(count, condition, body):
            guard = "" if condition is None else f" while {format_expr(condition)}"
            yield from _block(f"repeat {format_expr(count)}{guard}", body)
        case ForLoop(counter, start, stop, step, body):
            yield from _block(f"for {counter.name} in range({listed((start, stop, step))})", body)
        case Loop(count, test, condition, body):
            header = f"repeat {format_expr(count)}"
            yield from _indented(header, [*_each(test), f"break unless {format_expr(condition)}", *_each(body)])
        case Decomposition() | SparseBlocks():
            yield from node.lines()
        case Prepare(body):
            yield from _block("prepare", body)
        case (
            If(condition, if_true, if_false)
            | Branch(condition, if_true, if_false)
            | IfElse(condition, if_true, if_false)
        ):
            yield from _block(f"if {format_expr(condition)}", if_true)
            if if_false:
                yield from _block("else", if_false)
        case For():
            yield from _block(_loop_header(node), node.body)
        case While(condition, body):
            yield from _block(f"while {format_expr(condition)}", body)
        case CoIterate():
            yield from _co_iteration(node)
        case Reduce(accumulators, body):
            started = (f"{each.var.name}: {each.var.type} {each.monoid.value}" for each in accumulators)
            yield from _block(f"reduce {', '.join(started)}", body)
        case _ if line := _simple_step(node) or _simple_statement(node):
            yield line
        case _:
            yield from _from_fields(node)


def _kernel(kernel: Kernel) -> Lines:
    header = f"kernel {kernel.name} of {kernel.label}"
    if kernel.grid is not None:
        header += f" on {format_call(kernel.grid)}"
    notes = [] if kernel.source is None else [f"# {_assignment(kernel.source)}"]
    if kernel.schedule is not None:
        first, *rest = _lines(kernel.schedule)
        notes += [f"schedule {first}", *rest]
    return _indented(header, [*notes, *_each(kernel.body)])


def _with_short_names(kernel: Kernel) -> Kernel:
    """Number each kernel's locals afresh, so that its text does not depend on what else was given a name."""
    local = defined_in(kernel)
    taken = {var.name for var in set(find(kernel, Var)).difference(local)}
    uses: dict[str, int] = {}
    renamed = {}
    for var in local:
        name = stem = unnumbered(var.name)
        while name in taken:
            uses[stem] = uses.get(stem, 1) + 1
            name = f"{stem}.{uses[stem]}"
        taken.add(name)
        renamed[var] = Var(name, var.type)
    return substitute(kernel, renamed)


def _domain(domain: Range | LevelWalk) -> str:
    if isinstance(domain, Range):
        step = f" step {format_expr(domain.step)}" * (domain.step != ONE)
        return f"{format_expr(domain.start)}..{format_expr(domain.stop)}{step}"
    parents = format_expr(domain.parent) + (f"..{format_expr(domain.run_stop)}" if domain.run_stop else "")
    words = [f"{domain.tensor.name}.level{domain.depth}"]
    words += [f"under {parents}"] if domain.depth else []
    words += [f"if {format_expr(domain.present)}"] if domain.present != TRUE else []
    words += [f"part {_domain(domain.part)}"] if domain.part else []
    return f"walk({' '.join(words)})"


def _co_iteration(merge: CoIterate) -> Lines:
    header = [f"co-iterate {merge.coordinate.name} < {format_expr(merge.extent)}" + " peeled" * merge.peeled]
    for walk, found, position, stop in zip(merge.walks, merge.found, merge.positions, merge.run_stops, strict=True):
        run = f"..{stop.name}" if stop else ""
        header.append(f"    with {found.name} at {position.name}{run} in {_domain(walk)}")
    yield from header[:-1]
    yield from _block(header[-1], merge.body)


def _loop_header(loop: For) -> str:
    words = [f"for {_typed(loop.var)} in {_domain(loop.domain)}"]
    words += [loop.iterations.value] if loop.iterations is not Iterations.SEQUENTIAL else []
    words += [f"[{loop.index}]"] if loop.index else []
    words += [f"unroll {loop.unroll}"] if loop.unroll else []
    return " ".join(words)


def _typed(var: Var) -> str:
    return var.name if var.type is INDEX else f"{var.name}: {var.type}"


def _assignment(statement: Assign) -> str:
    subscripts = f"[{listed(statement.indices)}]" if statement.indices else ""
    return f"{statement.target.name}{subscripts} = {format_expr(statement.value)}"


def _simple_step(node: Node) -> str | None:
    match node:
        case Assign(target, label=label):
            return (
                _assignment(node)
                + ", nonzeros only" * node.drops_zeros
                + (f"  # {label}" if label != target.name else "")
            )
        case AssignSlab(target, subscripts, value, label):
            notes = ", nonzeros only" * node.drops_zeros + ", in its pattern" * node.keeps_pattern
            return f"{target.name}[{listed(subscripts)}] = {format_expr(value)}{notes}  # {label}"
        case Break():
            return "break"
        case Allocate(buffer, length, zeroed):
            return f"allocate {buffer.name}: {buffer.element}[{format_expr(length)}]" + " zeroed" * zeroed
        case Alias(buffer, source):
            return f"alias {buffer.name} = {source.name}"
        case Release(buffer):
            return f"release {buffer.name}"
        case Define(scalar, value):
            return f"define {scalar.name} = {format_expr(value)}"
        case Read(scalar, buffer, index):
            return f"read {scalar.name} = {buffer.name}[{format_expr(index)}]"
        case RangeCheck(_, subscript, extent, guard):
            return f"check {format_expr(subscript)} in 0..{format_expr(extent)}" + f" where {format_expr(guard)}" * (
                guard != TRUE
            )
        case Check(condition, message, values):
            return f"check {format_expr(condition)} else {listed((message, *values))}"
        case Analyse():
            return _analysis(node)
        case Call(plan, a, b, c, addend):
            read = (*a, *b, addend) if addend else (*a, *b)
            return f"call {plan.name}({listed(read)}) -> {listed(c)}"
    return None


def _analysis(step: Analyse) -> str:
    a = _matrix(step.a) if step.operation is Operation.PLAIN else f"{step.operation.value}({_matrix(step.a)})"
    terms = f"{step.alpha} * " * (step.alpha != 1) + f"{a} * {_matrix(step.b)}"
    terms += f" + {step.beta} * addend" * bool(step.beta)
    routine = f"cusparse {step.routine.value} {step.algorithm.value}"
    return f"analyse {listed(step.defined)} = {routine}: {terms} -> {_matrix(step.c)}, from {listed(step.buffers)}"


def _matrix(matrix: Matrix) -> str:
    block = f"({format_expr(matrix.block)})" * (matrix.layout in (Layout.BSR, Layout.SELL))
    return f"{matrix.element}[{listed((matrix.rows, matrix.columns))}] {matrix.layout.value}{block}"


def _simple_statement(node: Node) -> str | None:
    match node:
        case Let(var, value):
            return f"let {var.name} = {format_expr(value)}"
        case Declare(var, value):
            return f"var {_typed(var)} = {format_expr(value)}"
        case Set(var, value):
            return f"{var.name} = {format_expr(value)}"
        case Scratch(buffer, length, alignment):
            return f"{buffer.space.value} {buffer.name}: {buffer.element}[{length}] aligned {alignment}"
        case Store(value=value):
            return f"store {format_element(node, 'value')} = {format_expr(value)}"
        case Update(monoid=monoid, value=value, previous=previous):
            place = format_element(node, "monoid", "value", "previous")
            return _defining((previous,) if previous else (), f"update {place} {monoid.value}= {format_expr(value)}")
        case Accumulate(accumulator, value):
            return f"accumulate {accumulator.var.name}, {format_expr(value)}"
        case Drain(var, accumulator):
            return _defining((var,), f"drain {accumulator.var.name}")
        case Shuffle(var) | Ballot(var) | CompareAndSwap(var):
            return _defining((var,), format_call(node, "var", "previous"))
        case Instruction(results=results):
            return _defining(results, format_call(node, "results"))
    return None


def _defining(variables: tuple[Var, ...], text: str) -> str:
    return f"let {listed(variables)} = {text}" if variables else text


def _from_fields(node: Node) -> Lines:
    """A node with no form of its own: a call, with the fields that hold statements indented under it."""
    if isinstance(node, Expr):
        yield format_expr(node)
        return
    values = {field.name: getattr(node, field.name) for field in fields(node)}
    nested = {name: _as_nodes(value) for name, value in values.items() if _holds_statements(value)}
    header = format_call(node, *nested)
    if len(nested) > 1:
        yield from _indented(header, (line for name, body in nested.items() for line in _block(name, body)))
    else:
        yield from _block(header, *nested.values()) if nested else [header]


def _as_nodes(value: Node | tuple[Node, ...]) -> list[Node]:
    return [value] if isinstance(value, Node) else children(value)


def _holds_statements(value: object) -> bool:
    if isinstance(value, Expr) or not isinstance(value, Node | tuple):
        return False
    return isinstance(value, Stmt | Step) or any(map(_holds_statements, children(value)))
