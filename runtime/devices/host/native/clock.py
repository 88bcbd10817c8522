"""The time, in nanoseconds."""

from __future__ import annotations

import sys
import time

from sparsec.runtime.devices.host.native import system
from sparsec.runtime.devices.host.native.language import Words, room

FINE = time.CLOCK_MONOTONIC
COARSE = 6 if sys.platform == "linux" else FINE
"""It ticks every few milliseconds, and takes a few nanoseconds to read."""


def now(clock: int) -> int:
    moment = Words(room(16))
    system.clock_gettime(clock, moment)
    return moment[0] * 1_000_000_000 + moment[1]
