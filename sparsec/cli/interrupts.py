"""Let Ctrl-C end a command that is deep in native code, where Python would notice it only afterwards."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sparsec.cli.console import Status, say

_PATIENCE_SECONDS = 0.5


@contextmanager
def ending_on_interrupt() -> Iterator[None]:
    """Exit at once if the block is not left soon after Ctrl-C. It must write no file, as nothing gets cleaned up."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    left = threading.Event()

    def watch() -> None:
        with os.fdopen(reading, "rb", buffering=0) as signals:
            while number := signals.read(1):
                if number[0] == signal.SIGINT and not left.wait(_PATIENCE_SECONDS):
                    say("interrupted")
                    os._exit(Status.INTERRUPTED)

    threading.Thread(target=watch, daemon=True).start()
    previous = signal.set_wakeup_fd(writing)
    try:
        yield
    finally:
        left.set()
        signal.set_wakeup_fd(previous)
        os.close(writing)
