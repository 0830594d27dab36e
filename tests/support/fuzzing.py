"""Feeding damaged files to a reader, which must read each or refuse it with an error that names the file.

    fuzz(ln.load, valid_file, seeds=300)
    fuzz(lambda path: data.open(path.parent), manifest, seeds=100, mutate=one_of(mutate_json, mutate_text))

A mutator takes a file's bytes and a `random.Random`, and gives other bytes. `FUZZ_SCALE=50` multiplies the seeds.
"""

import collections
import faulthandler
import gc
import json
import multiprocessing
import os
import random
import re
import signal
import sys
import tempfile
import traceback
from pathlib import Path

import pytest

from lionet._host.errors import LionetError

EDGES = (0, 1, 2, -1, -2, *(2**bits + step for bits in (7, 8, 15, 16, 24, 30, 31, 32, 40, 63, 64) for step in (-1, 0)))
DEPTHS = (50, 2_000, 50_000)
ODD_TEXTS = ("", " ", ".", "..", "../sibling", "a/b", "\0", "\n", "\ud800", "\u00b2", "%s{0}", "x" * 5_000)
ODD_NUMBERS = ("nan", "inf", "-inf", "1e999", "1e-999", "-0", "0.5", "0x10", "1_0", "\u0663", "9" * 5_000)

_PATIENCE = 200  # seconds on the clock, for a reader that waits and so uses no processor time
_MOST_FAULTS = 12


def scaled(seeds):
    return round(seeds * float(os.environ.get("FUZZ_SCALE") or 1))


def varint(number):
    """`number` as protobuf writes it, where a negative one takes ten bytes."""
    number %= 2**64
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def one_of(*mutators):
    """A mutator that leaves each input to one of `mutators`."""
    return lambda data, rng: rng.choice(mutators)(data, rng)


def _place(data, rng):
    """An offset, often near the start, where the headers are."""
    return rng.randrange(min(len(data), rng.choice((16, 128, len(data), len(data)))) or 1)


def _overwritten(data, start, new):
    return data[:start] + new + data[start + len(new) :]


def _truncate(data, rng):
    return data[: rng.choice((_place(data, rng), -rng.randint(1, 8)))]


def _flip_bit(data, rng):
    start = _place(data, rng)
    return _overwritten(data, start, bytes(byte ^ 1 << rng.randrange(8) for byte in data[start : start + 1]))


def _scribble(data, rng):
    size = rng.choice((1, 2, 4, 16))
    return _overwritten(data, _place(data, rng), rng.choice((rng.randbytes(size), bytes(size), b"\xff" * size)))


def _splice(data, rng):
    """Drop a stretch, or put a copy of another in its place."""
    start, source = rng.choice((_place(data, rng), len(data))), _place(data, rng)
    dropped, copied = rng.choices((0, 1, 4, rng.randint(0, len(data))), k=2)
    return data[:start] + data[source : source + copied] + data[start + dropped :]


def _set_length(data, rng):
    width, start = rng.choice((2, 4, 4, 8)), _place(data, rng)
    number = rng.choice((*EDGES, len(data))) % 256**width
    aligned = rng.choice((start, start - start % width))
    return _overwritten(data, aligned, number.to_bytes(width, rng.choice(("little", "big"))))


def _set_varint(data, rng):
    start, endless = _place(data, rng), b"\xff" * 64
    return data[:start] + rng.choice((*map(varint, EDGES), endless)) + data[start + 1 :]


def _nest(data, rng):
    """Open many brackets, or many of protobuf's groups."""
    start = _place(data, rng)
    return data[:start] + rng.choice((b"[", b'{"a":', b"a {", b"\x0b")) * rng.choice(DEPTHS) + data[start:]


def mutate_bytes(data, rng):
    """One to three changes that know nothing of the format."""
    changes = (_truncate, _flip_bit, _flip_bit, _scribble, _splice, _set_length, _set_length, _set_varint, _nest)
    for change in rng.choices(changes, k=rng.choice((1, 1, 2, 3))):
        data = change(data, rng)
    return data


def mutate_text(data, rng):
    """Replace, drop or repeat a word, number, sign or line."""
    pattern = rng.choice((rb"-?\d[\d.]*", rb"\w+", rb"\W", rb".*\n"))
    parts = list(re.finditer(pattern, data))
    if not parts:
        return mutate_bytes(data, rng)
    part = rng.choice(parts)
    odd = str(rng.choice(rng.choice((EDGES, ODD_NUMBERS, ODD_TEXTS)))).encode(errors="surrogatepass")
    new = rng.choice((odd, odd, odd, b"", rng.choice(parts)[0], part[0] * rng.choice((2, 300))))
    return data[: part.start()] + new + data[part.end() :]


def _slots(container):
    """Each (container, key) at any depth of nested lists and dicts."""
    for key in list(container) if isinstance(container, dict) else range(len(container)):
        yield container, key
        if isinstance(container[key], dict | list):
            yield from _slots(container[key])


def _odd_value(old, rng):
    others = (None, True, 0.5, -1, float("nan"), float("inf"), 1e300, 10**30, "1", [], {}, [old], {"a": old})
    if isinstance(old, int | float):
        alike = (*EDGES, old + 1, old - 1, -old)
    elif isinstance(old, str):
        alike = (*ODD_TEXTS, old[:-1], old.upper(), old * 2)
    elif isinstance(old, list):
        alike = (old[1:], old[::-1], old * 2, old[:1] * 100)
    else:
        alike = others
    return rng.choice(rng.choice((alike, others)))


def mutate_json(data, rng):
    """Keep the text JSON, but drop one value or make it odd, deeply nested, or the same as another."""
    root = [json.loads(data)]
    slots = list(_slots(root))
    (container, key), (other, other_key) = rng.choice(slots), rng.choice(slots)
    change = rng.choices(("odd", "copy", "drop", "nest"), weights=(14, 2, 3, 1))[0]
    if change == "drop" and container is not root:
        del container[key]
    elif change == "copy":
        container[key] = json.loads(json.dumps(other[other_key]))
    elif change == "nest":
        container[key], depth = "<nested>", rng.choice(DEPTHS)
        return json.dumps(root[0]).replace('"<nested>"', "[" * depth + "]" * depth).encode()
    else:
        container[key] = _odd_value(container[key], rng)
    return json.dumps(root[0]).encode()


def cap_memory(extra):
    """Let this process take `extra` more bytes. Files that it maps for reading do not count."""
    import resource

    held = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10
    resource.setrlimit(resource.RLIMIT_DATA, (held + extra, resource.getrlimit(resource.RLIMIT_DATA)[1]))


def _ran_out_of_memory(error):
    """Whether an allocation failed, even if the reader then made that into an error of its own."""
    if error is None:
        return False
    is_plain = isinstance(error, MemoryError) and not isinstance(error, LionetError)
    return is_plain or _ran_out_of_memory(error.__context__)


def _attempt(read, path, naming):
    """("read" or "refused", None), or a kind of fault and its traceback."""
    try:
        read(path)
    except BaseException as error:
        if _ran_out_of_memory(error):
            fault = "a large allocation"
        elif not isinstance(error, LionetError | FileNotFoundError):
            fault = type(error).__name__
        elif naming not in getattr(error, "message", str(error)):
            fault = f"an error without {naming!r}"
        else:
            return "refused", None
        frame = traceback.extract_tb(error.__traceback__)[-1]
        details = "".join(part[:500] for part in traceback.format_exception(error, limit=-6))
        return f"{fault} at {Path(frame.filename).name}:{frame.lineno}", details
    return "read", None


class _Child:
    """A forked process that makes an attempt whenever it is asked to, and is replaced if that kills it."""

    def __init__(self, attempt, memory, seconds):
        self.attempt, self.memory, self.seconds = attempt, memory, seconds
        self.process = None

    def ask(self):
        if self.process is None:
            self._start()
        self.pipe.send("go")
        try:
            if self.pipe.poll(_PATIENCE):
                return self.pipe.recv()
            fault = "a hang"
        except (EOFError, ConnectionError):
            self.process.join()
            status = self.process.exitcode
            fault = f"over {self.seconds} s" if status == -signal.SIGPROF else f"a crash with status {status}"
        self.last_words.seek(0)
        details = "".join(self.last_words.readlines()[:8])
        self.stop()
        return fault, details

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.pipe.close()
            self.last_words.close()
            self.process = None

    def _start(self):
        self.last_words = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.pipe, far_end = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(target=self._serve, args=(far_end,))
        self.process.start()
        far_end.close()

    def _serve(self, pipe):
        self.pipe.close()  # so that the parent's death ends the wait for it
        gc.freeze()  # collecting what the parent has made could alone use up an input's time
        faulthandler.enable(self.last_words, all_threads=False)
        faulthandler.register(signal.SIGPROF, self.last_words, all_threads=False, chain=True)
        os.dup2(self.last_words.fileno(), 2)  # what native libraries print is shown only with a crash
        while pipe.recv():
            self.last_words.seek(0)
            self.last_words.truncate()
            cap_memory(self.memory)
            signal.setitimer(signal.ITIMER_PROF, self.seconds)  # whose signal kills, even within native code
            pipe.send(self.attempt())


def _rewrite(path, data):
    path.unlink(missing_ok=True)  # since the reader may still have the last input mapped
    path.write_bytes(data)


def _keep(data, name):
    kept = Path(tempfile.mkdtemp(prefix="fuzz-")) / name
    kept.write_bytes(data)
    return kept


def fuzz(read, path, *, seeds, mutate=mutate_bytes, naming=None, memory=256 << 20, seconds=5):
    """Put a mutation of the valid file at `path` in its place for each seed, and call `read(path)` in a child process.

    `read` may return, or raise a LionetError with `naming` in its message: by default the file's name. Anything else
    fails the test, which shows the first seed and input of each kind of fault: another exception (so `read` can
    assert what it got), a crash, or more than `memory` further bytes or `seconds` of processor time for one input.
    Gives how many inputs were "read" and "refused". The file is put back at the end.
    """
    if sys.platform != "linux":
        pytest.skip("needs Linux's limits on a process")
    sample = path.read_bytes()
    read(path)  # shows that the sample is valid, and does the imports once for all children
    child = _Child(lambda: _attempt(read, path, path.name if naming is None else naming), memory, seconds)
    outcomes, reports = collections.Counter(), []
    try:
        for seed in range(scaled(seeds)):
            data = mutate(sample, random.Random(seed))
            _rewrite(path, data)
            outcome, details = child.ask()
            outcomes[outcome] += 1
            if details is not None and outcomes[outcome] == 1:
                reports.append(f"Seed {seed} gave {outcome}. The input is {_keep(data, path.name)}\n{details}")
            slow = outcomes["a hang"] + outcomes[f"over {seconds} s"]
            if len(reports) == _MOST_FAULTS or slow == 2:
                break
    finally:
        child.stop()
        _rewrite(path, sample)
    if reports:
        pytest.fail("\n".join([f"{path.name}: {dict(outcomes)}", *reports]), pytrace=False)
    return outcomes
