"""Compiling CUDA source with NVRTC, which needs no GPU, and laying out a kernel's arguments."""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from lionet._engine.core import Array
from lionet._engine.devices.gpu.kernels import dialects
from lionet._engine.devices.gpu.kernels.lowered import GpuLaunch, KernelSource
from lionet._engine.devices.planned.cache import DiskCache
from lionet._engine.devices.planned.rounding import ceil_div
from lionet._host import settings
from lionet._host.errors import DeviceError
from lionet._host.extras import install_hint, require
from lionet._host.parallel import parallel_map

KERNELS_PER_PROGRAM = 8  # at most. A program's fixed cost is about that of one kernel


class NvrtcCompiler:
    def __init__(self, architecture: str) -> None:
        """`architecture` is such as sm_90."""
        self._nvrtc = require("cuda.bindings.nvrtc", "cuda", "a CUDA device")
        self._options = [f"--gpu-architecture={architecture}".encode(), b"--fmad=false"]
        self._cache = DiskCache(settings.cache_folder() / "kernels")
        try:
            self._version = self._call("nvrtcVersion")
        except RuntimeError as error:  # the bindings are there, but not the library
            raise DeviceError(f"cannot load NVRTC. {install_hint('cuda')}\n{error}") from None
        (supported,) = self._call("nvrtcGetSupportedArchs")
        if (number := int(architecture.removeprefix("sm_"))) not in supported:
            is_old = number < min(supported)
            remedy = 'Use the device "opencl" for this GPU' if is_old else "Run: pip install -U nvidia-cuda-nvrtc"
            known = f"sm_{min(supported)} to sm_{max(supported)}"
            raise DeviceError(f"this GPU is {architecture}, which NVRTC does not know (it has {known}). {remedy}")

    def cubins(self, sources: Sequence[KernelSource]) -> list[bytes]:
        """For each source, a module that has its kernel. New kernels are compiled in batches, on all threads.

        Each kernel's entry in the cache names its module, so it is found again among any other kernels.
        """
        read = functools.cache(self._cache.read)
        modules = {source: self._cache.read(self._key([source], "kernel")) for source in sources}
        found = {source: cubin for source, module in modules.items() if module and (cubin := read(module.decode()))}
        new = sorted((source for source in modules if source not in found), key=lambda source: -len(source.text))
        count = max(ceil_div(len(new), KERNELS_PER_PROGRAM), min(settings.threads(), len(new)))
        batches = [new[start::count] for start in range(count)]  # which share out the long kernels
        cubins = parallel_map(self.cubin, batches, settings.threads())  # NVRTC runs without the GIL
        for batch, cubin in zip(batches, cubins, strict=True):
            for source in batch:
                self._cache.write(self._key([source], "kernel"), self._key(batch, "module").encode())
                found[source] = cubin
        return [found[source] for source in sources]

    def cubin(self, sources: Sequence[KernelSource]) -> bytes:
        """One module with all these kernels."""
        key = self._key(sources, "module")
        cubin = self._cache.read(key)
        if cubin is None:
            cubin = self._compile("\n".join([dialects.CUDA, *(source.text for source in sources)]))
            self._cache.write(key, cubin)
        return cubin

    def _key(self, sources: Sequence[KernelSource], kind: str) -> str:
        identity = f"{kind} {self._version} {self._options} {dialects.CUDA} {[source.text for source in sources]}"
        return hashlib.sha256(identity.encode()).hexdigest()[:40]

    def _compile(self, text: str) -> bytes:
        (program,) = self._call("nvrtcCreateProgram", text.encode(), b"lionet.cu", 0, [], [])
        try:
            (status,) = self._nvrtc.nvrtcCompileProgram(program, len(self._options), self._options)
            if status:
                log = self._fetch("ProgramLog", program).decode(errors="replace").strip("\0\n")
                raise DeviceError(f"NVRTC failed with {status.name}:\n{log}")
            return self._fetch("CUBIN", program)
        finally:
            self._nvrtc.nvrtcDestroyProgram(program)

    def _fetch(self, what: str, program: Any) -> bytes:
        contents = bytearray(*self._call(f"nvrtcGet{what}Size", program))
        self._call(f"nvrtcGet{what}", program, contents)
        return bytes(contents)

    def _call(self, name: str, *arguments: Any) -> list[Any]:
        status, *results = getattr(self._nvrtc, name)(*arguments)
        if status:
            raise DeviceError(f"{name} failed with {status.name}")
        return list(results)


def parameters(launch: GpuLaunch, addresses: Sequence[int]) -> Array:
    """What cuLaunchKernel takes: a pointer to each argument. The arguments follow in the same array.

    CUDA's hosts are little-endian, so a 32-bit number can be read from the start of a 64-bit one.
    """
    count = len(addresses) + len(launch.scalars)
    words = np.empty(2 * count, np.int64)
    words[:count] = words.ctypes.data + 8 * np.arange(count, 2 * count)
    words[count:] = [*addresses, *(number for _, number in launch.scalars)]
    return words
