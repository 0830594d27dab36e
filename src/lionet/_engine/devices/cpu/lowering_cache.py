"""A cache of lowered fusions, in memory and on disk, so that a warm start generates no IR."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from lionet._engine.devices.cpu.codegen.compiler import Code, Compiler
from lionet._engine.devices.cpu.kernels.lowered import Argument, BufferAddress, CpuOptions, Launch, Lowered
from lionet._engine.devices.cpu.templates import Kernels, TemplateCache
from lionet._engine.devices.planned.cache import source_digest
from lionet._engine.graph.loop_body import Fusion
from lionet._engine.graph.packed_layout import BlockedAxis, PackedLayout
from lionet._host import settings

MAX_IN_MEMORY = 8192


class LoweringCache:
    def __init__(self, options: CpuOptions, compiler: Compiler, lower: Callable[[Fusion], Lowered]) -> None:
        self.options, self.compiler, self.lower = options, compiler, lower
        self._entries: dict[Fusion, Kernels] = {}
        self._templates = TemplateCache(lower)

    def kernels_for(self, fusion: Fusion) -> Kernels:
        kernels = self._entries.get(fusion)
        if kernels is None and fusion.static_lengths is not None:
            kernels = self._templates.kernels_for(fusion, fusion.static_lengths)
        if kernels is None:
            kernels = self._entries[fusion] = self._specialised(fusion)
            if len(self._entries) > MAX_IN_MEMORY:
                del self._entries[next(iter(self._entries))]
        return kernels

    def _specialised(self, fusion: Fusion) -> Kernels:
        identity = f"{source_digest()} {self.compiler.identity} {self.options} {fusion}"
        key = hashlib.sha256(identity.encode()).hexdigest()[:40]
        kernels = None if settings.debugging("llvm", "asm") else self._load(key)
        if kernels is None:
            lowered = self.lower(fusion)
            self._save(lowered, key)
            kernels = lowered.works, lowered.temporaries
        return kernels

    def _save(self, lowered: Lowered, key: str) -> None:
        """Only plain data is kept on disk, so not the few lowerings that refer to an op."""
        if all(isinstance(work, Launch) and work.explain_fault is None for work in lowered.works):
            self.compiler.cache.write(key, json.dumps([lowered.temporaries, [*map(asdict, lowered.works)]]).encode())

    def _load(self, key: str) -> Kernels | None:
        saved = self.compiler.cache.read(key)
        if saved is None:
            return None
        temporaries, works = json.loads(saved)
        launches = [_launch(work) for work in works]
        needed = [each for launch in launches for each in (launch.code, *launch.arguments) if isinstance(each, Code)]
        return (launches, temporaries) if all(map(self.compiler.has, needed)) else None


def _launch(saved: dict[str, Any]) -> Launch:
    def argument(each: Any) -> Argument:
        if isinstance(each, dict):
            return BufferAddress(**each)
        return Code(*each) if isinstance(each, list) else int(each)

    saved.update(reads=tuple(saved["reads"]), writes=tuple(saved["writes"]))
    saved.update(code=Code(*saved["code"]), arguments=tuple(map(argument, saved["arguments"])))
    if saved["packed_layout"]:
        shape, strides, *axes = saved["packed_layout"]
        axes = [BlockedAxis(length, *map(tuple, blocks)) for length, *blocks in axes]
        saved.update(packed_layout=PackedLayout(tuple(shape), tuple(strides), *axes))
    return Launch(**saved)
