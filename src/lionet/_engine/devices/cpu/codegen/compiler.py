"""The JIT compiler: from LLVM IR to a function's address, through the disk cache, LLVM and the linker."""

import contextlib
import ctypes
import hashlib
import itertools
import threading
from collections import deque
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from lionet._engine.devices.cpu.codegen.builder import FUNCTION_NAME
from lionet._engine.devices.cpu.codegen.machine import Machine, host_identity, new_linker
from lionet._engine.devices.planned.cache import DiskCache
from lionet._engine.graph.debugging import dump
from lionet._host import settings, system
from lionet._host.errors import DeviceError

MAX_THREADS = 8
TRIM_FROM = 16  # functions, after which LLVM leaves megabytes free in the heap of each thread


class Code(NamedTuple):
    """A function: a generated one by its key in the cache, or one of the C library's by its name."""

    name: str
    is_generated: bool = True


class Compiler:
    """Functions are compiled when the first address is asked for, all together. Callers hold the device's lock."""

    def __init__(self, cache: DiskCache, threads: int) -> None:
        self.identity = host_identity()
        self.cache = cache
        self.compiled: list[str] = []  # the functions that were not in the cache
        self._threads = min(threads, MAX_THREADS)
        self._machines = {0: Machine()}
        self._linker = keep_forever(new_linker())
        self._libraries = itertools.count()
        # A function goes through these three in turn.
        self._texts: dict[str, str] = {}
        self._objects: dict[str, bytes] = {}
        self._addresses: dict[str, int] = {}

    def add(self, text: str, title: str = "") -> Code:
        """LIONET_DEBUG shows a function that has a title."""
        if title and settings.debugging("llvm"):
            dump(f"LLVM IR of {title}", [text])
        if title and settings.debugging("asm"):
            dump(f"assembly of {title}", [self._machine(0).assembly(text)])
        code = Code(hashlib.sha256((self.identity + text).encode()).hexdigest()[:40])
        if not self.has(code):
            self._texts[code.name] = text
        return code

    def has(self, code: Code) -> bool:
        key = code.name
        if not code.is_generated or key in self._addresses or key in self._objects or key in self._texts:
            return True
        cached = self.cache.read(key)
        if cached is not None:
            self._objects[key] = cached
        return cached is not None

    def address(self, code: Code) -> int:
        key = code.name
        if not code.is_generated:
            return system.math_function(key)
        if key not in self._addresses:
            is_large_batch = len(self._texts) >= TRIM_FROM
            self._finish_all()
            if is_large_batch:
                system.trim_heap()
        if key not in self._addresses:  # no thread could be started, or one failed: then this raises its error
            self._finish(key, self._machine(0))
        return self._addresses[key]

    def _finish_all(self) -> None:
        """The caller only waits. An exception from a signal, in the middle of a call, can crash llvmlite."""
        waiting = deque([*sorted(self._texts, key=lambda key: -len(self._texts[key])), *self._objects])
        busy = [threading.Lock() for _ in range(max(min(self._threads, len(self._texts)), 1))]

        def work(number: int) -> None:
            with busy[number]:
                while waiting:
                    with contextlib.suppress(Exception):
                        self._finish(waiting.popleft(), self._machine(number))

        threads = [threading.Thread(target=work, args=(number,), name="lionet-compiler") for number in range(len(busy))]
        try:
            with contextlib.suppress(RuntimeError):  # the system may grant no more threads
                for thread in threads:
                    thread.start()
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join()
        finally:
            waiting.clear()
            for lock in busy:  # a join that was interrupted takes its thread for finished
                with lock:
                    pass

    def _machine(self, number: int) -> Machine:
        if number not in self._machines:
            self._machines[number] = Machine()
        return self._machines[number]

    def _finish(self, key: str, machine: Machine) -> None:
        if key in self._texts:
            self._objects[key] = machine.object_file(self._texts[key])
            self.cache.write(key, self._objects[key])
            self.compiled.append(key)
            del self._texts[key]
        self._addresses[key] = self._link(self._objects[key])
        del self._objects[key]

    def _link(self, object_file: bytes) -> int:
        library = llvm.JITLibraryBuilder().add_object_img(object_file)
        library = library.add_current_process().export_symbol(FUNCTION_NAME)
        try:
            linked = library.link(self._linker, f"library{next(self._libraries)}")
        except RuntimeError as error:  # above all, a call to a helper that this process lacks
            raise DeviceError(f"a kernel cannot be loaded on this machine: {error}") from None
        return int(keep_forever(linked)[FUNCTION_NAME])


def keep_forever(handle: Any) -> Any:
    """Code must outlive every thread that can be inside it, even while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(handle))
    return handle
