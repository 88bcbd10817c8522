"""Checks that a call fits its kernel, and finds what the kernel's types and sizes stand for there."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from sparsec.diagnostics import SourceError, Span, did_you_mean, error_at
from sparsec.frontend.faults import FollowUp
from sparsec.frontend.implicit_sums import unbound_indices
from sparsec.frontend.kernel_sizes import size_names
from sparsec.frontend.promotion import Promotion, joined
from sparsec.frontend.size_arithmetic import Arithmetic
from sparsec.frontend.symbols import Scope
from sparsec.frontend.syntax import Apply, Assignment, Call, Declaration, Element, Kernel, Literal, Name, Term
from sparsec.ir.notation import format_expr
from sparsec.ir.scalar import Expr
from sparsec.ir.storage import TensorDecl
from sparsec.ir.types import DType, Kind
from sparsec.wording import counted


class Fit:
    def __init__(self, call: Call, callee: Kernel, scope: Scope) -> None:
        self._call, self._callee, self._scope, self._name = call, callee, scope, callee.name.name
        self._check_counts()
        self.tensors = [self._tensor(*pair) for pair in zip(callee.arguments, call.arguments, strict=True)]
        """For each argument, the caller's tensor, or None for an expression."""
        self._targets = [self._target(*pair) for pair in zip(callee.declared_results, call.targets, strict=True)]
        self.types = {name: self._type(name) for name in callee.type_names}
        self.sizes = self._sizes()

    def check(self, span: Span, theirs: TensorDecl, ours: TensorDecl, is_result: bool) -> None:
        """Once the callee is lowered: whether values can pass between one of its tensors and one of the caller's."""
        role = f"the result {theirs.name} of {self._name}" if is_result else f"{self._name}'s {theirs.name}"
        if theirs.shape != ours.shape:
            shapes = [f"[{', '.join(map(format_expr, each.shape))}]" for each in (ours, theirs)]
            hint = f"sizes must agree as written, and the kernel is {self._heading()}"
            raise error_at(span, f"{ours.name} has the shape {shapes[0]}, but {role} has {shapes[1]} here", hint)
        source, target = (theirs, ours) if is_result else (ours, theirs)
        if source.dtype.kind > target.dtype.kind > Kind.BOOL:
            hint = f"convert it in a statement of its own, with {target.dtype}(...)"
            raise error_at(span, f"{ours.name} is {ours.dtype}, but {role} is {theirs.dtype}", hint)

    def _check_counts(self) -> None:
        call, callee = self._call, self._callee
        if len(call.arguments) != len(callee.arguments):
            wanted = counted(len(callee.arguments), "argument")
            raise self._misfit(call.callee.span, f"{self._name} takes {wanted}, not {len(call.arguments)}")
        if len(call.targets) != len(callee.results):
            wanted = counted(len(callee.results), "result")
            raise self._misfit(call.span, f"{self._name} has {wanted}, not {len(call.targets)}")
        for place, target in enumerate(call.targets):
            if any(target.name == other.name for other in call.targets[:place]):
                raise error_at(target.span, f"{target.name} would take two results", "give each a name of its own")

    def _tensor(self, parameter: Declaration, argument: Term) -> TensorDecl | None:
        scope, rank, role = self._scope, len(parameter.shape), f"{self._name}'s {parameter.name.name}"
        if isinstance(argument, Name) and (rank or argument.name not in scope.sizes):
            tensor = scope.tensors.get(argument.name)
            if tensor and tensor.rank != rank:
                raise self._misfit(argument.span, f"{argument.text} has rank {tensor.rank}, but {role} has rank {rank}")
            return scope.read(Element(argument.span, argument.name, (argument,) * rank))
        if rank:
            hint = "assign it to a temporary first, and pass that by its name alone"
            raise error_at(argument.span, f"{role} takes a whole tensor, without subscripts or arithmetic", hint)
        for index in unbound_indices([argument], scope.values):
            hint = f"reduce over it, as in sum({index.name}: ...)"
            raise error_at(index.span, f"{role} takes one value, but this has one for each {index.name}", hint)
        return None

    def _target(self, result: Declaration | None, target: Element) -> TensorDecl | None:
        if target.name in self._scope.broken:
            raise FollowUp
        tensor = self._scope.tensors.get(target.name)
        if tensor and result and tensor.rank != len(result.shape):
            role = f"the result {result.name.name} of {self._name} has rank {len(result.shape)}"
            raise self._misfit(target.span, f"{target.name} has rank {tensor.rank}, but {role}")
        return tensor

    def _type(self, name: str) -> DType:
        """Tensors decide, and have to agree. Without one, scalars do, and else a target that is declared."""
        call, callee = self._call, self._callee
        places = _witnesses(callee, name)
        tensors = [(at, tensor) for at in places if (tensor := self.tensors[at])]
        if places and callee.arguments[places[0]].shape:
            first = tensors[0][1]
            for at, tensor in tensors:
                if tensor.dtype is not first.dtype:
                    message = f"{self._name}'s {name} is {first.dtype} in {first.name}, but {tensor.dtype} in "
                    hint = f"copy one to a tensor that is declared with the other's type, as in let t: {first.dtype}[N]"
                    raise error_at(call.arguments[at].span, message + tensor.name, hint)
        if len(tensors) == len(places) and len(dtypes := {tensor.dtype for _, tensor in tensors}) == 1:
            return dtypes.pop()
        if places:
            terms = [call.arguments[at] for at in places]
            promotion = Promotion(self._scope, terms)
            return promotion.computing_type(joined(map(promotion.demand, terms)))
        for result, target in zip(callee.declared_results, self._targets, strict=True):
            if result and target and result.variable == name:
                return target.dtype
        hint = f"give {self._name} an argument of that type, or declare the target of a result that has it"
        raise error_at(call.callee.span, f"nothing gives the type {name} of {self._name}", hint)

    def _sizes(self) -> dict[str, Expr]:
        """The first tensor that has a size gives it. `check` holds the others to that."""
        call, callee = self._call, self._callee
        needed, others = size_names(callee)
        sizes: dict[str, Expr] = {}
        for size, value in call.sizes:
            if size.name not in needed and size.name not in others:
                hint = did_you_mean(size.name, needed) or f"only sizes go by name, and the kernel is {self._heading()}"
                raise error_at(size.span, f"{self._name} has no size {size.name}", hint)
            if size.name in sizes:
                raise error_at(size.span, f"the size {size.name} is given twice")
            sizes[size.name] = Arithmetic(self._scope, {}).extent(value, self._name)
        declarations = (*callee.arguments, *callee.declared_results)
        for declaration, tensor in zip(declarations, (*self.tensors, *self._targets), strict=True):
            for written, extent in zip(declaration.shape, tensor.shape, strict=True) if declaration and tensor else ():
                if isinstance(written, Name):
                    sizes.setdefault(written.name, extent)
        for name in needed:
            if name not in sizes:
                is_of_result = any(each and any(at.mentions(name) for at in each.shape) for each in declarations)
                hint = f"add {name}=... to the call" + ", or declare its target with let" * is_of_result
                raise error_at(call.callee.span, f"nothing gives the size {name} of {self._name}", hint)
        return sizes

    def _misfit(self, span: Span, message: str) -> SourceError:
        return error_at(span, message, f"the kernel is {self._heading()}")

    def _heading(self) -> str:
        callee = self._callee
        return f"{self._name}({_listed(callee.arguments)}) -> ({_listed(callee.results)})"


def _listed(parameters: Sequence[Declaration | Name]) -> str:
    def written(each: Declaration) -> str:
        shape = f"[{', '.join(extent.text for extent in each.shape)}]" if each.shape else ""
        return f"{each.name.name}: {each.variable or each.dtype}{shape}"

    return ", ".join(each.name if isinstance(each, Name) else written(each) for each in parameters)


def _witnesses(callee: Kernel, variable: str) -> list[int]:
    """The places of the arguments that give a type: the tensors that have it, or else the scalars."""
    places = [at for at, each in enumerate(callee.arguments) if each.variable == variable]
    return [at for at in places if callee.arguments[at].shape] or places


def stand_ins(call: Call) -> Iterator[Assignment]:
    """For the inference of types: an assignment to each target, of a value that has its result's type."""
    assert call.kernel
    span, zero = call.span, Literal(call.span, 0)
    for target, result in zip(call.targets, call.kernel.declared_results, strict=False):
        value: Term = Apply(span, result.dtype.value, (zero,)) if result and not result.variable else zero
        if result and result.variable:
            choices: list[Term] = []
            for at in _witnesses(call.kernel, result.variable):
                rank, (argument,) = len(call.kernel.arguments[at].shape), call.arguments[at : at + 1] or (zero,)
                name = argument.name if rank and isinstance(argument, Name) else None
                choices.append(Element(span, name, (zero,) * rank) if name else argument)
            value = Apply(span, "select", (Literal(span, True), *choices)) if choices else zero
        indices = tuple(Name(span, f"i.{at}") for at in range(len(result.shape) if result else 0))
        yield Assignment(span, Element(span, target.name, indices), "=", value, None)
