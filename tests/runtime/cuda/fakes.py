"""Stand-ins for pycuda, cuda.bindings and CuPy, on the simulator, that enforce the rules of the real ones."""

import ctypes
import enum
import threading
from types import SimpleNamespace

import numpy as np

from sparsec.diagnostics import Error
from sparsec.runtime.simulator import Simulator

FIRST_TENSOR_MAP_OFFSET = 112


class DriverError(Exception):
    pass


class DriverMemoryError(DriverError):
    pass


class Gpu:
    def __init__(self):
        self.simulator, self.log, self.local = Simulator(memory_bytes=1 << 20), [], threading.local()
        self.stream = 0

    @property
    def depth(self):
        return getattr(self.local, "depth", 0)

    def current(self):
        assert self.depth == 1 or self.depth == 2, "no context is current"
        return self.simulator

    def push(self):
        self.local.depth = self.depth + 1

    def pop(self):
        assert self.depth
        self.local.depth -= 1

    def pycuda(self):
        context = SimpleNamespace(push=self.push, pop=self.pop)
        return SimpleNamespace(
            Error=DriverError,
            MemoryError=DriverMemoryError,
            init=lambda: None,
            Device=lambda _: SimpleNamespace(get_attribute={"count": 4}.get, retain_primary_context=lambda: context),
            Context=SimpleNamespace(synchronize=self.current),
            device_attribute=SimpleNamespace(MULTIPROCESSOR_COUNT="count"),
            function_attribute=SimpleNamespace(MAX_DYNAMIC_SHARED_SIZE_BYTES="shared_limit"),
            mem_alloc=lambda nbytes: Allocation(self, nbytes),
            mem_get_info=lambda: ((1 << 20) - self.simulator.allocated_bytes, 1 << 20),
            memcpy_htod=lambda to, array: self.current().write(to, array),
            memcpy_dtoh=lambda array, source: np.copyto(array, self.current().view(source, array.nbytes)),
            memcpy_dtod_async=lambda to, source, n, _: self.current().write(to, self.current().view(source, n)),
            memset_d8_async=lambda to, byte, n, _: self.current().view(to, n).fill(byte),
            module_from_buffer=self.load,
        )

    def load(self, image):
        assert image.endswith(b"\0")
        module = self.current().load(image[:-1].decode())
        return SimpleNamespace(get_function=lambda name: Function(self, module, name))

    def bindings(self):
        result = enum.Enum("CUresult", ["CUDA_SUCCESS"])
        ok = result.CUDA_SUCCESS

        def encode(element, rank, address, extents, strides, box, steps, interleave, swizzle, promotion, fill):
            width = int(element.rpartition("UINT")[2]) // 8
            span = int(swizzle.rpartition("_")[2].replace("NONE", "0").rstrip("B"))
            encoded = self.current().encode_tensor_map(
                f"u{width}", address, extents, strides[: rank - 1], box, steps, span
            )
            held = ctypes.create_string_buffer(encoded, 128)
            return ok, SimpleNamespace(getPtr=lambda: ctypes.addressof(held))

        class Names:
            def __getattr__(self, name):
                return name

        enums = "event_flags tensorMapDataType tensorMapInterleave tensorMapSwizzle tensorMapL2promotion"
        return SimpleNamespace(
            **{f"CU{name}": Names() for name in [*enums.split(), "tensorMapFloatOOBfill"]},
            **dict.fromkeys(["CUstream", "cuuint32_t", "cuuint64_t"], int),
            CUresult=result,
            cuEventCreate=lambda _: (ok, "event"),
            cuEventRecord=lambda _, stream: (ok, self.log.append(f"record {stream}")),
            cuStreamWaitEvent=lambda stream, *_: (ok, self.log.append(f"wait {stream}")),
            cuModuleLoadData=lambda image: (ok, self.load(image)),
            cuModuleGetFunction=lambda module, name: (ok, module.get_function(name.decode())),
            cuModuleUnload=lambda _: (ok,),
            cuFuncGetParamInfo=lambda function, index: (ok, *function.places[index]),
            cuTensorMapEncodeTiled=encode,
        )

    def cupy(self):
        gpu, regions = self, []

        class DeviceArray(np.ndarray):
            device = SimpleNamespace(id=0)

            @property
            def data(self):
                at = self.ctypes.data
                inside = (address + at - start for start, size, address in regions if 0 <= at - start <= size)
                return SimpleNamespace(ptr=next(inside, 1))  # What NumPy made itself passes for misaligned.

            def astype(self, dtype, order):
                return asarray(np.asarray(self).astype(dtype))

        def asarray(array):
            address = gpu.simulator.allocate(array.nbytes)
            memory = gpu.simulator.view(address, array.nbytes)
            regions.append((memory.ctypes.data, array.nbytes, address))
            placed = memory.view(array.dtype).reshape(array.shape).view(DeviceArray)
            placed[...] = array
            return placed

        return SimpleNamespace(
            ndarray=DeviceArray,
            asarray=asarray,
            asnumpy=np.array,
            empty=lambda length, dtype: asarray(np.ones(length, dtype)),
            isfinite=np.isfinite,
            stack=np.stack,
            cuda=SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=gpu.stream)),
        )


class CupyCsr:
    format = "csr"

    def __init__(self, arrays, shape):
        (self.data, self.indices, self.indptr), self.shape = arrays, shape


class Allocation:
    def __init__(self, gpu, nbytes):
        assert type(nbytes) is int and nbytes > 0
        try:
            self.gpu, self.address = gpu, gpu.current().allocate(nbytes)
        except Error:
            raise DriverMemoryError("cuMemAlloc failed: out of memory") from None

    def __int__(self):
        return self.address

    def free(self):
        self.gpu.current().free(self.address)


class Function:
    shared_limit = 48 << 10

    def __init__(self, gpu, module, name):
        self.gpu, self.module, self.name, self.places = gpu, module, name, []
        end = 0
        for parameter in module.program(name).kernel.parameters:
            start = end + (FIRST_TENSOR_MAP_OFFSET - end) % 128 if parameter.size == 128 else end
            self.places.append((start, parameter.size))
            end = start + parameter.size

    def set_attribute(self, name, value):
        setattr(self, name, value)

    def _launch_kernel(self, grid, block, packed, shared_bytes, stream):
        assert stream is None and type(grid[0]) is int
        assert shared_bytes <= self.shared_limit
        self.gpu.log.append("launch")
        arguments = [packed[start : start + size] for start, size in self.places]
        try:
            self.gpu.current().launch(self.module, self.name, grid, block[0], shared_bytes, arguments)
        except Error as fault:
            raise DriverError(f"cuLaunchKernel failed: {fault}") from None
