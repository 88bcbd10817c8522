"""Running a conversion, to hold its very buffers against what packing on the host gives."""

import numpy as np

import sparsec
from sparsec.diagnostics import Source
from sparsec.driver import Options, compile_source
from sparsec.runtime.devices.targets import open_device
from sparsec.runtime.executor.executable import load
from sparsec.runtime.storage.packing import pack


def entries_of(array):
    if isinstance(array, sparsec.Tensor):
        return array
    return sparsec.Tensor(np.argwhere(array).T, array[array != 0], array.shape)


class Conversion:
    """A kernel from one tensor to another, whose result is left as its buffers."""

    def __init__(self, text, target="cpu", **options):
        compilation = compile_source(Source("test.spec", text), Options(target, **options))
        self.device = open_device(target)
        (self.argument,), (self.result,) = compilation.manifest.arguments, compilation.manifest.results
        with self.device.entered():
            self.executor = load(compilation.manifest, compilation.binary, self.device)

    def buffers(self, array, is_bound=False):
        packed, provided = pack(self.argument, entries_of(array)), {}
        sizes = {extent.name: size for extent, size in zip(self.argument.shape, array.shape, strict=True)}
        scalars = {**sizes, "A.bound": int(is_bound), **packed.counts}

        def provide(buffer, length):
            memory = self.device.allocate(length * buffer.element.bytes)
            provided[buffer.name] = np.empty(length, buffer.element.numpy), memory
            return memory

        with self.device.entered():
            memories = [self.device.allocate(each.nbytes) for each in packed.arrays.values()]
            for memory, each in zip(memories, packed.arrays.values(), strict=True):
                self.device.upload(memory, each.view(np.uint8))
            self.executor.twin().run(list(packed.arrays), memories, scalars, provide)
            for host, memory in provided.values():
                self.device.download(host.view(np.uint8), memory)
        return {name: host for name, (host, _) in provided.items()}

    def check(self, array, expected=None):
        wanted = pack(self.result, entries_of(array if expected is None else expected)).arrays
        np.testing.assert_equal(self.buffers(array), wanted)
