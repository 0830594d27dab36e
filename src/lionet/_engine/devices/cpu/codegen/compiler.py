"""Compiling LLVM IR for this processor, and loading the machine code."""

import ctypes
import hashlib
import itertools
from typing import Any

import llvmlite.binding as llvm

from lionet._engine.devices.cpu.codegen.builder import FUNCTION_NAME
from lionet._engine.devices.cpu.codegen.cache import DiskCache
from lionet._engine.devices.cpu.codegen.target import host_features
from lionet._host.errors import DeviceError


class Compiler:
    """Turns the text of a function into its address. The caller keeps other threads out."""

    def __init__(self, cache: DiskCache) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        triple, processor = llvm.get_process_triple(), llvm.get_host_cpu_name()
        self.identity = f"{triple} {processor} {host_features()} LLVM {llvm.llvm_version_info}"
        self.cache = cache
        self.compiled = 0  # how many functions were not in the cache
        self._machine = llvm.Target.from_triple(triple).create_target_machine(
            cpu=processor, features=host_features(), opt=2, reloc="pic", codemodel="small", jit=True
        )
        self._linker = keep_forever(llvm.create_lljit_compiler(suppress_errors=True))
        self._addresses: dict[str, int] = {}
        self._libraries = itertools.count()

    def load(self, text: str) -> int:
        key = hashlib.sha256((self.identity + text).encode()).hexdigest()[:40]
        if key not in self._addresses:
            code = self.cache.read(key)
            if code is None:
                code = machine_code(text, self._machine)
                self.compiled += 1
                self.cache.write(key, code)
            self._addresses[key] = self._link(code)
        return self._addresses[key]

    def _link(self, code: bytes) -> int:
        library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(FUNCTION_NAME)
        try:
            linked = library.link(self._linker, f"library{next(self._libraries)}")
        except RuntimeError as error:  # above all, a call to a helper that this process lacks
            raise DeviceError(f"a kernel cannot be loaded on this machine: {error}") from None
        return int(keep_forever(linked)[FUNCTION_NAME])


def machine_code(text: str, machine: Any) -> bytes:
    """An object file. The builder has done the optimising, so only variables are left to turn into registers."""
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        with (
            llvm.create_pipeline_tuning_options() as options,
            llvm.create_pass_builder(machine, options) as builder,
            llvm.create_new_module_pass_manager() as passes,
        ):
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.add_dead_code_elimination_pass()
            passes.run(module, builder)
        return bytes(machine.emit_object(module))


def keep_forever(handle: Any) -> Any:
    """Code must outlive every thread that can be inside it, even while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(handle))
    return handle
