"""One library on one device: its functions, its handle, and its failures as ours."""

from __future__ import annotations

import importlib
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sparsec.diagnostics import Error
from sparsec.runtime.device import Device


@dataclass(frozen=True)
class Library:
    name: str
    module: str
    """Its name in `nvmath.bindings`."""
    opener: str
    package: str


CUSPARSE = Library("cuSPARSE", "cusparse", "create", "nvidia-cusparse")
CUSPARSELT = Library("cuSPARSELt", "cusparseLt", "init", "nvidia-cusparselt-cu13")


class LibraryError(Error):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Session:
    """The handle stays on the default stream, with the kernels, and goes when its last user does."""

    def __init__(self, device: Device, library: Library) -> None:
        self.device, self._library = device, library
        self._functions = _functions(device, library)
        self.lock = threading.RLock()
        """A handle, a descriptor and a workspace each serve one thread at a time."""
        self.handle: int = self.call(library.opener)
        when_dropped(self, _destroy, self._functions, self.handle)

    def call(self, name: str, *arguments: Any) -> Any:
        try:
            return getattr(self._functions, name)(*arguments)
        except Exception as fault:
            if (status := getattr(fault, "status", None)) is not None:
                raise LibraryError(f"{self._library.name} failed in {name}: {fault}", status) from None
            if isinstance(fault, RuntimeError | AttributeError) and self.device.name == "cuda":
                raise _missing(self._library, fault) from None  # nvmath loads the library at the first call.
            raise

    def destroy(self, name: str, thing: int) -> None:
        """This runs while other errors are on their way, and when objects are dropped, so it raises none."""
        with suppress(Error):
            self.call(name, thing)


_OPENING = threading.Lock()
_SESSIONS: weakref.WeakValueDictionary[tuple[Device, Library], Session] = weakref.WeakValueDictionary()


def open_session(device: Device, library: Library) -> Session:
    with _OPENING:
        session = _SESSIONS.get((device, library))
        if session is None:
            session = _SESSIONS[device, library] = Session(device, library)
        return session


def when_dropped(owner: object, clean_up: Callable[..., object], *arguments: Any) -> Callable[[], object]:
    """Runs once, when the result is called or else when `owner` goes. At exit, CUDA may have gone first."""
    finalizer = weakref.finalize(owner, clean_up, *arguments)
    finalizer.atexit = False
    return finalizer


def _destroy(functions: Any, handle: int) -> None:
    with suppress(Exception):
        functions.destroy(handle)


def _functions(device: Device, library: Library) -> Any:
    if device.name == "sim":
        from sparsec.runtime.library.stand_in import stand_in_for

        return getattr(stand_in_for(device), library.module)
    try:
        return importlib.import_module(f"nvmath.bindings.{library.module}")
    except ImportError as fault:
        raise _missing(library, fault) from None


def _missing(library: Library, fault: Exception) -> Error:
    cause = str(fault).partition("\n")[0]
    return Error(
        f"gpu-libgen needs {library.name} of CUDA 13: pip install 'sparsec[cuda]' {library.package} ({cause:.200})"
    )
