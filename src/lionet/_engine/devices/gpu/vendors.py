"""Vendor libraries and graph replay: each is verified against the generated kernels, and disabled if it fails."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np

from lionet._engine.core import Array, dtypes
from lionet._engine.devices.gpu.context import GpuContext
from lionet._engine.devices.gpu.driver import Action
from lionet._engine.devices.gpu.kernels.lowered import GpuLaunch, GpuLowered
from lionet._engine.devices.gpu.kernels.pointwise import pointwise
from lionet._engine.devices.gpu.library import ALIGNMENT, Library, LibraryCall, NotSupportedError, Routine
from lionet._engine.devices.planned.memory import Lease
from lionet._engine.graph.jobs import Work
from lionet._engine.graph.loop_body import Access, Compute, Fusion, LoopBody
from lionet._engine.ops.arithmetic import Multiply
from lionet._engine.ops.precision import Gemm
from lionet._host import settings
from lionet._host.errors import DeviceError, OutOfMemoryError

# Relative to the largest result. Libraries add in another order.
TOLERANCES = {dtypes.float16: 1e-2, dtypes.bfloat16: 4e-2, dtypes.float32: 1e-3, dtypes.float64: 1e-9}
PATTERN = 65537  # random numbers, which are tiled to fill the operands for verification


class VendorPaths:
    def __init__(self, context: GpuContext) -> None:
        self.context = context
        self.failures: dict[str, str] = {}  # why each disabled path was disabled
        self.verified: set[str] = set()
        self._routines: dict[tuple[Library, Fusion], Routine | None] = {}

    def is_enabled(self, name: str) -> bool:
        return name not in self.failures and settings.vendor_paths()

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
            is_wanted = isinstance(fusion.op, library.op) and flops >= library.min_flops
            if is_wanted and self.is_enabled(library.name) and library.is_installed():
                return library
        return None

    def routine_for(self, library: Library, problem: Fusion, generated: GpuLowered) -> Routine | None:
        """Each new problem is verified, since libraries choose their kernels by its shape."""
        if (library, problem) not in self._routines:
            try:
                routine = library.prepare(problem)
                if routine is not None:
                    self._verify_routine(routine, problem, generated)
                    self.verified.add(library.name)
            except NotSupportedError:
                routine = None
            except OutOfMemoryError:
                return None  # the library is not to blame, and the generated kernels need less
            except Exception as error:
                self.disable(library.name, error)
                return None
            self._routines[library, problem] = routine
        return self._routines[library, problem]

    def call(self, work: LibraryCall, addresses: Sequence[int]) -> None:
        if work.library not in self.failures and not any(address % ALIGNMENT for address in addresses[:3]):
            try:
                work.routine.call(addresses[0], addresses[1], addresses[2], addresses[-1])
                return
            except DeviceError as error:
                self.disable(work.library, error)
        self._launch_all(work.generated, addresses)

    def _verify_routine(self, routine: Routine, problem: Fusion, generated: GpuLowered) -> None:
        context, dtype = self.context, problem.operands[0].dtype
        is_wide = isinstance(problem.op, Gemm) and problem.op.wide  # and so on tensor cores, whatever its types
        pattern = np.random.default_rng(0).uniform(-1, 1, PATTERN).astype(dtype)
        operands = [self._upload(np.resize(pattern[place:], x.size)) for place, x in enumerate(problem.operands)]
        scratch = [context.memory.allocate(nbytes) for nbytes in (*generated.temporaries, routine.workspace_bytes)]
        a, b, *others = (each.address for each in (*operands, *scratch))
        context.compile(generated.works)
        self._compare(
            np.full(problem.epilogue.size, np.nan, problem.epilogue.dtype),  # the previous contents must not matter
            lambda result: self._launch_all(generated.works, [a, b, result, *others]),
            lambda result: routine.call(a, b, result, others[-1]),
            f"result for {dtype} operands of shapes {problem.operands[0].shape} and {problem.operands[1].shape}",
            TOLERANCES[dtypes.float16 if is_wide else dtype],
        )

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
            return self.context.driver.record(action)
        except Exception as error:
            self.disable(name, error)
            return None

    def _verify_recording(self) -> None:
        """Launches that each build on the last, so that one too many, too few or too early would show."""
        start = np.linspace(0.5, 1.5, PATTERN, dtype=np.float32)
        x = Access(0, start.dtype, (1,))
        square = LoopBody(start.shape, (x, Compute(Multiply(), (0, 0), start.dtype))).stored_to(x)
        lowered = GpuLowered(self.context.driver.target, Fusion(None, (), square, (0,), 1, True, ()))
        pointwise(lowered, square, (0,))
        self.context.compile(lowered.works)

        def directly(address: int) -> None:
            self._launch_all(lowered.works * 3, [address])

        def replayed(address: int) -> None:
            replay = self.context.driver.record(lambda: directly(address))
            replay()
            self.context.driver.synchronize()

        self._compare(start, directly, replayed, "replay of three kernels", TOLERANCES[start.dtype])

    def _compare(
        self, start: Array, own: Callable[[int], None], other: Callable[[int], None], what: str, tolerance: float
    ) -> None:
        """Both functions get the address of a copy of `start`, and must leave the same there."""
        expected, got = (self._result_of(start, function) for function in (own, other))
        error = np.abs(got - expected).max() / max(np.abs(expected).max(), 1e-30)
        if not error <= tolerance:
            raise DeviceError(f"its {what} differs from that of the generated kernels by {error:.2g} of the largest")

    def _result_of(self, start: Array, function: Callable[[int], None]) -> Array:
        lease, result = self._upload(start), np.empty_like(start)
        function(lease.address)
        self.context.driver.read(lease.address, result.view(np.uint8))
        return result.astype(dtypes.working(start.dtype), copy=False)

    def _upload(self, vector: Array) -> Lease:
        lease = self.context.memory.allocate(vector.nbytes)
        self.context.write(lease.address, vector, (1,))
        return lease

    def _launch_all(self, launches: Sequence[Work], addresses: Sequence[int]) -> None:
        for launch in launches:
            assert isinstance(launch, GpuLaunch)
            self.context.launch(launch, [addresses[slot] for slot in launch.buffers])
