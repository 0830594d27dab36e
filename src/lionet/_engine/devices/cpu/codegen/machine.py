"""LLVM's code generator and linker."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from lionet._engine.devices.cpu.codegen.target import host_features, is_x86


def _host() -> tuple[str, str, str]:
    """The triple, the processor and the features to compile for.

    An Arm processor goes by its features alone, since LLVM aborts on its own model of some, such as Snapdragon X.
    """
    triple = llvm.get_process_triple()
    return triple, llvm.get_host_cpu_name() if is_x86() else "generic", host_features()


def host_identity() -> str:
    """All that machine code depends on, apart from its text."""
    return f"{' '.join(_host())} LLVM {llvm.llvm_version_info}"


def _has_jit_link(triple: str) -> bool:
    """JITLink keeps a kernel's code and constants together. llvmlite does not prepare it for Windows' object files.

    The older linker maps them separately, perhaps over 2 GB apart, so its code must use 64-bit addresses.
    """
    return "windows" not in triple


def new_linker() -> Any:
    return llvm.create_lljit_compiler(use_jit_link=_has_jit_link(llvm.get_process_triple()), suppress_errors=True)


class Machine:
    """Compiles for this processor, or for another. Several of them can work at the same time."""

    def __init__(self, triple: str | None = None, processor: str = "", features: str = "") -> None:
        if triple is None:
            llvm.initialize_native_target()
            llvm.initialize_native_asmprinter()
            triple, processor, features = _host()
        else:
            llvm.initialize_all_targets()
            llvm.initialize_all_asmprinters()
        self._lock = threading.Lock()
        relocation, code_model = ("pic", "small") if _has_jit_link(triple) else ("static", "large")
        self._machine = llvm.Target.from_triple(triple).create_target_machine(
            cpu=processor, features=features, opt=2, reloc=relocation, codemodel=code_model, jit=True
        )

    def object_file(self, text: str) -> bytes:
        with self._optimised(text) as module:
            return self._emit(module)

    def assembly(self, text: str) -> str:
        with self._optimised(text) as module:
            return str(self._machine.emit_assembly(module))

    @contextmanager
    def _optimised(self, text: str) -> Iterator[Any]:
        """The builder has done the optimising, so only variables are left to turn into registers."""
        with self._lock, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.triple = self._machine.triple
            module.data_layout = str(self._machine.target_data)
            module.verify()
            with (
                llvm.create_pipeline_tuning_options() as options,
                llvm.create_pass_builder(self._machine, options) as builder,
                llvm.create_new_module_pass_manager() as passes,
            ):
                passes.add_sroa_pass()
                passes.add_simplify_cfg_pass()
                passes.add_dead_code_elimination_pass()
                passes.run(module, builder)
            yield module

    def _emit(self, module: Any) -> bytes:
        """llvmlite holds one lock around every call. LLVM needs none here, as the context and machine are our own."""
        emit = getattr(ffi.lib.LLVMPY_TargetMachineEmitToMemory, "_cfn", None)
        if emit is None:
            return bytes(self._machine.emit_object(module))
        with ffi.OutputString() as error:
            buffer = emit(self._machine, module, 1, error)
            if not buffer:
                raise RuntimeError(str(error))
        try:
            return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
        finally:
            ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
