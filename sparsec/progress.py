"""A progress bar for slow files and passes: on a terminal only, and only once a second has passed."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Report = Callable[[float, float], object]
"""Takes the amount done and the whole amount."""

DELAY_SECONDS = 1.0


@contextmanager
def progress(label: str) -> Iterator[Report]:
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda done, total: None
        return

    from tqdm import tqdm

    layout = "{l_bar}{bar}| {elapsed}<{remaining}"
    with tqdm(desc=label, total=100, delay=DELAY_SECONDS, leave=False, bar_format=layout) as bar:
        yield lambda done, total: bar.update(100 * min(done, total) // max(total, 1) - bar.n)
