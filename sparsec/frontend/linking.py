"""Gives each call its kernel, from the same file or an imported one, and refuses recursion and what grows too large."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, NamedTuple, TypeVar

from sparsec.diagnostics import Error, Source, SourceError, Span, did_you_mean, error_at
from sparsec.frontend import limits
from sparsec.frontend.faults import Faults
from sparsec.frontend.imports import import_lines
from sparsec.frontend.parser import breaks, parse_spec, place_of
from sparsec.frontend.syntax import (
    ARITIES,
    TYPES,
    Apply,
    Assignment,
    Call,
    Conditional,
    Declaration,
    Element,
    Iteration,
    Kernel,
    Layout,
    Name,
    Repetition,
    Spec,
    Statement,
    flattened,
    rewritten,
    subterms,
)
from sparsec.frontend.term_parser import bad_call
from sparsec.frontend.unknown_functions import hint_for_function

Definition = TypeVar("Definition", bound=Kernel | Layout)

_NEVER_HIDDEN = ("abs", "sqrt", "exp", "log", "tanh", "relu", "conj", "min", "max", "select", "stored", *TYPES)
"""On scalars, a spec may use these beside a kernel of the same name. Other functions give way, and so can be added."""


def chosen_kernel(source: Source, name: str | None) -> Kernel:
    """The one named, or else the only one of the file's own that no other calls."""
    linker = _Linker()
    spec = linker.spec(source, is_imported=False)
    own = [each for each, kernel in spec.kernels.items() if kernel.name.span.source is source]
    if name is not None:
        if name not in spec.kernels:
            raise Error(f"{source.name} has no kernel {name}; it has {', '.join(spec.kernels)}")
        return spec.kernels[name]
    uncalled = [each for each in own if each not in linker.called]
    if len(uncalled) > 1:
        raise Error(f"{source.name} has several kernels; choose one with --kernel or kernel=: {', '.join(own)}")
    return spec.kernels[uncalled[0]]


class _Bulk(NamedTuple):
    """Of statements, with their calls written in place: how many they are, and how deeply things nest in them."""

    statements: int = 0
    calls: int = 0
    loops: int = 0
    branches: int = 0


class _Linker:
    def __init__(self) -> None:
        self.called: set[str] = set()
        self._specs: dict[int, Spec] = {}
        self._bulks: dict[int, _Bulk] = {}
        """Of the kernels that are linked, by their identities."""
        self._faults = Faults()

    def spec(self, source: Source, is_imported: bool = True) -> Spec:
        if id(source) not in self._specs:
            kernels: dict[str, Kernel] = {}
            layouts: dict[str, Layout] = {}
            for written, span in import_lines(source):
                if written not in (imports := source.imports or {}):
                    raise error_at(span, f"{written} did not come with this spec", "compile the spec again")
                imported = self.spec(imports[written])
                _merge(kernels, imported.kernels, "kernel", span)
                _merge(layouts, imported.layouts, "encoding", span)
            spec = self._specs[id(source)] = parse_spec(Spec(source, kernels, layouts), is_imported)
            for name in kernels:
                self._link(name, spec, ())
            self._faults.raise_if_any()
        return self._specs[id(source)]

    def _link(self, name: str, spec: Spec, callers: tuple[str, ...]) -> Kernel:
        kernel = spec.kernels[name]
        if id(kernel) not in self._bulks:
            if any(isinstance(each, Call) for each in flattened(kernel.body)):
                kernel = spec.kernels[name] = self._with_callees(kernel, spec, (*callers, name))
            self._bulks[id(kernel)] = self._bulk(kernel.body, _Bulk())
        return kernel

    def _with_callees(self, kernel: Kernel, spec: Spec, chain: tuple[str, ...]) -> Kernel:
        declared = [each for each in (*kernel.arguments, *kernel.results) if isinstance(each, Declaration)]
        sizes = {term.name for each in declared for term in subterms(each.shape) if isinstance(term, Name)}
        tensors = {each.name.name for each in declared if each.shape}

        def linked(node: Any) -> Any:
            match node:
                case Declaration(Name(_, name), _, (_, *_)) | Assignment(_, Element(_, name, (_, *_))):
                    tensors.add(name)
                case Call():
                    with self._faults.caught():
                        node = self._resolved(node, spec, chain, tensors - sizes)
                    if isinstance(node, Call) and node.kernel:
                        results = zip(node.targets, node.kernel.declared_results, strict=False)
                        tensors.update(target.name for target, result in results if result and result.shape)
            return node

        return replace(kernel, body=rewritten(kernel.body, linked))

    def _resolved(self, call: Call, spec: Spec, chain: tuple[str, ...], tensors: set[str]) -> Statement:
        """`tensors` are the names that are known to have dimensions."""
        name, span = call.callee.name, call.callee.span
        wholes = [each.name for each in (*call.targets, *call.arguments) if isinstance(each, Name | Element)]
        elements = [each.name for each in call.arguments if isinstance(each, Element)]
        is_scalar = len(call.targets) == 1 and not call.sizes
        is_scalar &= all(wholes.count(each) == elements.count(each) for each in tensors.intersection(wholes))
        fits_function = ARITIES.get(name) == len(call.arguments) and (name != "stored" or bool(elements))
        takes_tensors = name in spec.kernels and any(each.shape for each in spec.kernels[name].arguments)
        if is_scalar and fits_function and (name in _NEVER_HIDDEN or name == chain[-1] or takes_tensors):
            value = Apply(Span(span.source, span.start, call.span.stop), name, call.arguments)
            return Assignment(call.span, call.targets[0], "=", value, None)
        if name not in spec.kernels:
            raise _unknown(call, [each for each in spec.kernels if each != chain[-1]], is_scalar or name in tensors)
        if name in chain:
            circle = " calls ".join((*chain[chain.index(name) :], name))
            raise error_at(span, f"the call is recursive: {circle}", "kernels are written in place; use repeat or for")
        limits.CALLS.enforce(len(chain), span)
        self.called.add(name)
        return replace(call, kernel=self._link(name, spec, chain))

    def _bulk(self, body: Iterable[Statement], around: _Bulk) -> _Bulk:
        """`around` has the statements before these, and the nesting that they stand in."""
        total = around
        for each in body:
            inner = around._replace(statements=total.statements + 1)
            match each:
                case Repetition() | Iteration():
                    inner = self._bulk(each.body, inner._replace(loops=around.loops + 1))
                case Conditional():
                    arm = inner._replace(branches=around.branches + 1)
                    first = self._bulk(each.body, arm)
                    second = self._bulk(each.otherwise, arm._replace(statements=first.statements))
                    inner = _Bulk(*map(max, first, second))
                case Call(span, targets, _, arguments, _, Kernel() as callee):
                    passed = _Bulk(len(targets) + len(arguments) - 1, calls=1)
                    inner = _Bulk(*map(sum, zip(inner, passed, self._bulks[id(callee)], strict=True)))
                    for limit, count in zip(_LIMITS, inner, strict=True):
                        limit.enforce(count, span)
            total = _Bulk(*map(max, total, inner))
            around = around._replace(branches=around.branches + breaks(each))
        return total


_LIMITS = limits.INLINED, limits.CALLS, limits.REPEATS, limits.BRANCHES


def _merge(known: dict[str, Definition], imported: Mapping[str, Definition], what: str, span: Span) -> None:
    """A file that is reached twice gives the very same definitions."""
    for name, definition in imported.items():
        if known.setdefault(name, definition) is not definition:
            places = place_of(known[name]), place_of(definition)
            raise error_at(span, f"the {what} {name} is defined twice: at {places[0]} and {places[1]}", "rename one")


def _unknown(call: Call, kernels: list[str], may_mean_a_value: bool) -> SourceError:
    name, span = call.callee.name, call.callee.span
    near = did_you_mean(name, kernels)
    if may_mean_a_value and (hint_for_function(name) or not get_close_matches(name, kernels, cutoff=0.75)):
        return bad_call(Name(span, name), call.arguments)
    remedy = f'define it, or import "FILE" that does{"; the kernels are " * bool(kernels)}{", ".join(kernels)}'
    return error_at(span, f"there is no kernel {name}", near or remedy)
