"""What else a process does around the thread pool: forks, signals, other threads and its own end."""

import signal
import sys
import time

import numpy as np
import pytest
from support import scripts

import lionet as ln
from lionet._engine.devices.cpu.codegen.builder import FUNCTION_NAME
from lionet._engine.devices.cpu.codegen.compiler import Compiler
from lionet._engine.devices.planned.cache import DiskCache

TRAINING = """
weight, count = ln.tensor(np.zeros((256, 256))), ln.tensor(0)
ones = ln.tensor(np.ones((256, 256)))

@ln.compile
def step():
    weight.assign(weight + ones @ ones / 256)
    count.assign(count + 1)

def is_whole():
    return bool((weight.numpy() == count.item()).all())

step()
"""
needs_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")


@needs_posix
def test_ctrl_c_leaves_whole_steps_and_a_usable_process():
    script = """
import random
signal.signal(signal.SIGALRM, signal.default_int_handler)
for _ in range(150):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-4, 3e-3))
        while True:
            step()
    except KeyboardInterrupt:
        assert is_whole()
print(count.item() > 1)
"""
    assert scripts.run(TRAINING + script) == "True"


@needs_posix
def test_ctrl_c_ends_a_run():
    process = scripts.start(TRAINING + "print(flush=True)\nwhile True: step()")
    process.stdout.readline()
    time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    assert scripts.finish(process, -signal.SIGINT)[1].strip().endswith("KeyboardInterrupt")


@needs_posix
def test_ctrl_c_while_compiling_does_no_harm(tmp_path):
    script = """
        from lionet import zoo
        model, x = zoo.create("cnn", 10), np.ones((16, 1, 28, 28), np.float32)
        model(ln.tensor(x[:1], device="reference"))
        expected = model(ln.tensor(x, device="reference")).numpy()
        model.to("cpu")
        interruptions, rng = 0, np.random.default_rng(0)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for batch in range(1, 7):
            compiled, result = ln.compile(model), None
            while result is None:
                try:
                    signal.setitimer(signal.ITIMER_REAL, rng.uniform(0.001, 0.05 + 0.005 * interruptions))
                    result = compiled(x[:batch])
                    signal.setitimer(signal.ITIMER_REAL, 0)
                except KeyboardInterrupt:
                    interruptions += 1
            assert np.allclose(result.numpy(), expected[:batch], atol=1e-5)
        print(interruptions > 0)
    """
    assert scripts.run(script, LIONET_CACHE=tmp_path) == "True"


@needs_posix
def test_a_forked_child_computes_and_leaves_its_parent_alone():
    script = """
stop = threading.Event()
other = ln.compile(lambda x: x @ x)
def keep_busy():
    while not stop.is_set():
        other(ones)
thread = threading.Thread(target=keep_busy)
thread.start()
for _ in range(8):
    child = os.fork()
    if child == 0:
        step()
        fresh = ln.compile(lambda x: (x @ x).tanh().sum())(ones).item()
        os._exit(0 if is_whole() and count.item() == 2 and fresh == 256**2 else 1)
    assert os.waitpid(child, 0)[1] == 0
stop.set()
print(count.item(), is_whole())
"""
    assert scripts.run(TRAINING + script) == "1 True"


def test_threads_share_a_compiled_function():
    script = """
threads = [threading.Thread(target=lambda: [step() for _ in range(50)]) for _ in range(4)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
print(count.item(), is_whole())
"""
    assert scripts.run(TRAINING + script) == "201 True"


@pytest.mark.parametrize(
    "ending",
    [
        "threading.Thread(target=lambda: [step() for _ in iter(int, 1)], daemon=True).start(); time.sleep(0.05)",
        "import atexit; atexit._run_exitfuncs(); step(); assert is_whole()",
        "import atexit; atexit.register(lambda: ln.compile(lambda x: (x @ x).exp())(ones))",
    ],
    ids=["in the middle of a step", "a step after the pool has stopped", "compiling at exit"],
)
def test_the_process_ends_cleanly(ending):
    assert scripts.finish(scripts.start(TRAINING + ending)) == ("", "")


@pytest.mark.skipif(sys.platform != "linux", reason="relies on where Linux puts new pages")
@pytest.mark.parametrize("has_jit_link", [True, False], ids=["JITLink", "the linker for Windows"])
def test_a_kernel_loads_when_the_free_pages_lie_far_apart(has_jit_link, tmp_path):
    script = f"""
        import mmap
        from lionet._engine.devices.cpu.codegen import machine
        from lionet._engine.devices.cpu.codegen.compiler import Compiler

        def reserve(nbytes):
            pages = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE, mmap.PROT_READ)
            return np.frombuffer(pages, np.uint8).ctypes.data, pages

        def link_beside_one_free_page(*arguments, link=Compiler._link):
            (address, large), fillers = reserve(3 << 30), []
            while (page := reserve(mmap.PAGESIZE))[0] > address:
                fillers.append(page)
            del fillers[:1]  # the next free page after this one is beyond the 3 GB
            return link(*arguments)

        machine._has_jit_link = lambda triple: {has_jit_link}
        Compiler._link = link_beside_one_free_page
        x = np.linspace(0, 1, 5000)
        print(np.allclose(ln.tensor(x).tanh(), np.tanh(x), atol=1e-6))
    """
    assert scripts.run(script, LIONET_THREADS=1, LIONET_CACHE=tmp_path) == "True"


def test_a_kernel_that_calls_what_the_process_lacks_is_refused(tmp_path):
    compiler = Compiler(DiskCache(tmp_path), threads=1)
    code = compiler.add(f"declare void @absent() define void @{FUNCTION_NAME}() {{ call void @absent() ret void }}")
    with pytest.raises(ln.DeviceError, match="cannot be loaded on this machine"):
        compiler.address(code)


def test_idle_threads_sleep():
    script = "time.sleep(0.3); before = time.process_time(); time.sleep(0.3); print(time.process_time() - before)"
    assert float(scripts.run(TRAINING + script)) < 0.03


def test_more_threads_than_cores_work():
    assert scripts.run(TRAINING + "[step() for _ in range(50)]; print(is_whole())", LIONET_THREADS=33) == "True"


def test_denormals_are_flushed_in_kernels_and_nowhere_else():
    tiny = np.full(1 << 20, 1e-30, np.float32)
    result = ln.compile(lambda x: x * 1e-10)(ln.tensor(tiny, device="cpu"))
    assert not result.numpy().any()  # on every thread
    assert (tiny * np.float32(1e-10)).all()
    assert sys.float_info.min / 4 > 0
