"""All that ooboost asks of CuPy: memory, streams and kernel launches."""

from __future__ import annotations

import functools
import importlib
import itertools
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost.errors import ResourceError

# A fused multiply-add rounds once where the CPU rounds twice.
COMPILE_OPTIONS = ("--std=c++17", "--fmad=false")
_THREADS = 256
_ALIGNMENT = 8
_PRELUDE = """
#define OOB_RULE static __device__ __forceinline__
#ifdef __CUDACC_RTC__
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;
#endif
"""


def kernel_source() -> str:
    names = ("_ext/rules.h", "_ext/losses.h", "growing/cuda/kernels.cu")
    return _PRELUDE + "\n".join(files("ooboost").joinpath(name).read_text() for name in names)


class Device:
    """Its arrays are flat bytes. Work goes to the current stream, unless one is given."""

    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy
        module = cupy.RawModule(code=kernel_source(), options=COMPILE_OPTIONS)
        self._kernel = functools.cache(module.get_function)
        # Compiling now puts any failure before the reading, and its memory before the plan.
        self._kernel("add_rows")

    def free_memory(self) -> int:
        pooled = self._cupy.get_default_memory_pool().free_bytes()
        return int(self._cupy.cuda.runtime.memGetInfo()[0] + pooled)

    def zeros(self, n_bytes: int) -> Any:
        return self._allocate(self._cupy.zeros, n_bytes)

    def _allocate(self, make: Any, n_bytes: int) -> Any:
        try:
            return make(max(1, n_bytes), np.uint8)
        except self._cupy.cuda.memory.OutOfMemoryError:
            raise ResourceError("The GPU ran out of memory. Set a lower device_memory.") from None

    def upload(self, *arrays: Any) -> list[Any]:
        """In one copy, which for small arrays takes no longer than one of them would."""
        pieces = [each.tobytes() for each in arrays]
        pieces = [each + bytes(-len(each) % _ALIGNMENT if each else _ALIGNMENT) for each in pieces]
        content = np.frombuffer(b"".join(pieces), np.uint8)
        own = self._allocate(self._cupy.empty, len(content))
        own.set(content)
        stops = itertools.accumulate(map(len, pieces), initial=0)
        return [own[start:stop] for start, stop in itertools.pairwise(stops)]

    def pinned(self, n_bytes: int) -> NDArray[np.uint8]:
        # Straight from the driver, as CuPy's pool would round the size up to a power of two.
        pointer = self._cupy.cuda.PinnedMemoryPointer(self._cupy.cuda.PinnedMemory(n_bytes), 0)
        return np.frombuffer(pointer, np.uint8, n_bytes)

    def stream(self) -> Any:
        return self._cupy.cuda.Stream(non_blocking=True)

    def use(self, stream: Any) -> Any:
        """Makes it the current one, and returns the one that was."""
        previous = self._cupy.cuda.get_current_stream()
        stream.use()
        return previous

    def synchronize(self) -> None:
        self._cupy.cuda.get_current_stream().synchronize()

    def launch(self, name: str, grid: tuple[int, ...], *arguments: Any) -> None:
        self._kernel(name)(grid, (_THREADS,), tuple(map(_as_argument, arguments)))


def _as_argument(value: Any) -> Any:
    if isinstance(value, int):
        return np.uint64(value % 2**64).view(np.int64)
    return np.float64(value) if isinstance(value, float) else value


def open_device() -> Device:
    try:
        cupy = importlib.import_module("cupy")
    except ImportError:
        raise ResourceError(
            "device='cuda' needs CuPy. Install it with: pip install 'ooboost[cuda]'"
        ) from None
    try:
        cupy.cuda.runtime.getDeviceCount()
        return Device(cupy)
    except (RuntimeError, OSError, ImportError) as error:
        raise ResourceError(
            f"device='cuda' found no GPU that it can use ({error}). It needs NVIDIA's driver, and "
            "CuPy for that CUDA version: pip install 'ooboost[cuda]' is for CUDA 12."
        ) from None
