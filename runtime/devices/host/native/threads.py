"""The thread pool.

A launch deals its blocks out in equal *shares*, one for each thread, so that a thread meets the same data every time.
Each thread claims chunks from its own share and then from the others'. The caller is the first thread. It waits only
for chunks that have been claimed, so a worker that is asleep, descheduled or was never created costs nothing.

A claim is a subtraction from a share's `left` that finds it positive. Only after one does a thread read what to run,
and that cannot change until the thread has taken its blocks off `pending`. So a late worker can do no harm.
"""

from __future__ import annotations

from sparsec.runtime.devices.host.native import system
from sparsec.runtime.devices.host.native.clock import FINE, now
from sparsec.runtime.devices.host.native.language import (
    Code,
    Record,
    address,
    call,
    exchange,
    fence,
    fetch_add,
    load,
    pause,
    store,
)

LINE_BYTES = 128
"""What different threads write lies this far apart. The C library's objects fit in it too."""

_CHUNKS = 16
_PATIENCE_NANOSECONDS = 1_000_000
"""How long a worker waits before it sleeps. Waking costs the caller some 20 microseconds, and the worker comes late."""
_SPINS_A_YIELD = 256
_STACK_BYTES = 8 << 20
"""Kernels keep tiles on the stack."""


class Pool(Record, spacing=LINE_BYTES):
    """A line for each share follows. All starts as zeros, but for `threads`."""

    threads: int
    is_busy: int
    pending: int
    """The blocks of the launch that have not finished."""
    has_sleepers: int
    has_started: int
    mutex: int
    condition: int
    attributes: int


class _Share(Record):
    """All that a worker needs lies in the one line that it watches."""

    left: int
    stop: int
    chunk: int
    shares: int
    kernel: Code
    arguments: int
    blocks: int
    home: Pool


def launch(pool: Pool, kernel: Code, blocks: int, arguments: int) -> None:
    """Run all blocks. While another caller has the workers, this one works alone."""
    shares = min(pool.threads, blocks)
    if shares <= 1 or exchange(pool.is_busy, 1):
        call(kernel, arguments, 0, blocks, blocks)
        return
    if not pool.has_started:
        _start_workers(pool)
    store(pool.pending, blocks)
    each, stop = blocks // shares, 0
    for number in range(shares):
        share, count = _share(pool, number), each + (number < blocks % shares)
        stop += count
        share.stop, share.kernel, share.arguments, share.blocks = stop, kernel, arguments, blocks
        store(share.chunk, max(each // _CHUNKS, 1))
        store(share.shares, shares)
        store(share.left, count)
    _wake_workers(pool)
    _work(pool, 0, shares)
    spins = 0
    while load(pool.pending):
        spins = _relax(spins)
    store(pool.is_busy, 0)


def _share(pool: Pool, number: int) -> _Share:
    return _Share(pool + Pool.BYTES + number * LINE_BYTES)


def _work(pool: Pool, own: int, shares: int) -> None:
    """Drain every share, starting with the thread's own."""
    for visited in range(shares):
        share, finished = _share(pool, (own + visited) % shares), 0
        while load(share.left) > 0:
            chunk = load(share.chunk)
            left = fetch_add(share.left, -chunk)
            if left <= 0:
                break
            first, count = share.stop - left, min(chunk, left)
            call(share.kernel, share.arguments, first, first + count, share.blocks)
            finished += count
        if finished:
            fetch_add(pool.pending, -finished)


def _worker(share: _Share) -> None:
    """Once woken, it watches again even if its share is gone, because another launch is likely to follow."""
    pool = share.home
    while True:
        if _watch(share):
            _work(pool, (share - _share(pool, 0)) // LINE_BYTES, load(share.shares))
        else:
            _sleep(pool, share)


def _watch(share: _Share) -> int:
    """Whether work came in time."""
    spins, deadline = 0, now(FINE) + _PATIENCE_NANOSECONDS
    while load(share.left) <= 0:
        spins = _relax(spins)
        if spins % _SPINS_A_YIELD == 0 and now(FINE) > deadline:
            return 0
    return 1


def _relax(spins: int) -> int:
    """One round of waiting. Now and then it yields, in case the awaited thread needs this core."""
    pause()
    if (spins + 1) % _SPINS_A_YIELD == 0:
        system.sched_yield()
    return spins + 1


def _sleep(pool: Pool, share: _Share) -> None:
    """Either this sees the share that is being dealt, or `_wake_workers` sees this sleeper."""
    system.pthread_mutex_lock(address(pool.mutex))
    store(pool.has_sleepers, 1)
    fence()
    if load(share.left) <= 0:
        system.pthread_cond_wait(address(pool.condition), address(pool.mutex))
    system.pthread_mutex_unlock(address(pool.mutex))


def _wake_workers(pool: Pool) -> None:
    fence()
    if load(pool.has_sleepers):
        system.pthread_mutex_lock(address(pool.mutex))
        store(pool.has_sleepers, 0)
        system.pthread_mutex_unlock(address(pool.mutex))
        system.pthread_cond_broadcast(address(pool.condition))


def _start_workers(pool: Pool) -> None:
    pool.has_started, handle = 1, 0
    system.pthread_mutex_init(address(pool.mutex), 0)
    system.pthread_cond_init(address(pool.condition), 0)
    system.pthread_attr_init(address(pool.attributes))
    system.pthread_attr_setstacksize(address(pool.attributes), _STACK_BYTES)
    for number in range(1, pool.threads):
        _share(pool, number).home = pool
        system.pthread_create(address(handle), address(pool.attributes), _worker, _share(pool, number))
