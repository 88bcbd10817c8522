"""Keep a forked child working, though the parent's other threads do not come along.

A fork waits for work that cannot be picked up halfway: compiling, which imports modules and runs LLVM. It never waits
for a call. The child gets new locks instead, and drops what the call had begun.
"""

from __future__ import annotations

import logging  # noqa: F401 - hooks run last to first, and its own takes a lock that an import under way may need.
import os
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Protocol, TypeVar

MadeT = TypeVar("MadeT")


class Survivor(Protocol):
    def after_fork(self) -> None:
        """Runs in the child, while that has one thread."""


_survivors: weakref.WeakSet[Survivor] = weakref.WeakSet()


def mend_after_fork(survivor: Survivor) -> None:
    _survivors.add(survivor)


class Lock:
    """A reentrant lock that is free in a forked child, unless the thread that forked holds it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        mend_after_fork(self)

    def acquire(self) -> None:
        self._lock.acquire()

    def release(self) -> None:
        self._lock.release()

    __enter__ = acquire

    def __exit__(self, *fault: object) -> None:
        self._lock.release()

    def after_fork(self) -> None:
        if is_abandoned(self._lock):
            self._lock = threading.RLock()


def is_abandoned(lock: threading.RLock) -> bool:
    """In a child: whether a thread that was left behind holds it."""
    if not lock.acquire(blocking=False):
        return True
    lock.release()
    return False


class _Gate:
    """Any number of threads may be inside. A fork closes it, and waits for them to leave."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._inside: Counter[int] = Counter()
        self._forks: dict[int, ExitStack] = {}

    @contextmanager
    def passing(self) -> Iterator[None]:
        me = threading.get_ident()
        with self._changed:
            self._changed.wait_for(lambda: not self._forks or me in self._inside or me in self._forks)
            self._inside[me] += 1
        try:
            yield
        finally:
            with self._changed:
                self._inside -= Counter([me])
                self._changed.notify_all()

    def close(self) -> None:
        me = threading.get_ident()
        with self._changed:
            held = self._forks[me] = ExitStack()
            self._changed.wait_for(lambda: self._inside.keys() <= self._forks.keys())
        # Finalisers call LLVM too, from any thread and at any time.
        if (llvm := getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None)) is not None:
            held.enter_context(llvm._lock)

    def reopen(self) -> None:
        with self._changed:
            self._forks.pop(threading.get_ident(), ExitStack()).close()
            self._changed.notify_all()

    def reopen_in_child(self) -> None:
        me = threading.get_ident()
        self._forks.get(me, ExitStack()).close()
        self._changed, self._forks = threading.Condition(), {}
        self._inside = +Counter({me: self._inside[me]})
        for survivor in list(_survivors):
            survivor.after_fork()


_gate = _Gate()
delaying_fork = _gate.passing
"""Whoever enters this holds no lock that a thread inside may wait for."""

os.register_at_fork(before=_gate.close, after_in_parent=_gate.reopen, after_in_child=_gate.reopen_in_child)


def made_once(make: Callable[..., MadeT]) -> Callable[..., MadeT]:
    """As `functools.cache`, which would let threads that ask at the same time each make their own."""
    made, lock = cache(make), threading.Lock()

    @cache
    def get(*arguments: object) -> MadeT:
        with delaying_fork(), lock:  # In this order, no fork finds the lock held.
            return made(*arguments)

    return get
