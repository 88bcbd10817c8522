"""Makes a failing case small."""

from dataclasses import replace

import numpy as np

from tests.whole_programs.data import Data
from tests.whole_programs.inference import Unfit, tensors_of
from tests.whole_programs.syntax import (
    SIZE_OF,
    Assign,
    Fold,
    For,
    If,
    Index,
    Literal,
    Repeat,
    Size,
    Subscripted,
    TopK,
    assigned_by,
    assignments,
    expressions,
    free_indices,
    read_by,
    statements,
    walk,
)
from tests.whole_programs.variants import Variant

_MOST_TRIES = 400


def shrink(case, fault, try_case):
    """The smallest case found that has the same kind of fault, and its fault."""
    tries, has_shrunk = 0, True
    while has_shrunk:
        has_shrunk = False
        for smaller in (_simpler_variants, _smaller_programs, _smaller_sizes, _plainer_values):
            place = 0
            while tries < _MOST_TRIES and (candidates := list(smaller(case))[place:]):
                found, tries = try_case(candidates[0])[0], tries + 1
                if found and found.kind == fault.kind:
                    case, fault, has_shrunk = candidates[0], found, True
                else:
                    place += 1
    return case, fault


def _simpler_variants(case):
    for field, plain in vars(Variant()).items():
        if getattr(case.variant, field) != plain and (field, case.variant.target) != ("is_scheduled", "sim"):
            yield replace(case, variant=replace(case.variant, **{field: plain}))


def _smaller_programs(case):
    program = case.program
    tensors = tensors_of(program)
    targets = dict.fromkeys(statement.name for statement in assignments(program.body))
    candidates = []
    for name in targets:
        if program.results != (name,) and (name in program.results or _is_needless(program, name)):
            is_declared = tensors[name] in (*program.arguments, *program.declared)
            declared = program.declared if is_declared else (*program.declared, tensors[name])
            candidates.append(replace(program, results=(name,), declared=declared))
    candidates += [replace(program, body=body) for body in _smaller_bodies(program.body)]
    for field in ("arguments", "declared"):
        own = getattr(program, field)
        for place, tensor in enumerate(own):
            if tensor.is_sparse and len(tensor.sizes) == 2 and tensor.encoding != "csr":
                simpler = (*own[:place], replace(tensor, encoding="csr"), *own[place + 1 :])
                candidates.append(replace(program, **{field: simpler}))
    for candidate in map(_tidied, candidates):
        try:
            tensors_of(candidate)
        except Unfit:
            continue
        if candidate.results and candidate.arguments:
            yield replace(case, program=candidate)


def _is_needless(program, name):
    """Whether some statement would go if only `name` were returned."""
    return len(assignments(_live(program.body, {name}))) < len(assignments(program.body))


def _live(body, needed):
    kept = []
    for statement in reversed(body):
        if needed & assigned_by([statement]):
            kept.insert(0, statement)
            needed = needed | read_by([statement])
    return tuple(kept)


def _tidied(program):
    body = _live(program.body, set(program.results))
    assigned = assigned_by(body)
    sizes = {size for tensor in program.declared if tensor.name in assigned for size in tensor.sizes}
    sizes |= {expr.name for expr in walk(*expressions(*statements(body))) if isinstance(expr, Size)}
    arguments = []
    # One that is not used stays if it alone gives a size.
    for tensor in sorted(program.arguments, key=lambda tensor: tensor.name not in assigned | read_by(body)):
        if tensor.name in assigned | read_by(body) or sizes & set(tensor.sizes):
            arguments.append(tensor)
            sizes -= set(tensor.sizes)
    return replace(
        program,
        arguments=tuple(arguments),
        declared=tuple(tensor for tensor in program.declared if tensor.name in assigned),
        results=tuple(name for name in program.results if name in assigned),
        body=body,
    )


def _smaller_bodies(body):
    for place in range(len(body)):
        yield body[:place] + body[place + 1 :]
    for place, statement in enumerate(body):
        for others in _smaller_statements(statement):
            yield (*body[:place], *others, *body[place + 1 :])


def _smaller_statements(statement):
    changes = []
    for block in statement.blocks:
        yield getattr(statement, block)
        changes += [{block: body} for body in _smaller_bodies(getattr(statement, block))]
    if isinstance(statement, Repeat):
        changes += [{"condition": None}] * (statement.condition is not None) + [{"count": 2}] * (statement.count > 2)
    elif isinstance(statement, If):
        changes += [{"condition": condition} for condition in _smaller_expressions(statement.condition)]
    elif isinstance(statement, For):
        whole = (Size(SIZE_OF[statement.counter[0]]),)
        changes += [{"exprs": whole}] * (statement.exprs != whole)
    elif isinstance(statement, Assign):
        changes += [{"op": "="}] * (statement.op != "=")
        targets = [
            each for each in _smaller_expressions(statement.target) if getattr(each, "name", "") == statement.name
        ]
        changes += [{"indices": target.indices, "computed": target.computed} for target in targets]
        if statement.where is not None:
            changes += [{"where": where} for where in (None, *_smaller_expressions(statement.where))]
        changes += [{"value": value} for value in _smaller_expressions(statement.value)]
    for change in changes:
        yield [replace(statement, **change)]


def _smaller_expressions(expr):
    yield from expr.parts
    if isinstance(expr, Fold | TopK) and expr.where is not None:
        yield replace(expr, where=None)
    if isinstance(expr, Subscripted):
        for place, part in enumerate(expr.parts):
            for plain in (*map(Index, sorted(free_indices(part))), *[Literal(0)] * (part != Literal(0))):
                yield expr.with_parts((*expr.parts[:place], plain, *expr.parts[place + 1 :]))
    for place, part in enumerate(expr.parts):
        for smaller in _smaller_expressions(part):
            yield expr.with_parts((*expr.parts[:place], smaller, *expr.parts[place + 1 :]))


def _smaller_sizes(case):
    used = {size for tensor in case.program.arguments for size in tensor.sizes}
    for size in sorted(used):
        extent = case.data.sizes[size]
        step = extent // 2
        while step and step * 12 >= extent:
            for start in range(0, extent, step):
                yield _cut(case, size, np.r_[:start, start + step : extent])
            step //= 2


def _cut(case, size, kept):
    operands = {}
    for tensor in case.program.arguments:
        arrays = case.data.operands[tensor.name]
        for axis in (axis for axis, own in enumerate(tensor.sizes) if own == size):
            arrays = tuple(array.take(kept, axis) for array in arrays)
        if tensor.points_into == size:  # Subscripts follow their elements, and strays stay outside.
            places = arrays[0]
            moved = np.minimum(np.searchsorted(kept, places), len(kept) - 1).astype(places.dtype)
            arrays = np.where((places >= 0) & (places < case.data.sizes[size]), moved, places), arrays[1]
        operands[tensor.name] = arrays
    return replace(case, data=Data(case.data.sizes | {size: len(kept)}, operands))


def _plainer_values(case):
    """Entries go, or become 1: all of an operand's at once, and one by one if it is small."""
    for tensor in case.program.arguments:
        values, listed = case.data.operands[tensor.name]
        places = np.arange(values.size).reshape(values.shape)
        singles = [places == place for place in places[listed]] if listed.sum() <= 16 else []
        for chosen in (listed, listed & np.isfinite(values) & (values != 0), *singles):
            changes = [(0, listed & ~chosen)] if tensor.is_sparse and chosen.any() else []
            plain = 0 if tensor.points_into else 1
            changes += [(plain, listed)] if (values[chosen] != plain).any() else []
            for value, pattern in changes:
                arrays = np.where(chosen, values.dtype.type(value), values), pattern
                yield replace(case, data=replace(case.data, operands=case.data.operands | {tensor.name: arrays}))
