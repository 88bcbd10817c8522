"""The entry point: find the command, and turn every way of ending into a message and an exit status."""

from __future__ import annotations

import atexit
import gc
import pkgutil
import shlex
import sys
import traceback
import warnings
from collections.abc import Sequence
from importlib import import_module

import click

from sparsec.cli import commands
from sparsec.cli.console import Status, abandon_stdout, say
from sparsec.diagnostics import Error, SourceError, SparsecWarning
from sparsec.version import VERSION

_PROGRAM = "sparsec"


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in self.list_commands(ctx) and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}. The commands are {', '.join(self.list_commands(ctx))}.")
        return super().resolve_command(ctx, args)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(VERSION, prog_name=_PROGRAM, message="%(prog)s %(version)s")
def cli() -> None:
    """A sparse tensor compiler: index notation in, PTX or CPU code out.

    \b
    sparsec compile spmv.spec -o spmv.ptx
    sparsec run spmv.spec A=matrix.mtx x=@random --check
    """


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:
        arguments = sys.argv[1:]
        _collect_seldom()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", SparsecWarning)
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            return int(cli.main(list(arguments), _PROGRAM, standalone_mode=False) or Status.DONE)
    except click.ClickException as fault:
        fault.show()
        return fault.exit_code
    except (click.Abort, KeyboardInterrupt):
        say("interrupted")
        return Status.INTERRUPTED
    except (Error, OSError, MemoryError) as fault:
        _report_refusal(fault)
        return Status.REFUSED
    except Exception:
        say(traceback.format_exc())
        say(f"internal error: this is a bug in {_PROGRAM} {VERSION}. Please report it, with the files that this reads:")
        say(f"  {shlex.join([_PROGRAM, *arguments])}")
        return Status.BUG


def _collect_seldom() -> None:
    """Importing and exiting free next to nothing, yet the collector spends a tenth of a short run on them."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _report_refusal(fault: Exception) -> None:
    match fault:
        case SourceError(diagnostics=diagnostics):
            for diagnostic in diagnostics:
                say(str(diagnostic) if diagnostic.span else f"error: {diagnostic}")
        case MemoryError():
            say("error: out of memory")
        case OSError():
            abandon_stdout()
            say(f"error: {fault}")
        case _:
            say(f"error: {fault}")
