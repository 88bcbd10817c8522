"""Parse the command line, and run the command that it names."""

from __future__ import annotations

import pkgutil
from importlib import import_module

import click

from sparsec.cli import commands
from sparsec.cli.console import PROGRAM, Status
from sparsec.version import VERSION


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
@click.version_option(VERSION, prog_name=PROGRAM, message="%(prog)s %(version)s")
def cli() -> None:
    """A sparse tensor compiler: index notation in, PTX or CPU code out.

    \b
    sparsec compile spmv.spec -o spmv.ptx
    sparsec run spmv.spec A=matrix.mtx x=@random --check
    """


def dispatch(arguments: list[str]) -> int:
    try:
        return int(cli.main(arguments, PROGRAM, standalone_mode=False) or Status.DONE)
    except click.ClickException as fault:
        fault.show()
        return fault.exit_code
    except click.Abort:
        raise KeyboardInterrupt from None
