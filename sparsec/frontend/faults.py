"""Collects errors, so that one run reports several."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from sparsec.diagnostics import Diagnostic, SourceError
from sparsec.frontend.limits import PastLimit

_MOST = 20


class FollowUp(Exception):
    """This part of the spec cannot be checked, because of an error that is already reported."""


class Faults:
    def __init__(self) -> None:
        self._found: list[Diagnostic] = []

    def add(self, error: SourceError) -> None:
        self._found += [diagnostic for diagnostic in error.diagnostics if diagnostic not in self._found]
        if isinstance(error, PastLimit):
            raise PastLimit(*self._found) from None
        if len(self._found) >= _MOST:
            self.raise_if_any()

    @contextmanager
    def caught(self) -> Iterator[None]:
        try:
            yield
        except SourceError as error:
            self.add(error)
        except FollowUp:
            pass

    def raise_if_any(self) -> None:
        if self._found:
            raise SourceError(*self._found) from None
