"""The encodings that have names, in lower case. One that has several is printed by the first."""

from __future__ import annotations

from collections.abc import Callable

from sparsec.ir import encodings
from sparsec.ir.encodings import Encoding

ANY_RANK: dict[str, Callable[[int], Encoding]] = {
    "dense": encodings.dense,
    "colmajor": encodings.colmajor,
    "csf": encodings.csf,
    "coo": encodings.coo,
    "sparse": encodings.csf,
}
MATRICES = {
    "csr": encodings.CSR,
    "csc": encodings.CSC,
    "dcsr": encodings.DCSR,
    "dcsc": encodings.DCSC,
    "ell": encodings.ELL,
    "dia": encodings.DIA,
}
FAMILIES: dict[str, tuple[Callable[..., Encoding], tuple[int, ...]]] = {
    "bsr": (encodings.bsr, (4, 4)),
    "sell": (encodings.sell, (32,)),
    "nm": (encodings.nm, (2, 4)),
}
"""Encodings of matrices that take numbers, each with an example of those."""
