"""Counts and amounts, as messages and reports write them."""

from __future__ import annotations

from collections.abc import Sequence


def counted(number: int | str, noun: str) -> str:
    """As in "1,024 threads". The number may be a formula."""
    return f"{number:,} {noun}{'s' * (number != 1)}" if isinstance(number, int) else f"{number} {noun}s"


def memory_size(nbytes: int) -> str:
    for power, unit in enumerate(("MiB", "GiB", "TiB", "PiB", "EiB"), start=2):
        if nbytes < 1024 ** (power + 1):
            return f"{nbytes / 1024**power:.1f} {unit}"
    return "over 1000 EiB"


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e9, ("ns", "µs", "ms", "s"))


def prefixed(amount: float, unit: str) -> str:
    """Three digits and a decimal prefix, as in "4.24 TB/s"."""
    return _scaled(amount, [prefix + unit for prefix in ("", "k", "M", "G", "T", "P")])


def _scaled(amount: float, units: Sequence[str]) -> str:
    """Each of the units is a thousand of the one before."""
    for unit in units[:-1]:
        if amount < 999.5:
            return f"{amount:.3g} {unit}"
        amount /= 1000
    return f"{amount:.3g} {units[-1]}" if amount < 999.5 else f"{amount:,.0f} {units[-1]}"
