"""What each pass did to each statement, or why it declined."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from sparsec.cli.explaining.formatting import columns, wrapped
from sparsec.driver import Compilation
from sparsec.ir.control import AssignSlab, assignments_in
from sparsec.ir.printer import format_node
from sparsec.ir.tensor import Assign
from sparsec.passes.base import Remark

_NO_COST = "nothing of its own: it is part of another statement, or not needed"


def cost_lines(compilation: Compilation) -> Iterator[str]:
    """A pass that takes a statement over speaks before sparsification, which sees only what is left of it."""
    costs = {label: cost for run in reversed(compilation.runs) for label, cost in run.costs.items()}
    rows = [(f"{_named(each)}:", costs.get(each.label, _NO_COST)) for each in assignments_in(compilation.parsed)]
    return columns(rows, max((len(name) for name, _ in rows), default=0), "  ")


def remark_lines(compilation: Compilation) -> Iterator[str]:
    remarks = list(dict.fromkeys(compilation.remarks))
    alike = _declining_alike(remarks)
    headings = {each.label: _heading(each) for each in assignments_in(compilation.parsed)}
    headings |= {each.label: f"{each.label}:" for each in remarks if each.label and each.label not in headings}
    sections = {
        heading: [each for each in remarks if each.label == label and each.pass_name not in alike]
        for label, heading in headings.items()
    }
    sections["each statement:"] = [each for each in remarks if each.pass_name in alike]
    sections["the whole program:"] = [each for each in remarks if not each.label and each.pass_name not in alike]
    width = max((len(remark.pass_name) for remark in remarks), default=0) + len("+ ")
    for heading, own in sections.items():
        if own:
            yield from (heading, *columns(_rows(own), width, "  "), "")


def _heading(statement: Assign | AssignSlab) -> str:
    """The statement as the front end read it, with its sums written out."""
    text = format_node(statement).removesuffix(f"  # {statement.label}")
    return "\n".join(wrapped(f"{_named(statement)}:  ", text))


def _named(statement: Assign | AssignSlab) -> str:
    return statement.label + (f", {statement.span.line_text}" if statement.span else "")


def _declining_alike(remarks: Sequence[Remark]) -> set[str]:
    """The passes that turn down several statements, all for one reason."""
    by_pass: dict[str, list[Remark]] = {}
    for remark in remarks:
        by_pass.setdefault(remark.pass_name, []).append(remark)
    return {
        name
        for name, own in by_pass.items()
        if len(own) > 1 and all(not each.applied and each.text == own[0].text for each in own)
    }


def _rows(remarks: Sequence[Remark]) -> Iterator[tuple[str, str]]:
    """A pass that has several things to say is named once."""
    rows = dict.fromkeys((f"{'+' if each.applied else '-'} {each.pass_name}", each.text) for each in remarks)
    for name, own in groupby(rows, key=lambda row: row[0]):
        yield from ((name if place == 0 else "", text) for place, (_, text) in enumerate(own))
