"""The work-stealing scheduler: generated code in which threads run a list of kernels without Python or the GIL.

A *launch* is a kernel and a number of tasks. Opening one gives each thread a range of its tasks; a thread that has
finished its own steals from the others. Whoever finishes a launch's last task opens the next. There is no barrier,
so a thread that is asleep or descheduled holds nobody up, and the calling thread alone can do all the work.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from lionet._engine.core import dtypes
from lionet._engine.devices.cpu.codegen.builder import IRBuilder
from lionet._engine.devices.cpu.codegen.values import INDEX, Index, IRType, Pointer, Register

# The control block, in 64-bit words. What different threads write lies a pair of cache lines apart.
SPACING = 16
THREADS, TABLE, SCRATCH, SCRATCH_BYTES, YIELD, STOPPING = range(6)
LAUNCH = SPACING  # the address of the open launch
SIGNAL = LAUNCH + 1  # incremented when a launch opens or the run ends
RUNNING = LAUNCH + 2
UNFINISHED = 2 * SPACING
RANGES = 3 * SPACING  # for each thread: its next task in the low half, and the end of its range in the high half

# A launch in a list: its kernel (0 ends the list), its tasks, the words that it takes up, and its arguments.
KERNEL, TASKS, LENGTH, ARGUMENTS = range(4)
FAULT = 0  # the word of the table that a kernel sets to stop the run

SPINS_BEFORE_YIELD = 1 << 10
SPINS_BEFORE_SLEEP = 1 << 13

_INT32 = IRType.of(dtypes.int32, 1)


def worker_loop(is_x86: bool) -> str:
    """void (control, thread, launches): thread 0 runs `launches`; the others help until they are idle for long."""
    k = IRBuilder()
    worker = _Worker(k, k.pointer_parameter(dtypes.int64), k.integer_parameter(), is_x86)
    launches = k.integer_parameter()
    is_caller = worker.thread.equals(0)
    with _flushing_denormals(k, is_x86):
        with k.when(is_caller):
            worker.store(RUNNING, 1)
            worker.start_from(launches)
        with k.while_true() as break_if:
            signal = worker.load(SIGNAL)
            break_if(k.select(is_caller, worker.load(RUNNING), 1 - worker.load(STOPPING)).equals(0))
            worker.run_and_steal()
            idle = k.variable(k.index(0))
            with k.while_true() as stop_spinning_if:
                stop_spinning_if(worker.load(SIGNAL).differs(signal))
                is_running = worker.load(RUNNING).differs(0)
                spins = idle.get()
                break_if(~is_running & ~is_caller & (spins > SPINS_BEFORE_SLEEP))
                idle.set(spins + 1)
                worker.pause(spins)
    return k.text()


class _Worker:
    def __init__(self, k: IRBuilder, control: Pointer, thread: Register, is_x86: bool) -> None:
        self.k = k
        self.control = control
        self.thread = thread
        self.is_x86 = is_x86
        self.threads = (control + THREADS).load()

    def load(self, word: Index) -> Register:
        return self.k.effect(f"load atomic i64, {self.control + word} acquire, align 8", INDEX)

    def store(self, word: Index, value: Index) -> None:
        self.k.write(f"store atomic {self.k.index(value)}, {self.control + word} release, align 8")

    def fetch_add(self, word: int, value: Index) -> Register:
        """Gives what the word held before."""
        return self.k.effect(f"atomicrmw add {self.control + word}, {self.k.index(value)} acq_rel", INDEX)

    def compare_exchange(self, word: Index, old: Register, new: Register) -> Register:
        """Gives whether the word still held `old`."""
        pair = self.k.effect(f"cmpxchg {self.control + word}, {old}, {new} acq_rel acquire", INDEX)
        return self.k.effect(f"extractvalue {{i64, i1}} {pair.name}, 1", IRType.of(dtypes.bool_, 1))

    def pause(self, spins: Register) -> None:
        self.k.write("call void @llvm.x86.sse2.pause()" if self.is_x86 else "call void @llvm.aarch64.isb(i32 15)")
        with self.k.when((spins >= SPINS_BEFORE_YIELD) & (spins % 64).equals(0)):  # in case cores are too few
            self.k.call(self.load(YIELD))

    def run(self, launch: Pointer, task: Index) -> None:
        k = self.k
        scratch = self.load(SCRATCH) + self.thread * self.load(SCRATCH_BYTES)
        pointers = [k.pointer(address, dtypes.int64) for address in (self.load(TABLE), scratch)]
        k.call((launch + KERNEL).load(), task, launch + ARGUMENTS, *pointers)

    def start_from(self, first: Register) -> None:
        """Run launches of one task at once, up to the first that can run in parallel, or to the end."""
        k = self.k
        address = k.variable(first)
        with k.while_true() as break_if:
            launch = k.pointer(address.get(), dtypes.int64)
            fault = (k.pointer(self.load(TABLE), dtypes.int64) + FAULT).load()
            is_over = (launch + KERNEL).load().equals(0) | fault.differs(0)
            with k.when(is_over):
                self.store(RUNNING, 0)
            break_if(is_over)
            tasks = (launch + TASKS).load()
            with k.when(tasks > 1):
                self.distribute(launch, tasks)
            break_if(tasks > 1)
            self.run(launch, 0)
            address.set(_next_launch(launch))
        self.fetch_add(SIGNAL, 1)

    def distribute(self, launch: Pointer, tasks: Register) -> None:
        self.store(LAUNCH, launch.address())
        self.store(UNFINISHED, tasks)
        for thread in self.k.loop(self.threads):
            start, end = ((tasks * each + self.threads - 1) // self.threads for each in (thread, thread + 1))
            # Once the last task is assigned, the launch may end at any moment, and nothing more may be written.
            with self.k.when(start < end):
                self.store(RANGES + thread * SPACING, end << 32 | start)

    def run_and_steal(self) -> None:
        k = self.k
        finished = k.variable(k.index(0))
        for turn in k.loop(self.threads):
            word = RANGES + (self.thread + turn) % self.threads * SPACING
            is_own = k.index(turn).equals(0)
            with k.while_true() as break_if:
                remaining = self.load(word)
                start, end = remaining & 0xFFFFFFFF, remaining >> 32
                break_if(start >= end)
                # Steal from the far end of another's range, so that it can go on in order.
                with k.when(self.compare_exchange(word, remaining, remaining + k.select(is_own, 1, -(1 << 32)))):
                    # Holding a task keeps its launch open, so only now is it safe to look at the launch.
                    self.run(k.pointer(self.load(LAUNCH), dtypes.int64), k.select(is_own, start, end - 1))
                    finished.set(finished.get() + 1)
        count = finished.get()
        with k.when(count > 0), k.when(self.fetch_add(UNFINISHED, -count).equals(count)):
            self.start_from(_next_launch(k.pointer(self.load(LAUNCH), dtypes.int64)))


def _next_launch(launch: Pointer) -> Register:
    return (launch + (launch + LENGTH).load()).address()


@contextmanager
def _flushing_denormals(k: IRBuilder, is_x86: bool) -> Iterator[None]:
    """Treat denormal numbers as zero inside the block only: they would slow arithmetic a hundredfold."""
    if is_x86:
        word = k.variable(k.constant(0, _INT32))
        k.write(f"call void @llvm.x86.sse.stmxcsr({word.slot})")
        before = word.get()
        word.set(0x9FC0)  # flush results and inputs, round to nearest, trap on nothing
        k.write(f"call void @llvm.x86.sse.ldmxcsr({word.slot})")
        yield
        word.set(before)
        k.write(f"call void @llvm.x86.sse.ldmxcsr({word.slot})")
    else:
        before = k.effect("call i64 @llvm.aarch64.get.fpcr()", INDEX)
        k.write(f"call void @llvm.aarch64.set.fpcr(i64 {1 << 24})")
        yield
        k.write(f"call void @llvm.aarch64.set.fpcr({before})")
