"""Vendor libraries and graph replay: each is verified against the generated kernels, and disabled if it fails."""

import hashlib
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from lionet._engine.core import Spec, dtypes
from lionet._engine.devices.gpu.context import GpuContext
from lionet._engine.devices.gpu.driver import Action
from lionet._engine.devices.gpu.kernels.lowered import GpuLowered
from lionet._engine.devices.gpu.kernels.pointwise import pointwise
from lionet._engine.devices.gpu.library import (
    ALIGNMENT,
    Library,
    LibraryCall,
    NotSupportedError,
    Routine,
    VendorLibrary,
)
from lionet._engine.devices.gpu.trials import Trial
from lionet._engine.devices.planned.cache import DiskCache, source_digest
from lionet._engine.graph.loop_body import Access, Compute, Fusion, LoopBody
from lionet._engine.ops.arithmetic import Multiply
from lionet._engine.ops.precision import Gemm
from lionet._host import settings
from lionet._host.errors import DeviceError, OutOfMemoryError

# Relative to the largest result. Libraries add in another order.
TOLERANCES = {dtypes.float16: 1e-2, dtypes.bfloat16: 4e-2, dtypes.float32: 1e-3, dtypes.float64: 1e-9}
_AGREES, _UNSUPPORTED = b"agrees", b"unsupported"  # the verdicts that are cached. A failure is tried at each start


class _Untried(NamedTuple):
    routine: Routine
    generated: GpuLowered
    trial: Trial


class VendorPaths:
    def __init__(self, context: GpuContext) -> None:
        self.context = context
        self.failures: dict[str, str] = {}  # why each disabled path was disabled
        self.verified: set[str] = set()
        self.withdrawn = 0  # how many routines were handed out, and then did not pass their trials
        self._routines: dict[tuple[Library, Fusion], Routine | None] = {}
        self._untried: dict[tuple[Library, Fusion], _Untried] = {}
        self._is_recording = False
        self._verdicts = DiskCache(settings.cache_folder() / "kernels")

    def is_enabled(self, name: str) -> bool:
        return name not in self.failures and settings.vendor_paths()

    def is_available(self, library: VendorLibrary) -> bool:
        try:
            return self.is_enabled(library.name) and library.is_installed()
        except DeviceError as error:
            self.disable(library.name, error)
            return False

    def disable(self, name: str, reason: object) -> None:
        self.failures[name] = str(getattr(reason, "message", reason))
        self.verified.discard(name)
        warnings.warn(
            f"{self.context.name} has disabled {name}, which costs only speed: {self.failures[name]}",
            RuntimeWarning,
            stacklevel=1,
        )

    # Libraries

    def library_for(self, fusion: Fusion, flops: int) -> Library | None:
        for library in self.context.driver.libraries:
            if isinstance(fusion.op, library.op) and flops >= library.min_flops and self.is_available(library):
                return library
        return None

    def routine_for(self, library: Library, problem: Fusion, generated: GpuLowered) -> Routine | None:
        """A routine may be called only after `run_trials`, if that has withdrawn none.

        Each new problem has a trial, since libraries choose their kernels by its shape.
        """
        if (library, problem) in self._routines:
            return self._routines[library, problem]
        verdict = self._verdicts.read(self._verdict_key(library, problem)) if library.version else None
        try:
            routine = None if verdict == _UNSUPPORTED else library.prepare(problem)
        except NotSupportedError:
            routine = None
        except OutOfMemoryError:
            return None  # the library is not to blame, and the generated kernels need less
        except Exception as error:
            self.disable(library.name, error)
            return None
        if routine and verdict == _AGREES:
            self.verified.add(library.name)
        elif routine:
            *operands, result = (Spec(x.shape, x.dtype) for x in (*problem.operands, problem.epilogue))
            self._untried[library, problem] = _Untried(routine, generated, Trial(generated.target, operands, result))
        self._routines[library, problem] = routine
        return routine

    def call(self, work: LibraryCall, addresses: Sequence[int]) -> None:
        if work.library not in self.failures and not any(address % ALIGNMENT for address in addresses[:3]):
            try:
                work.routine.call(addresses[0], addresses[1], addresses[2], addresses[-1])
                return
            except DeviceError as error:
                if self._is_recording:  # the same call has just worked, and the library saves more than a replay
                    raise
                self.disable(work.library, error)
        self.context.launch_all(work.generated, addresses)

    def run_trials(self) -> None:
        """They wait until a whole program is lowered, so that their kernels compile in parallel."""
        untried = self._untried
        self.context.compile(work for each in untried.values() for work in (*each.generated.works, *each.trial.works))
        for library, problem in list(untried):
            verdict = None if library.name in self.failures else self._verdict(library, problem)
            if verdict == _AGREES:
                self.verified.add(library.name)
            else:
                self._routines[library, problem] = None
                self.withdrawn += 1
            if verdict and library.version:
                self._verdicts.write(self._verdict_key(library, problem), verdict)
            del untried[library, problem]

    def _verdict(self, library: Library, problem: Fusion) -> bytes | None:
        context, (routine, generated, trial) = self.context, self._untried[library, problem]
        a, b = problem.operands
        is_wide = isinstance(problem.op, Gemm) and problem.op.wide  # and so on tensor cores, whatever its types
        try:
            leases = [context.memory.allocate(nbytes) for nbytes in (*generated.temporaries, routine.workspace_bytes)]
            scratch = [lease.address for lease in leases]
            difference = trial.difference(
                context,
                lambda *addresses: context.launch_all(generated.works, [*addresses, *scratch]),
                lambda first, second, result: routine.call(first, second, result, scratch[-1]),
            )
            what = f"result for {a.dtype} operands of shapes {a.shape} and {b.shape}"
            _require_within(TOLERANCES[dtypes.float16 if is_wide else a.dtype], difference, what)
        except NotSupportedError:
            return _UNSUPPORTED
        except OutOfMemoryError:
            return None
        except Exception as error:
            self.disable(library.name, error)
            return None
        return _AGREES

    def _verdict_key(self, library: Library, problem: Fusion) -> str:
        driver = self.context.driver
        identity = f"{source_digest()} {driver.description} {driver.version} {library.name} {library.version} {problem}"
        return hashlib.sha256(identity.encode()).hexdigest()[:40]

    # Recordings

    def record(self, action: Action) -> Action | None:
        """A replay of the launches of `action`, or None if they must be made one by one. Nothing runs yet."""
        name = self.context.driver.recordings
        if not self.is_enabled(name):
            return None
        try:
            if name not in self.verified:
                self._verify_recording()
                self.verified.add(name)
            self._is_recording = True
            return self.context.driver.record(action)
        except Exception as error:
            self.disable(name, error)
            return None
        finally:
            self._is_recording = False

    def _verify_recording(self) -> None:
        """Launches that each build on the last, so that one too many, too few or too early would show."""
        context, vector = self.context, Spec((1000,), dtypes.float32)
        x = Access(0, vector.dtype, (1,))
        square = LoopBody(vector.shape, (x, Compute(Multiply(), (0, 0), vector.dtype))).stored_to(x)
        lowered = GpuLowered(context.driver.target, Fusion(None, (), square, (0,), 1, True, ()))
        pointwise(lowered, square, (0,))
        trial = Trial(lowered.target, [], vector, updates_result=True)
        context.compile([*lowered.works, *trial.works])

        def directly(address: int) -> None:
            context.launch_all(lowered.works * 3, [address])

        def replayed(address: int) -> None:
            replay = context.driver.record(lambda: directly(address))
            replay()
            context.driver.synchronize()

        difference = trial.difference(context, directly, replayed)
        _require_within(TOLERANCES[vector.dtype], difference, "replay of three kernels")


def _require_within(tolerance: float, difference: float, what: str) -> None:
    if not difference <= tolerance:
        raise DeviceError(f"its {what} differs from that of the generated kernels by {difference:.2g} of the largest")
