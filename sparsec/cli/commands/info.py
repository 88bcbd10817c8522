"""`sparsec info`."""

from __future__ import annotations

import click

from sparsec.cli.console import show, table
from sparsec.cli.options import PATH
from sparsec.cli.pattern import Pattern
from sparsec.cli.plots import check_plot, pattern_figure, save_figure
from sparsec.runtime import files, targets
from sparsec.version import VERSION


@click.command("info")
@click.argument("file", type=PATH, required=False)
@click.option("--plot", type=PATH, metavar="FILE.png", help="Draw where the file's entries lie, and its row lengths.")
def command(file: str | None, plot: str | None) -> None:
    """Describe this machine's targets, or a tensor file."""
    if file is None:
        if plot is not None:
            raise click.UsageError("--plot needs a FILE to draw")
        rows = [(each.name, "usable" if each.usable else "missing", each.detail) for each in targets.status()]
        show(f"sparsec {VERSION}\n{table(rows, '  ')}\n--target auto means {targets.resolve('auto')}")
        return
    if plot is not None:
        check_plot(plot)
    pattern = Pattern.of(files.read(file))
    show(f"{file}\n{table(pattern.facts(), '  ')}")
    if plot is not None:
        save_figure(pattern_figure(pattern, file), plot)
