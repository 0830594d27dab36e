"""The work-stealing scheduler: generated code in which threads run a list of kernels without Python or the GIL.

A *launch* is a kernel and a number of tasks. Its *team* is the first threads of the pool, at most one for each task.
Opening a launch gives each member a range of the tasks. A thread that has finished its own steals from the nearest
range that is not empty, which it finds in a bit mask, so that no thread has to look at all the others.

Whoever finishes a launch opens the next. There is no barrier, so a thread that is asleep or descheduled holds nobody
up unless it has a task in hand, and the thread that opens a launch can do all of it alone.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from lionet._engine.core import dtypes
from lionet._engine.devices.cpu.codegen.builder import IRBuilder
from lionet._engine.devices.cpu.codegen.values import INDEX, Index, IRType, Pointer, Register
from lionet._host.settings import MAX_THREADS

GROUP = 64  # threads in one word of a bit mask
MASK_WORDS = MAX_THREADS // GROUP

# The control block, in 64-bit words. What different threads write lies a pair of cache lines apart.
SPACING = 16
THREADS, TABLE, SCRATCH, SCRATCH_BYTES = range(4)
YIELD, ACQUIRE, RELEASE = range(4, 7)  # the addresses of C functions
LAUNCH = SPACING  # the address of the open launch
SIGNAL = LAUNCH + 1  # a serial number, and below it the size of the open launch's team: 0 between runs
UNFINISHED = 2 * SPACING  # the open launch's tasks, and one more for opening it
OCCUPIED = UNFINISHED + 1  # a mask of the ranges that have tasks left
SLEEPING = 4 * SPACING  # a mask of the threads that wait for their locks
PER_THREAD = SLEEPING + MASK_WORDS

# The words of each thread.
RANGE = 0  # its next task in the low half, and the end of its range in the high half
LOCK = 1  # on which it sleeps: held, except from a wake-up until the thread notices

# A launch in a list: its kernel (0 ends the list), its tasks, the words that it takes up, and its arguments.
KERNEL, TASKS, LENGTH, ARGUMENTS = range(4)
FAULT = 0  # the word of the table that a kernel sets to stop the run

SPINS_BEFORE_YIELD = 1 << 10
SPINS_BEFORE_SLEEP = 1 << 14  # between runs: long enough to last from one eager op to the next
SPINS_BEFORE_SLEEP_IN_RUN = 1 << 17
WAKE_UPS = 2  # by each thread that opens a launch or is woken, so that a team wakes in logarithmic time

_TEAM_BITS = 16
_Index = TypeVar("_Index", int, Register)
_INT32 = IRType.of(dtypes.int32, 1)


def thread_word(thread: _Index, word: int) -> _Index:
    return thread * SPACING + (PER_THREAD + word)


def worker_loop(is_x86: bool) -> str:
    """void (control, thread, launches): thread 0 runs `launches` and returns. The others help, and never return."""
    k = IRBuilder()
    worker = _Worker(k, ControlBlock(k, k.pointer_parameter(dtypes.int64)), k.integer_parameter(), is_x86)
    launches = k.integer_parameter()
    with _flushing_denormals(k, is_x86):
        with k.when(worker.is_caller):
            worker.start_from(launches)
        with k.while_true() as break_if:
            signal = worker.control.load(SIGNAL)
            team = _team_of(signal)
            break_if(worker.is_caller & team.equals(0))
            with k.when((worker.thread < team) | (worker.finished.get() > 0)):
                worker.take_part(team)
            with k.when(worker.finished.get().equals(0)):  # else it has just opened a launch, which waits for it
                worker.wait_for_change(signal)
    return k.text()


class ControlBlock:
    """Atomic operations on the words that the threads share."""

    def __init__(self, k: IRBuilder, words: Pointer) -> None:
        self.k = k
        self.words = words

    def load(self, word: Index) -> Register:
        return self.k.effect(f"load atomic i64, {self.words + word} seq_cst, align 8", INDEX)

    def store(self, word: Index, value: Index) -> None:
        self.k.write(f"store atomic {self.k.index(value)}, {self.words + word} release, align 8")

    def update(self, operation: str, word: Index, value: Index) -> Register:
        """Gives what the word held before."""
        return self.k.effect(f"atomicrmw {operation} {self.words + word}, {self.k.index(value)} seq_cst", INDEX)


class _Worker:
    def __init__(self, k: IRBuilder, control: ControlBlock, thread: Register, is_x86: bool) -> None:
        self.k = k
        self.control = control
        self.thread = thread
        self.is_caller = thread.equals(0)
        self.is_x86 = is_x86
        self.finished = k.variable(k.index(0))  # yet to be taken off UNFINISHED; until then, the launch stays open
        self.spins = k.variable(k.index(0))  # since it last was in a team
        self.yield_function = control.load(YIELD)

    # Opening launches

    def start_from(self, first: Register) -> None:
        """Run launches of one task at once, up to the first that can run in parallel, or to the end."""
        k, control = self.k, self.control
        address = k.variable(first)
        with k.while_true() as break_if:
            launch = k.pointer(address.get(), dtypes.int64)
            fault = (k.pointer(control.load(TABLE), dtypes.int64) + FAULT).load()
            is_over = (launch + KERNEL).load().equals(0) | fault.differs(0)
            with k.when(is_over), k.when(_team_of(control.load(SIGNAL)) > 0):
                self.announce(0)
            break_if(is_over)
            tasks = (launch + TASKS).load()
            with k.when(tasks > 1):
                self.open(launch, tasks)
            break_if(tasks > 1)
            self.run(launch, 0)
            address.set(_next_launch(launch))

    def open(self, launch: Pointer, tasks: Register) -> None:
        k, control = self.k, self.control
        team = k.index(k.min(tasks, control.load(THREADS)))
        control.store(LAUNCH, launch.address())
        control.store(UNFINISHED, tasks + 1)
        self.finished.set(1)
        for group in k.loop(_groups(team)):
            control.store(OCCUPIED + group, self.members(team, group))
        # The ranges come last, since a thread that is late from an earlier launch may take a task at once.
        for thread in k.loop(team):
            start, end = ((tasks * each + team - 1) // team for each in (thread, thread + 1))
            control.store(thread_word(k.index(thread), RANGE), end << 32 | start)
        self.announce(team)
        self.wake_some(team)

    def announce(self, team: Index) -> None:
        serial = (self.control.load(SIGNAL) >> _TEAM_BITS) + 1
        self.control.update("xchg", SIGNAL, serial << _TEAM_BITS | team)  # a store could pass the look for sleepers

    # Running tasks

    def take_part(self, team: Register) -> None:
        k, control = self.k, self.control
        self.drain(self.thread, is_own=True)
        for group in self.groups_from_own(team):
            tried = k.variable(k.index(0))  # a range's bit is cleared only a moment after its last task is taken
            with k.while_true() as break_if:
                victims = control.load(OCCUPIED + group) & ~tried.get()
                break_if(victims.equals(0))
                victim = self.nearest(victims, group)
                tried.set(tried.get() | self.bit(victim))
                self.drain(victim, is_own=False)
        count = self.finished.get()
        self.finished.set(0)
        self.spins.set(0)
        with k.when(count > 0), k.when(control.update("sub", UNFINISHED, count).equals(count)):
            self.start_from(_next_launch(k.pointer(control.load(LAUNCH), dtypes.int64)))

    def drain(self, owner: Register, is_own: bool) -> None:
        """Run a range's tasks until it is empty. A thief takes from the far end, so that the owner goes on in order."""
        k, control, word = self.k, self.control, thread_word(owner, RANGE)
        with k.while_true() as break_if:
            start, end = _bounds(control.load(word))
            break_if(start >= end)
            # Unlike a compare-and-swap this needs no retries. Who comes too late only makes the bounds cross.
            start, end = _bounds(control.update("add", word, 1 if is_own else -(1 << 32)))
            break_if(start >= end)
            with k.when((end - start).equals(1)):
                control.update("and", OCCUPIED + owner // GROUP, ~self.bit(owner))
            # Holding a task keeps its launch open, so only now is it safe to look at the launch.
            self.run(k.pointer(control.load(LAUNCH), dtypes.int64), start if is_own else end - 1)
            self.finished.set(self.finished.get() + 1)

    def run(self, launch: Pointer, task: Index) -> None:
        k, control = self.k, self.control
        scratch = control.load(SCRATCH) + self.thread * control.load(SCRATCH_BYTES)
        pointers = [k.pointer(address, dtypes.int64) for address in (control.load(TABLE), scratch)]
        k.call((launch + KERNEL).load(), task, launch + ARGUMENTS, *pointers)

    # Waiting

    def wait_for_change(self, signal: Register) -> None:
        """Spin, and in the end sleep. Launches that leave this thread out do not keep it awake."""
        k = self.k
        patience = k.select(_team_of(signal) > 0, SPINS_BEFORE_SLEEP_IN_RUN, SPINS_BEFORE_SLEEP)
        with k.while_true() as break_if:
            spins = self.spins.get() + 1
            self.spins.set(spins)
            with k.when(~self.is_caller & (spins > patience)):
                self.sleep(signal)
            break_if(self.control.load(SIGNAL).differs(signal))
            k.write("call void @llvm.x86.sse2.pause()" if self.is_x86 else "call void @llvm.aarch64.isb(i32 15)")
            with k.when((spins >= SPINS_BEFORE_YIELD) & (spins % 64).equals(0)):  # in case cores are too few
                k.call(self.yield_function)

    def sleep(self, signal: Register) -> None:
        k, control = self.k, self.control
        control.update("or", SLEEPING + self.thread // GROUP, self.bit(self.thread))
        latest = control.load(SIGNAL)
        with k.when(latest.differs(signal) & (self.thread < _team_of(latest))):  # its opener may have missed the bit
            self.wake(self.thread)
        k.call(control.load(ACQUIRE), control.load(thread_word(self.thread, LOCK)), k.constant(1, _INT32))
        self.spins.set(0)
        self.wake_some(_team_of(control.load(SIGNAL)))

    def wake_some(self, team: Register) -> None:
        k = self.k
        woken = k.variable(k.index(0))
        for group in self.groups_from_own(team):
            with k.while_true() as break_if:
                sleepers = self.control.load(SLEEPING + group) & self.members(team, group)
                break_if(sleepers.equals(0) | (woken.get() >= WAKE_UPS))
                woken.set(woken.get() + k.select(self.wake(self.nearest(sleepers, group)), 1, 0))

    def wake(self, thread: Register) -> Register:
        """Whoever clears a sleeper's bit releases its lock. Gives whether that was this thread."""
        control, bit = self.control, self.bit(thread)
        is_first = (control.update("and", SLEEPING + thread // GROUP, ~bit) & bit).differs(0)
        with self.k.when(is_first):
            self.k.call(control.load(RELEASE), control.load(thread_word(thread, LOCK)))
        return is_first

    # Masks of threads

    def groups_from_own(self, team: Register) -> Iterator[Index]:
        """A loop over the words of a team's mask."""
        for turn in self.k.loop(_groups(team)):
            yield (self.thread // GROUP + turn) % _groups(team)

    def bit(self, thread: Register) -> Register:
        return self.k.index(1) << thread % GROUP

    def members(self, team: Register, group: Index) -> Register:
        count = team - group * GROUP
        return self.k.select(count >= GROUP, -1, self.bit(count) - 1)

    def nearest(self, mask: Register, group: Index) -> Register:
        """The thread whose number is closest to this one's, among those in a word of a mask."""
        k = self.k
        rotated = k.intrinsic("fshr", mask, mask, self.thread)  # now this thread is bit 0
        above, leading = (k.effect(f"call i64 @llvm.{name}.i64({rotated}, i1 0)", INDEX) for name in ("cttz", "ctlz"))
        distance = k.select(above <= leading, above, GROUP - 1 - leading)
        return (self.thread + distance) % GROUP + group * GROUP


def _team_of(signal: Register) -> Register:
    return signal % (1 << _TEAM_BITS)


def _groups(team: Register) -> Register:
    return (team + (GROUP - 1)) // GROUP


def _bounds(word: Register) -> tuple[Register, Register]:
    return word & 0xFFFFFFFF, word >> 32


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
