"""Times, sizes and rates for people to read: three digits and a unit."""

from __future__ import annotations

from collections.abc import Sequence


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e9, ("ns", "µs", "ms", "s"))


def rate(amount: float, unit: str) -> str:
    """With a decimal prefix, as in "4.24 TB/s"."""
    return _scaled(amount, [prefix + unit for prefix in ("", "k", "M", "G", "T", "P")])


def _scaled(amount: float, units: Sequence[str]) -> str:
    """Each of the units is a thousand of the one before."""
    for unit in units[:-1]:
        if amount < 999.5:
            return f"{amount:.3g} {unit}"
        amount /= 1000
    return f"{amount:.3g} {units[-1]}" if amount < 999.5 else f"{amount:,.0f} {units[-1]}"
