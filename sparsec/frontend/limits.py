"""Limits on a spec. They lie well above real use, and keep every later pass quick and its recursion shallow."""

from __future__ import annotations

from dataclasses import dataclass

from sparsec.diagnostics import Diagnostic, SourceError, Span


class PastLimit(SourceError):
    """Unlike after other faults, nothing more of the spec is read."""


@dataclass(frozen=True)
class Limit:
    most: int
    what: str
    hint: str | None = None

    def enforce(self, count: int, span: Span | None) -> None:
        if count > self.most:
            raise PastLimit(Diagnostic(f"the limit is {self.most:,} {self.what}", span, self.hint))


_SPLIT = "split the statement, with a temporary"

CHARACTERS = Limit(1_000_000, "characters in a spec")
TOKEN_LENGTH = Limit(128, "characters in a name or a number")
PARAMETERS = Limit(256, "arguments or results of a kernel")
STATEMENTS = Limit(1000, "statements in a kernel")
REPEATS = Limit(8, "levels of repeat and for")
BRANCHES = Limit(32, "levels of if", "an else if is a level, and so is what follows a break in its loop")
CALLS = Limit(16, "levels of calls")
INLINED = Limit(2000, "statements in a kernel with its calls written in place, where each argument and result is one")
IMPORTS = Limit(64, "files that a spec imports, directly or not")
IMPORTED_CHARACTERS = Limit(1_000_000, "characters in all the files that a spec imports")
RANK = Limit(16, "dimensions of a tensor")
BLOCK = Limit(65536, "for the size of a block, group or slice")
DEPTH = Limit(100, "levels of operations in an expression, conversions included", "group a long chain with ( )")
OPERANDS = Limit(256, "accesses in a statement", _SPLIT)
TERMS = Limit(4000, "names, numbers and operations in a statement", _SPLIT)
INDICES = Limit(32, "indices in a statement", _SPLIT)
SIZE_TERMS = Limit(32, "terms and factors in a size or a subscript, once it is multiplied out")
