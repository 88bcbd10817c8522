"""From a spec's text to code and a manifest, with every stage on the way kept for those who ask."""

from __future__ import annotations

import os
import re
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from sparsec.diagnostics import Error, Source, did_you_mean
from sparsec.frontend import parse
from sparsec.frontend.imports import read_text, with_imports
from sparsec.frontend.lexer import warn_of_divisions
from sparsec.ir.node import Form
from sparsec.ir.program import Program
from sparsec.ir.verifier import verify
from sparsec.manifest.manifest import Manifest, Origin
from sparsec.passes.base import Remark
from sparsec.passes.manager.plan import Plan, format_plan, plan_pipeline, with_control_lowered, with_topk_lowered
from sparsec.passes.manager.registry import BACKENDS
from sparsec.passes.manager.runner import Observer, PassRun, run_passes
from sparsec.passes.nvidia.gpu_target import GpuTarget
from sparsec.runtime.devices.targets import kind_of
from sparsec.targets.target import Target

if TYPE_CHECKING:
    from sparsec.codegen import Code
    from sparsec.tensor import Array, Tensor

DEFAULT_CHIP = "sm_80"

_RECURSION_LIMIT = 6000
_RECURSION_LOCK = threading.RLock()


@dataclass(frozen=True)
class Options:
    """`chip` is the one asked for, if any. `default_chip` serves if the pipeline names none either."""

    target: str = "cuda"
    chip: str | None = None
    pipeline: str | None = None
    sizes: Mapping[str, int] = field(default_factory=dict)
    const: Mapping[str, Tensor | Array] = field(default_factory=dict)
    kernel: str | None = None
    deterministic: bool = False
    strict: bool = False
    default_chip: str | None = None
    may_bind: bool = False
    """Whether the default pipeline compiles the variants for bound operands, which takes longer than all else."""
    types: Mapping[str, str] = field(default_factory=dict)

    @property
    def backend(self) -> str:
        return kind_of(self.target).backend


@dataclass(frozen=True)
class Compilation:
    """Code is generated when it is first asked for, which needs a pipeline that was completed."""

    origin: Origin
    parsed: Program
    """The program before any pass, with its constants: what the reference evaluator takes."""
    runs: tuple[PassRun, ...]
    worth_binding: tuple[str, ...]
    """The arguments that `may_bind` would have compiled variants for. With none, it would change nothing."""
    observer: Observer = field(repr=False, compare=False)

    @property
    def lowered(self) -> Program:
        return self.runs[-1].after if self.runs else self.parsed

    @property
    def remarks(self) -> list[Remark]:
        return [remark for run in self.runs for remark in run.remarks]

    @cached_property
    def code(self) -> Code:
        from sparsec.codegen import generate

        with _activity("verifier", self.observer):
            verify(self.lowered, Form.LOWERED)
        with _activity("code generation", self.observer):
            return generate(self.lowered)

    @cached_property
    def manifest(self) -> Manifest:
        program, code = self.lowered, self.code
        with _activity("code generation", self.observer):
            # Code generation narrows sm_90 to sm_90a if it needs that chip's own instructions.
            chip, steps = code.machine.chip, code.steps
        return Manifest(program.name, chip, program.arguments, program.results, steps, self.origin, program.constants)

    @cached_property
    def llvm(self) -> str:
        code = self.code
        with _activity("code generation", self.observer):
            return code.llvm

    @cached_property
    def assembly(self) -> str:
        code = self.code
        with _activity("LLVM", self.observer):
            return code.assembly

    @cached_property
    def ptx(self) -> str:
        """The file that stands alone: the manifest, then the code."""
        from sparsec.manifest.comment import to_ptx

        with deep_recursion():
            return to_ptx(self.manifest, self.assembly)

    @cached_property
    def binary(self) -> bytes:
        """What a device loads: the PTX, or the host's object code."""
        if self.manifest.chip:
            return self.ptx.encode()
        code = self.code
        with _activity("LLVM", self.observer):
            return code.object_code


def read_source(path: str | os.PathLike[str]) -> Source:
    """A spec with all that it imports, or a PTX file."""
    from sparsec.manifest.comment import has_manifest

    name = os.fsdecode(path)
    if re.search(r"\.(np[yz]|(s?mtx|tns)(\.gz|\.bz2)?)$", name, re.IGNORECASE):
        raise Error(f"{name} is a tensor file, where a spec is expected; it would be given as NAME={name}")
    source = read_text(name)
    return source if name.lower().endswith(".ptx") or has_manifest(source.text) else with_imports(source)


def compile_source(
    source: Source, options: Options, observer: Observer | None = None, *, complete: bool = True
) -> Compilation:
    """Run the pipeline. Unless `complete`, run only what it names, and add no lowering."""
    observer = observer or Observer()
    plan = plan_pipeline(options.pipeline, options.backend, complete=complete, may_bind=options.may_bind)
    target = _target(options, plan)
    observer.planned(plan)
    with _activity("front end", observer):
        source = with_imports(source)
        parsed, sizes = parse_source(source, options)
        warn_of_divisions(source)
    parsed, plan = replace(parsed, target=target), with_topk_lowered(with_control_lowered(plan, parsed), parsed)
    with _activity("verifier", observer):
        verify(parsed)
    with deep_recursion():
        runs = tuple(run_passes(plan, parsed, observer, strict=options.strict))
    constants = {tensor.name: data for tensor, data in parsed.constants.items()}
    origin = Origin(source.text, sizes, format_plan(plan), options.deterministic, constants)
    origin = replace(origin, types=options.types, imports=source.imports or {})
    remarks = (each for planned, run in zip(plan, runs, strict=True) if planned.is_default for each in run.remarks)
    worth_binding = tuple({each.unless_bound: None for each in remarks if each.unless_bound})
    return Compilation(origin, parsed, runs, worth_binding, observer)


def parse_source(source: Source, options: Options) -> tuple[Program, dict[str, int]]:
    """The program with its `const` operands moved in, and the sizes that are fixed: those given, and theirs."""
    sizes = dict(options.sizes)
    with deep_recursion():
        program = parse(source, options.kernel, sizes, options.types)
        if not options.const:
            return program, dict(sorted(sizes.items()))
        from sparsec.runtime.storage.operands import constant

        _check_constant_names(program, options.const)
        given = [tensor for tensor in program.arguments if tensor.name in options.const]
        data = {tensor.name: constant(tensor, options.const[tensor.name], sizes) for tensor in given}
        program = parse(source, options.kernel, sizes, options.types)
    arguments = tuple(tensor for tensor in program.arguments if tensor.name not in data)
    constants = {tensor: data[tensor.name] for tensor in program.arguments if tensor.name in data}
    return replace(program, arguments=arguments, constants=constants), dict(sorted(sizes.items()))


def embedded_spec(manifest: Manifest, file_name: str) -> tuple[Source, Options]:
    """What compiles a manifest's kernel for the CPU. Its pipeline, which may be a GPU's, is left behind."""
    origin = manifest.origin
    options = Options(
        "cpu", sizes=origin.sizes, const=origin.constants, kernel=manifest.name, deterministic=origin.deterministic
    )
    return Source(f"the spec in {file_name}", origin.spec, origin.imports), replace(options, types=origin.types)


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Make room for recursion over deep expressions. The limit is the whole process's, so threads take turns."""
    with _RECURSION_LOCK:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)


@contextmanager
def _activity(name: str, observer: Observer) -> Iterator[None]:
    start = time.perf_counter()
    with deep_recursion():
        yield
    observer.timed(name, time.perf_counter() - start)


def _check_constant_names(program: Program, const: Mapping[str, object]) -> None:
    known = [tensor.name for tensor in program.arguments]
    for name in const:
        if name not in known:
            hint = did_you_mean(name, known) or f"its arguments are {', '.join(known) or 'none'}"
            raise Error(f"{program.name} has no argument {name} to compile in; {hint}")


def _target(options: Options, plan: Plan) -> Target:
    from sparsec.codegen import GENERATORS

    named = [each.pass_.gpu_chip for each in plan if isinstance(each.pass_, GpuTarget)]
    asked = sorted({chip for chip in (options.chip, *named) if chip is not None})
    if len(asked) > 1 and GpuTarget in BACKENDS[options.backend].passes:
        raise Error(f"the options and the pipeline ask for more than one chip: {' and '.join(asked)}")
    target = GENERATORS[options.backend].target(options.chip or options.default_chip or DEFAULT_CHIP)
    return replace(target, deterministic=options.deterministic)
