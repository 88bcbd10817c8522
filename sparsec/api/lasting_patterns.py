"""The positions and coordinates that results take from bound operands, fetched once and not in each call."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from sparsec.api.array_library import Library
from sparsec.api.staging import as_bytes
from sparsec.ir.storage import Buffer
from sparsec.runtime.executor.executable import Lasting


class LastingPatterns:
    """Each library gets one copy that no user sees. Results are copies of that, made when they are first written."""

    def __init__(self) -> None:
        self._copiers: dict[tuple[Library, Buffer], tuple[object, Callable[[], Any]]] = {}

    def arrays(self, library: Library, lasting: Mapping[Buffer, Lasting]) -> dict[str, Any]:
        """On the device. By the buffers' names."""
        for buffer, (identity, source, length) in lasting.items():
            if self._copiers.get((library, buffer), (None,))[0] != (identity, length):
                original = library.empty(length, buffer.element)
                if (memory := library.memory(original)) is None:
                    library.device.download(as_bytes(original), source)
                else:
                    library.device.copy(memory, source, original.nbytes)
                self._copiers[library, buffer] = (identity, length), library.copier(original)
                library.device.synchronize()  # A late copy is made on no stream of ours.
        return {buffer.name: self._copiers[library, buffer][1]() for buffer in lasting}
