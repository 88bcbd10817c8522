"""The entry point: turn every way of ending into a message and an exit status."""

from __future__ import annotations

import atexit
import gc
import shlex
import sys
import traceback
import warnings
from collections.abc import Sequence

from sparsec.cli.console import PROGRAM, Status, abandon_stdout, say
from sparsec.diagnostics import Error, SourceError, SparsecWarning
from sparsec.version import VERSION


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:
        arguments = sys.argv[1:]
        _collect_seldom()
    try:
        from sparsec.cli.group import dispatch  # Here, so that Ctrl-C during the imports ends as quietly as later.

        with warnings.catch_warnings():
            warnings.simplefilter("always", SparsecWarning)
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            return dispatch(list(arguments))
    except KeyboardInterrupt:
        say("interrupted")
        return Status.INTERRUPTED
    except (Error, OSError, MemoryError) as fault:
        _report_refusal(fault)
        return Status.REFUSED
    except Exception:
        say(traceback.format_exc())
        say(f"internal error: this is a bug in {PROGRAM} {VERSION}. Please report it, with the files that this reads:")
        say(f"  {shlex.join([PROGRAM, *arguments])}")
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
            say(f"error: {fault.strerror or fault}" + (f": {fault.filename}" if fault.filename else ""))
        case _:
            say(f"error: {fault}")
