"""`sparsec compile`."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import click

from sparsec.cli.console import show
from sparsec.cli.interrupts import ending_on_interrupt
from sparsec.cli.settings import PATH, Settings, compiling
from sparsec.diagnostics import Error
from sparsec.driver import Compilation, deep_recursion, read_source
from sparsec.ir.printer import format_program
from sparsec.manifest.comment import has_manifest
from sparsec.runtime.paths import check_writable, replacing

_STDOUT = "-"


@click.command("compile")
@click.argument("spec", type=PATH)
@click.option("-o", "--output", type=PATH, default=_STDOUT, help="The file to write. Default: standard output.")
@click.option(
    "--emit",
    type=click.Choice(["ptx", "llvm", "ir", "asm"]),
    default="ptx",
    show_default=True,
    help="PTX with its manifest, LLVM IR, the lowered loop IR, or the target's bare assembly.",
)
@compiling(default_target="cuda")
def command(spec: str, output: str, emit: str, settings: Settings) -> None:
    """Compile a spec to PTX. This needs no GPU and no CUDA toolkit."""
    if output != _STDOUT:
        check_writable(output)
    source = read_source(spec)
    if output != _STDOUT:
        _protect_inputs(output, [spec, *(each.name for each in source.imported()), *settings.const.values()])
    if has_manifest(source.text):
        raise Error(f"{spec} is compiled already; `sparsec run` takes it")
    with ending_on_interrupt():
        text = _emitted(replace(settings, may_bind=False).compile(source), emit)
    if output == _STDOUT:
        show(text)
    else:
        with replacing(output) as file:
            file.write(text.encode())


def _protect_inputs(output: str, inputs: list[str]) -> None:
    for name in inputs:
        with suppress(OSError, ValueError):
            if Path(name).is_file() and Path(name).samefile(output):
                raise Error(f"cannot write {output}: it is one of the inputs")


def _emitted(compilation: Compilation, emit: str) -> str:
    match emit:
        case "ir":
            with deep_recursion():
                return format_program(compilation.lowered)
        case "llvm":
            return compilation.llvm
        case "asm":
            return compilation.assembly
    if not compilation.manifest.chip:
        raise Error("there is no PTX for the CPU; add --emit asm, --emit llvm or --emit ir")
    return compilation.ptx
