"""Memory for buffers. Large blocks are mapped, and kept when freed: a page fault costs more than filling the page."""

from __future__ import annotations

import mmap

import numpy as np

from sparsec.runtime.devices.host.native import system
from sparsec.runtime.devices.host.native.language import (
    Record,
    Static,
    Words,
    address,
    exchange,
    fetch_add,
    leading_zeros,
    pause,
    store,
)
from sparsec.targets.host import CACHE_LINE

HEADER_BYTES = 128
MOST_BYTES = 1 << 60

_MAPPED_BYTES = 1 << 16
_HUGE_PAGE = 2 << 20
_STAGGER_BYTES = 4096
_MOST_SPARES = 256
_LOCK_ATTEMPTS = 1000
_HUGE_PAGES_ADVICE = getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL)
_NUMPY_DOMAIN = np.lib.tracemalloc_domain


class Block(Record):
    """One value of a buffer. Unless it `is_borrowed`, it lies `HEADER_BYTES` before its data."""

    data: int
    nbytes: int
    holders: int
    identity: int
    """Stands for the value in a memo's key, without keeping the memory."""
    is_lasting: int
    """Whether later calls see it too: it is bound, or was prepared from what is."""
    is_borrowed: int
    is_traced: int
    base: int
    """What the system gave."""
    mapped: int
    """The bytes of its mapping, or 0 if it is from `malloc`."""
    older: Block


class Spares(Record):
    """Mapped blocks that are free, of up to `limit` bytes in all."""

    is_locked: int
    newest: Block
    limit: int


shared_spares = Static("shared_spares", Spares.BYTES)
"""Those of the process. They take what NumPy frees, and what a kernel's own cannot hold."""
_identities = Static("identities", 8)


def take(nbytes: int, spares: Spares, may_be_fresh: int) -> Block:
    """A block with one holder, or 0."""
    block = Block(0)
    if nbytes >= _MAPPED_BYTES:
        needed = nbytes + HEADER_BYTES + _STAGGER_BYTES
        block = _reuse(spares, needed)
        if not block:
            block = _reuse(Spares(shared_spares()), needed)
        if not block and may_be_fresh:
            block = _map(needed)
    if not block:
        base = system.malloc(nbytes + HEADER_BYTES + CACHE_LINE) if may_be_fresh else 0
        if not base:
            return Block(0)
        block = Block((base + CACHE_LINE - 1) & -CACHE_LINE)
        block.base, block.mapped = base, 0
    block.data, block.nbytes, block.holders = block + HEADER_BYTES, nbytes, 1
    block.identity = fetch_add(Words(_identities())[0], 1) + 1
    block.is_lasting, block.is_borrowed, block.is_traced = 0, 0, 0
    return block


def borrow(data: int, nbytes: int) -> Block:
    """A block for memory that another owns."""
    block = take(0, Spares(0), 1)
    if block:
        block.data, block.nbytes, block.is_borrowed = data, nbytes, 1
    return block


def trace(block: Block) -> None:
    """Let `tracemalloc` count it as one of NumPy's. That takes the GIL."""
    block.is_traced = 1
    system.track(_NUMPY_DOMAIN, block.data, block.nbytes)


def give_back(block: Block, spares: Spares) -> None:
    if block.is_traced:
        system.untrack(_NUMPY_DOMAIN, block.data)
    if block.mapped:
        _keep(block, spares)
    else:
        system.free(block.base)


def shrink(block: Block, nbytes: int) -> None:
    """Unmap what lies beyond its first bytes."""
    kept = (block.data + nbytes - block.base + mmap.PAGESIZE) & -mmap.PAGESIZE
    if kept < block.mapped:
        system.munmap(block.base + kept, block.mapped - kept)
        block.mapped = kept
    block.nbytes = nbytes
    if block.is_traced:
        trace(block)


def trim(spares: Spares, limit: int) -> None:
    """Keep the newest, up to that many bytes. A kernel's others go to the process's spares, and those to the system."""
    if not spares.newest or not _lock(spares):
        return
    link, count = Words(address(spares.newest)), 0
    while link[0] and Block(link[0]).mapped <= limit and count < _MOST_SPARES:
        limit, count, link = limit - Block(link[0]).mapped, count + 1, Words(address(Block(link[0]).older))
    surplus, link[0] = Block(link[0]), 0
    store(spares.is_locked, 0)
    while surplus:
        block, surplus = surplus, surplus.older
        _pass_on(block, spares)


def reclaim(spares: Spares) -> None:
    """For their only user. If they are locked, a fork has left a thread behind that may have been amid the list."""
    if spares.is_locked:
        spares.newest, spares.is_locked = Block(0), 0


def _map(needed: int) -> Block:
    """Sizes are rounded up by at most an eighth, so that a block serves the sizes near its own."""
    unit = max(1 << (60 - leading_zeros(needed)), mmap.PAGESIZE)
    mapped = (needed + unit - 1) & -unit
    slack = _HUGE_PAGE if mapped >= _HUGE_PAGE else 0
    start = system.mmap(0, mapped + slack, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0)
    if start == -1:
        return Block(0)
    base = start
    if slack:
        base = (start + slack - 1) & -slack
        system.munmap(start, base - start)
        system.munmap(base + mapped, start + slack - base)
        system.madvise(base, mapped, _HUGE_PAGES_ADVICE)
    # Buffers that start at one offset in their pages would compete for the same sets of the cache.
    block = Block(base + fetch_add(Words(_identities())[0], 1) * 11 * CACHE_LINE % _STAGGER_BYTES)
    block.base, block.mapped = base, mapped
    return block


def _reuse(spares: Spares, needed: int) -> Block:
    """The smallest that fits, unless it is a quarter too large."""
    if not _lock(spares):
        return Block(0)
    link, best, least = Words(address(spares.newest)), Words(0), needed + needed // 4 + mmap.PAGESIZE
    while link[0]:
        block = Block(link[0])
        if block.mapped >= needed and block.mapped < least:
            best, least = link, block.mapped
        link = Words(address(block.older))
    block = Block(best[0] if best else 0)
    if block:
        best[0] = block.older
    store(spares.is_locked, 0)
    return block


def _keep(block: Block, spares: Spares) -> None:
    if block.mapped <= spares.limit and _lock(spares):
        block.older, spares.newest = spares.newest, block
        store(spares.is_locked, 0)
        trim(spares, spares.limit)
    else:
        _pass_on(block, spares)


def _pass_on(block: Block, spares: Spares) -> None:
    if spares == shared_spares():
        system.munmap(block.base, block.mapped)
    else:
        _keep(block, Spares(shared_spares()))


def _lock(spares: Spares) -> int:
    """It gives up, since the holder may be descheduled, or left behind by a fork. Spares only ever save time."""
    for _ in range(_LOCK_ATTEMPTS):
        if not exchange(spares.is_locked, 1):
            return 1
        pause()
    return 0
