"""Tries seeds, and writes a failure as a script that shows it."""

from tests.whole_programs.calls import spelled
from tests.whole_programs.shrinking import shrink
from tests.whole_programs.trial import draw_cases


def try_seed(seed, sandbox, tally, mix, shrinks=True):
    """The report of the seed's first failure, or None."""
    tally["programs"] += 1
    for case in draw_cases(seed, mix):
        fault, counts = sandbox.try_case(case)
        tally.update(counts)
        if fault:
            tally["failures"] += 1
            if shrinks and fault.kind != "hangs":
                case, fault = shrink(case, fault, sandbox.try_case)
            detail = fault.detail.replace("\n", "\n# ")
            head = f"# seed {seed} ({case.variant}): {fault.kind}: {detail}"
            return f"{head}\n{script(case)}" if shrinks else head
    return None


def summary(tally):
    judged, exact = (tally[what] / max(tally["elements"], 1) for what in ("judged", "exact"))
    return (
        f"{tally['programs']} programs, {tally['failures']} failed; "
        f"{tally['runs']} runs, {tally['comparisons']} of them also compared with the plain one, "
        f"and {tally['errors']} ending in an error that was due; "
        f"of {tally['elements']} elements, {judged:.1%} judged, {exact:.1%} to the bit"
    )


def script(case):
    program, variant = case.variant.applied_to(case.program), case.variant
    spec = "\n".join(spelled(program, variant.call, variant.is_generic)).strip()
    lines = ["import numpy as np, sparsec", "from numpy import inf, nan", f'spec = """{spec}"""']
    for tensor in program.arguments:
        values, listed = case.data.operands[tensor.name]
        text = f"np.array({(values[listed] if tensor.is_sparse else values).tolist()}, '{values.dtype}')"
        if tensor.is_sparse:
            text = (
                f"sparsec.Tensor(np.array({[row.tolist() for row in listed.nonzero()]}, int), {text}, {values.shape})"
            )
        lines.append(f"{tensor.name} = {text}")
    names = [tensor.name for tensor in program.arguments]
    if variant.target == "reference":
        given = ", ".join(f"{name}={name}" for name in names)
        return "\n".join([*lines, "from tests.support import check", f"print(check(spec, 'cpu', {given}))", ""])
    const, bound, given = (
        ", ".join(f"{name}={name}" for name in names if name in chosen)
        for chosen in (variant.const, variant.bound, set(names) - {*variant.const, *variant.bound})
    )
    kernel = f"sparsec.compile(spec, {variant.target!r}, pipeline={variant.pipeline!r}"
    kernel += (f", const=dict({const}))" if const else ")") + (f".bind({bound})" if bound else "")
    return "\n".join([*lines, f"print({kernel}({given}))", ""])
