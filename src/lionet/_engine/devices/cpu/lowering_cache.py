"""A cache of lowered fusions, in memory and on disk, so that a warm start generates no IR."""

import functools
import hashlib
import importlib.resources
import json
from collections.abc import Callable, Iterator
from dataclasses import asdict
from importlib.resources.abc import Traversable
from typing import Any

from lionet._engine.devices.cpu.codegen.compiler import Code, Compiler
from lionet._engine.devices.cpu.kernels.lowered import Argument, BufferAddress, CpuOptions, Launch, Lowered
from lionet._engine.devices.cpu.templates import Kernels, TemplateCache
from lionet._engine.graph.loop_body import Fusion
from lionet._host import settings

MAX_IN_MEMORY = 8192
MAX_GENERIC = 1024  # so that a model's equal layers share one replay of a template


class LoweringCache:
    def __init__(self, options: CpuOptions, compiler: Compiler, lower: Callable[[Lowered, Fusion], None]) -> None:
        self.options, self.compiler, self.lower = options, compiler, lower
        self._entries: dict[Fusion, Kernels] = {}
        self._generic: dict[Fusion, Kernels] = {}
        self._templates = TemplateCache(self._lowered)

    def kernels_for(self, fusion: Fusion) -> Kernels:
        if fusion.static_lengths is None:
            return self._specialised(fusion)
        kernels = self._generic.get(fusion)
        if kernels is None:
            kernels = self._entries.get(fusion) or self._templates.kernels_for(fusion, fusion.static_lengths)
            kernels = kernels or self._specialised(fusion)
            _remember(self._generic, fusion, kernels, MAX_GENERIC)
        return kernels

    def _specialised(self, fusion: Fusion) -> Kernels:
        kernels = self._entries.get(fusion)
        if kernels is None:
            lowered = self.lowered_for(fusion)
            kernels = lowered.works, lowered.temporaries
            _remember(self._entries, fusion, kernels, MAX_IN_MEMORY)
        return kernels

    def lowered_for(self, fusion: Fusion) -> Lowered:
        """Specialised for its shape."""
        identity = f"{_source_digest()} {self.compiler.identity} {self.options} {fusion}"
        key = hashlib.sha256(identity.encode()).hexdigest()[:40]
        lowered = Lowered(self.options, self.compiler, fusion.slots)
        if settings.debugging("llvm", "asm") or not self._load(lowered, key):
            self.lower(lowered, fusion)
            self._save(lowered, key)
        return lowered

    def _lowered(self, fusion: Fusion) -> Lowered:
        lowered = Lowered(self.options, self.compiler, fusion.slots)
        self.lower(lowered, fusion)
        return lowered

    def _save(self, lowered: Lowered, key: str) -> None:
        """Only plain data is kept on disk, so not the few lowerings that refer to an op."""
        if all(isinstance(work, Launch) and work.explain_fault is None for work in lowered.works):
            self.compiler.cache.write(key, json.dumps([lowered.temporaries, [*map(asdict, lowered.works)]]).encode())

    def _load(self, lowered: Lowered, key: str) -> bool:
        saved = self.compiler.cache.read(key)
        if saved is None:
            return False
        temporaries, works = json.loads(saved)
        launches = [_launch(work) for work in works]
        needed = [each for launch in launches for each in (launch.code, *launch.arguments) if isinstance(each, Code)]
        if not all(map(self.compiler.has, needed)):
            return False
        lowered.temporaries += temporaries
        lowered.works += launches
        return True


def _remember(cache: dict[Fusion, Kernels], fusion: Fusion, kernels: Kernels, capacity: int) -> None:
    cache[fusion] = kernels
    if len(cache) > capacity:
        del cache[next(iter(cache))]


def _launch(saved: dict[str, Any]) -> Launch:
    def argument(each: Any) -> Argument:
        if isinstance(each, dict):
            return BufferAddress(**each)
        return Code(*each) if isinstance(each, list) else int(each)

    saved.update(reads=tuple(saved["reads"]), writes=tuple(saved["writes"]))
    saved.update(code=Code(*saved["code"]), arguments=tuple(map(argument, saved["arguments"])))
    return Launch(**saved)


@functools.cache
def _source_digest() -> str:
    """An entry is valid only for the source code that generated it."""
    digest = hashlib.sha256()
    for file in _files(importlib.resources.files("lionet._engine")):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def _files(folder: Traversable) -> Iterator[Traversable]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".pyc")):
            yield entry
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _files(entry)
