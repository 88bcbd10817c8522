"""From the text of a spec to the tensor IR. Whatever the text, the outcome is a `Program` or an `Error`."""

from __future__ import annotations

from collections.abc import Mapping

from sparsec.diagnostics import Source
from sparsec.frontend.checker import check
from sparsec.frontend.generics import given_types, naming_types, specialized
from sparsec.frontend.imports import with_imports
from sparsec.frontend.inlining import Callees
from sparsec.frontend.kernel_sizes import outermost_sizes
from sparsec.frontend.linking import chosen_kernel
from sparsec.ir.program import Program


def parse(
    source: Source,
    kernel: str | None = None,
    sizes: Mapping[str, int] | None = None,
    types: Mapping[str, str] | None = None,
) -> Program:
    """The kernel that is named, or else the only one that no other calls, with `sizes` and `types` compiled in."""
    chosen = chosen_kernel(with_imports(source), kernel)
    dtypes = given_types(chosen, types or {})
    typed = specialized(chosen, dtypes)
    with naming_types(dtypes):
        return check(typed, outermost_sizes(typed, sizes or {}), Callees(check))
