"""As much of CuPy as ooboost uses, on the CPU.

A stream does its work only when something waits for it, so a missing wait gives a wrong model.
"""

import ctypes
import functools
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

_GUARD = np.full(64, 0xA5, np.uint8)


class Stream:
    def __init__(self, non_blocking=False):
        self.waiting = []

    def synchronize(self):
        while self.waiting:
            self.waiting.pop(0)()

    def use(self):
        Stream.current = self


Stream.current = Stream()


class Array:
    def __init__(self, content):
        self.content = content

    def __getitem__(self, part):
        assert part.stop <= len(self.content)
        return Array(self.content[part])

    def fill(self, value):
        Stream.current.waiting.append(lambda: self.content.fill(value))

    def set(self, host, stream=None):
        assert (host.dtype, host.shape) == (self.content.dtype, self.content.shape)
        # Only pinned memory is read later, and ooboost passes a stream only with that.
        source = host if stream else host.copy()
        (stream or Stream.current).waiting.append(lambda: np.copyto(self.content, source))

    def get(self, stream=None, *, out=None, blocking=True):
        out, stream = np.empty_like(self.content) if out is None else out, stream or Stream.current
        assert (out.dtype, out.shape) == (self.content.dtype, self.content.shape)
        stream.waiting.append(lambda: np.copyto(out, self.content))
        if blocking:
            stream.synchronize()
        return out


def zeros(size, dtype):
    guarded = np.concatenate([_GUARD, np.zeros(size, dtype), _GUARD])
    return Array(guarded[len(_GUARD) : -len(_GUARD)])


def empty(size, dtype):
    array = zeros(size, dtype)
    array.content.fill(0x5A)
    return array


@functools.cache
def _compile(code):
    exports = "".join(f"EXPORT({name})\n" for name in re.findall(r"(?m)^KERNEL (\w+)", code))
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", "-std=c++17", "-O2", "-ffp-contract=off", "-fno-strict-aliasing", "-fPIC"]
        # A GPU faults on a misaligned load.
        command += ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
        command += ["-include", Path(__file__).with_suffix(".h"), "-shared", "-o", f"{folder}/k.so"]
        subprocess.run([*command, "-xc++", "-"], input=code + exports, text=True, check=True)
        return ctypes.CDLL(f"{folder}/k.so")


class RawModule:
    def __init__(self, code, options):
        self._library = _compile(code)

    def get_function(self, name):
        launch = getattr(self._library, f"launch_{name}")

        def run(grid, block, arguments):
            assert 0 < grid[0] < 2**31
            assert all(0 < each < 2**16 for each in grid[1:])
            arrays = [each.content.base for each in arguments if isinstance(each, Array)]
            kinds = "".join(
                "p" if isinstance(each, Array) else each.dtype.kind for each in arguments
            )
            words = [
                a.content.ctypes.data if isinstance(a, Array) else a.view("i8") for a in arguments
            ]
            shape = np.array([*(*grid, 1)[:2], *block], np.uint32)
            outcome = launch(shape.ctypes, np.array(words, np.int64).ctypes, kinds.encode())
            assert outcome == 0, (
                f"{name}: {('', 'wrong arguments', 'a divergent barrier')[outcome]}"
            )
            ends = (end for each in arrays for end in (each[: len(_GUARD)], each[-len(_GUARD) :]))
            assert all((end == _GUARD).all() for end in ends), f"{name} wrote outside an array"

        return lambda *launched: Stream.current.waiting.append(lambda: run(*launched))


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0)


cuda = SimpleNamespace(
    Stream=Stream,
    get_current_stream=lambda: Stream.current,
    PinnedMemory=bytearray,
    PinnedMemoryPointer=lambda memory, offset: memory,
    memory=SimpleNamespace(OutOfMemoryError=MemoryError),
    runtime=SimpleNamespace(getDeviceCount=lambda: 1, memGetInfo=lambda: (1 << 32, 1 << 32)),
)
