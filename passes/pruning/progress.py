"""A progress bar for slow passes: on a terminal only, and only once a second has passed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

_DELAY_SECONDS = 1.0


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[float], object]]:
    """Gives a function that takes how many of the `total` pieces are done, fractions too."""
    layout = "{l_bar}{bar}| {elapsed}<{remaining}"
    with tqdm(desc=label, total=total, delay=_DELAY_SECONDS, leave=False, bar_format=layout, disable=None) as bar:
        yield lambda done: bar.update(min(done, total) - bar.n)
