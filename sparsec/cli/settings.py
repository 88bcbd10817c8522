"""The options that commands share, gathered into one `Settings` for each command that compiles."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import click
from click.shell_completion import CompletionItem

from sparsec.cli.strictness import strictly
from sparsec.cli.tracing import Tracer
from sparsec.diagnostics import Source
from sparsec.driver import Compilation, Options, compile_source, deep_recursion, parse_source
from sparsec.frontend.linking import chosen_kernel
from sparsec.frontend.syntax import TYPES
from sparsec.passes.manager.registry import all_passes
from sparsec.passes.manager.sparsifier import Sparsifier
from sparsec.runtime.devices import targets
from sparsec.shapes import MAX_EXTENT
from sparsec.targets.chips import CHIPS

if TYPE_CHECKING:
    from sparsec.tensor import Array, Tensor

Command = Callable[..., Any]

PATH = click.Path(readable=False)
"""For completion only: a file that cannot be used is bad input, not bad usage."""


@dataclass(frozen=True)
class Settings:
    target: str
    gpu_chip: str | None
    kernel: str | None
    sizes: dict[str, int]
    types: dict[str, str]
    const: dict[str, str]
    pipeline: str | None
    strict: bool
    deterministic: bool
    tracer: Tracer
    may_bind: bool = True

    def options(self, source: Source) -> Options:
        """What the driver needs: the target resolved, and the constants read."""
        target = targets.resolve(self.target) if self.target == "auto" else self.target
        present = targets.present_chip() if target == "cuda" and self.gpu_chip is None else None
        types = self._types(source)
        const = self._constants(source, types) if self.const else {}
        return Options(
            target,
            chip=self.gpu_chip,
            pipeline=self.pipeline,
            sizes=self.sizes,
            const=const,
            kernel=self.kernel,
            deterministic=self.deterministic,
            strict=self.strict,
            default_chip=present,
            may_bind=self.may_bind,
            types=types,
        )

    def compile(self, source: Source, *, complete: bool = True) -> Compilation:
        return compile_source(source, self.options(source), self.tracer, complete=complete)

    def _types(self, source: Source) -> dict[str, str]:
        """Those that `--type` leaves open come from the files and numbers on the command line."""
        with deep_recursion():
            kernel = chosen_kernel(source, self.kernel)
        if all(name in self.types for name in kernel.type_names):
            return dict(sorted(self.types.items()))
        from sparsec.cli.inputs import types_of

        return types_of(kernel, self.types, {**click.get_current_context().params.get("inputs", {}), **self.const})

    def _constants(self, source: Source, types: dict[str, str]) -> dict[str, Tensor | Array]:
        from sparsec.cli.inputs import load_inputs

        program, _ = parse_source(source, Options(sizes=self.sizes, kernel=self.kernel, types=types))
        seed = click.get_current_context().params.get("seed", 0)
        return load_inputs(program.name, program.arguments, self.const, self.sizes, seed, partial=True).values


def assignments(context: click.Context, parameter: click.Parameter, texts: Iterable[str]) -> dict[str, str]:
    """The callback for `NAME=VALUE` words."""
    values: dict[str, str] = {}
    for text in texts:
        name, _, value = text.partition("=")
        if not name or not value:
            raise click.BadParameter(f"expected {(parameter.metavar or '').strip('[].')}, not {text!r}")
        if name in values:
            raise click.BadParameter(f"{name} is given twice")
        values[name] = value
    return values


def _sizes(context: click.Context, parameter: click.Parameter, texts: Iterable[str]) -> dict[str, int]:
    sizes = assignments(context, parameter, (part.strip() for text in texts for part in text.split(",")))
    for name, value in sizes.items():
        if not re.fullmatch("[0-9]{1,19}", value) or int(value) > MAX_EXTENT:
            raise click.BadParameter(f"{name} must be a whole number from 0 to 2^63 - 1, not {value!r}")
    return {name: int(value) for name, value in sizes.items()}


def _types(context: click.Context, parameter: click.Parameter, texts: Iterable[str]) -> dict[str, str]:
    types = assignments(context, parameter, (part.strip() for text in texts for part in text.split(",")))
    for name, value in types.items():
        if value not in TYPES:
            raise click.BadParameter(f"{name} must be one of {' '.join(TYPES)}, not {value!r}")
    return types


def _tolerance(context: click.Context, parameter: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 <= value < math.inf:
        raise click.BadParameter("a tolerance must be finite and not negative")
    return value


def tolerance_options(command: Command) -> Command:
    for flag, kind in (("--atol", "absolute"), ("--rtol", "relative")):
        add_option = click.option(flag, type=float, callback=_tolerance, help=f"The {kind} tolerance of comparisons.")
        command = add_option(command)
    return command


def _pass_names(context: click.Context, parameter: click.Parameter, texts: Iterable[str]) -> frozenset[str]:
    return frozenset(name.strip() for text in texts for name in text.split(","))


def complete_pass(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    """Complete the last name of a list."""
    done = typed[: max(typed.rfind(","), typed.rfind("(")) + 1]
    return [done + name for name in (*all_passes(), Sparsifier.name) if (done + name).startswith(typed)]


def _complete_chip(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return [chip for chip in CHIPS if chip.startswith(typed)]


def _complete_file(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


def named_files(*names: str, help: str) -> Callable[[Command], Command]:
    """An option that takes `NAME=FILE`, any number of times."""
    return click.option(
        *names, metavar="NAME=FILE", multiple=True, callback=assignments, shell_complete=_complete_file, help=help
    )


def _ir_option(when: str) -> Callable[[Command], Command]:
    return click.option(
        *(f"--print-ir-{when}", f"--mlir-print-ir-{when}", f"print_{when}"),
        metavar="PASS",
        multiple=True,
        callback=_pass_names,
        shell_complete=complete_pass,
        help=f"Print the IR {when} this pass.",
    )


def _flag(*names: str, help: str) -> Callable[[Command], Command]:
    return click.option(*names, is_flag=True, help=help)


inputs_argument = click.argument(
    "inputs", nargs=-1, metavar="[NAME=VALUE]...", callback=assignments, shell_complete=_complete_file
)
seed_option = click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="The seed of @random.")

_COMPILING = (
    click.option("--gpu-chip", metavar="sm_NN", shell_complete=_complete_chip, help="Default: the GPU's, else sm_80."),
    click.option("--kernel", metavar="NAME", help="Which kernel, if the spec has several."),
    click.option("--size", "sizes", metavar="NAME=N", multiple=True, callback=_sizes, help="Fix a size."),
    click.option("--type", "types", metavar="NAME=TYPE", multiple=True, callback=_types, help="Fix a generic type."),
    named_files("--const", help="Compile this operand's pattern and values in."),
    click.option("--pass-pipeline", "pipeline", metavar="STRING", shell_complete=complete_pass, help="Passes to run."),
    _flag("--strict", help="Fail on a warning, as when a repeat runs out of rounds."),
    _flag("--deterministic", help="Give the same bits on every run, with any number of threads."),
    _flag("--dump-pass-pipeline", "--mlir-dump-pass-pipeline", "dump_pipeline", help="Print the pipeline, expanded."),
    _ir_option("before"),
    _ir_option("after"),
    _flag("--print-ir-before-all", "--mlir-print-ir-before-all", "print_before_all", help="Likewise, for every pass."),
    _flag("--print-ir-after-all", "--mlir-print-ir-after-all", "print_after_all", help="Likewise, for every pass."),
    _flag("--timing", "--mlir-timing", "timing", help="Print how long each stage of compiling took."),
)


def compiling(default_target: str) -> Callable[[Command], Command]:
    """Give a command the shared options. It receives them as its parameter `settings`."""
    choices = click.Choice(["auto", *targets.TARGETS])
    target = click.option("--target", type=choices, default=default_target, show_default=True, help="What to run on.")

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_settings(**given: Any) -> Any:
            tracer = Tracer(**{field.name: given.pop(field.name) for field in fields(Tracer) if field.init})
            shared = {
                field.name: given.pop(field.name)
                for field in fields(Settings)
                if field.name not in ("tracer", "may_bind")
            }
            run = functools.partial(command, settings=Settings(**shared, tracer=tracer), **given)
            outcome = strictly(run) if shared["strict"] else run()
            tracer.report_timing()
            return outcome

        decorated: Command = with_settings
        for add_option in reversed((target, *_COMPILING)):
            decorated = add_option(decorated)
        return decorated

    return decorate
