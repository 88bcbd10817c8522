"""An argument or a result, with what every call asks about it worked out once."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from sparsec.api.intake import Intake
from sparsec.ir.encodings import block_shape, coo
from sparsec.ir.storage import TensorDecl
from sparsec.ir.types import DType
from sparsec.runtime.storage.operands import RawMatrix, compressed_format
from sparsec.runtime.storage.packing import Packed


class Port:
    def __init__(self, decl: TensorDecl) -> None:
        self.decl, self.name, self.rank, self.is_sparse = decl, decl.name, decl.rank, decl.is_sparse
        self.values, self.dtype = decl.values.name, decl.dtype.numpy
        self.is_strided = not self.is_sparse and decl.encoding.is_permutation
        """Whether an array with suitable strides is its storage."""
        self.order = tuple(level.axis.dimension for level in decl.encoding.levels)
        self.inverse_order = tuple(sorted(range(len(self.order)), key=self.order.__getitem__))
        self.is_row_major = self.is_strided and self.order == tuple(range(self.rank))
        self.block = block_shape(decl.encoding)
        self.format = "bsr" if self.block else compressed_format(decl)
        """The matrix format of other libraries that has the same arrays, if there is one."""
        self.is_list = self.is_sparse and decl.encoding.levels == coo(self.rank).levels
        self.plain_type = self.dtype if self.is_row_major else None
        """That of a row-major array that is its storage."""
        self.buffers = tuple(buffer.name for buffer in decl.buffers())
        listing = [depth for depth, level in enumerate(decl.encoding.levels) if level.has_positions]
        self.counts = {decl.stored_count(depth).name: decl.coordinates(depth).name for depth in listing}
        """Each with the buffer whose length it is."""
        self.pattern = tuple(buffer.name for buffer in decl.pattern_buffers())

    @cached_property
    def intake(self) -> Intake:
        return Intake(self.decl)

    def as_matrix(self, packed: Packed) -> RawMatrix | None:
        """The packed arrays in that format, whose `data` is None if the tensor stores no values."""
        if self.format is None or (self.block and any(map(int.__mod__, packed.shape, self.block))):
            return None
        data: Any = packed.arrays.get(self.values)
        indptr, indices = packed.arrays[self.pattern[0]], packed.arrays[self.pattern[1]]
        if self.block:
            data = data.reshape(len(indices), *self.block)
        return RawMatrix(self.format, indptr, indices, data, packed.shape)

    @property
    def has_signed_indices(self) -> bool:
        """Whether other libraries can read its positions and coordinates as they are."""
        return self.decl.encoding.position_width == self.decl.encoding.coordinate_width >= 32

    @property
    def is_mask(self) -> bool:
        return self.is_sparse and self.decl.dtype is DType.BOOL
