"""Clearing and copying memory on all threads, which also shares out the page faults of fresh memory."""

from __future__ import annotations

from sparsec.runtime.devices.host.native import system
from sparsec.runtime.devices.host.native.language import Record, room
from sparsec.runtime.devices.host.native.threads import Pool, launch

_PIECE_BYTES = 1 << 16
_THREADED_BYTES = 1 << 18


class _Transfer(Record):
    destination: int
    origin: int
    extent: int


def transfer(pool: Pool, destination: int, origin: int, nbytes: int) -> None:
    """An `origin` of 0 stands for zeros."""
    job = _Transfer(room(_Transfer.BYTES))
    job.destination, job.origin, job.extent = destination, origin, nbytes
    pieces = (nbytes + _PIECE_BYTES - 1) // _PIECE_BYTES
    if nbytes < _THREADED_BYTES:
        _transfer_pieces(job, 0, pieces, pieces)
    else:
        launch(pool, _transfer_pieces, pieces, job)


def _transfer_pieces(job: _Transfer, first: int, stop: int, pieces: int) -> None:
    start = first * _PIECE_BYTES
    nbytes = min(stop * _PIECE_BYTES, job.extent) - start
    if job.origin:
        system.memcpy(job.destination + start, job.origin + start, nbytes)
    else:
        system.memset(job.destination + start, 0, nbytes)
