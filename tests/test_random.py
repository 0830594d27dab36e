"""Random tensors: their distributions, and when they repeat."""

import math
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import scripts
from support.compare import assert_close, widened

import lionet as ln
from lionet import random
from lionet._array import streams

COUNT = 100_000


def largest_gap(sample, distribution):
    """Kolmogorov and Smirnov's statistic, scaled so that it passes 1.95 once in a thousand times."""
    ordered = np.sort(widened(sample))
    return np.abs(distribution(ordered) - (np.arange(len(ordered)) + 0.5) / len(ordered)).max() * len(ordered) ** 0.5


def draw_all():
    shape = (3, 37)
    drawn = [
        random.uniform(shape),
        random.normal(shape),
        random.bernoulli(shape),
        random.integers(shape, low=-5, high=99),
    ]
    return [*drawn, random.permutation(50)]


@pytest.mark.parametrize("dtype", [ln.float32, ln.float64], ids=str)
def test_uniform_and_normal_have_their_distributions(dtype, device):
    x, y = random.uniform(COUNT, low=-1, high=3, dtype=dtype), random.normal(COUNT, mean=2, std=3, dtype=dtype)
    assert x.dtype == y.dtype == dtype
    assert largest_gap(x, lambda x: (x + 1) / 4) < 1.95
    assert largest_gap(y, np.vectorize(lambda y: (1 + math.erf((y - 2) / 3 / math.sqrt(2))) / 2)) < 1.95


@pytest.mark.parametrize("dtype", [ln.float16, ln.bfloat16], ids=str)
def test_narrow_uniform_numbers_stay_below_one(dtype, device):
    x = widened(random.uniform(COUNT, dtype=dtype))
    assert x.min() == 0 and 0.99 < x.max() < 1


def test_discrete_distributions(device):
    counts = np.bincount(random.integers(COUNT, low=-3, high=7).numpy() + 3)
    assert len(counts) == 10 and ((counts - COUNT / 10) ** 2 / (COUNT / 10)).sum() < 27.9  # chi-squared, at 0.1%
    rates = random.bernoulli((COUNT, 3), p=[0, 0.3, 1]).numpy().mean(0)
    assert rates[0] == 0 and abs(rates[1] - 0.3) < 0.006 and rates[2] == 1
    order = random.permutation(100).tolist()
    assert sorted(order) == list(range(100)) != order


def test_neighbours_draws_and_seeds_are_uncorrelated(device):
    first, second = random.normal(COUNT).numpy(), random.normal(COUNT).numpy()
    ln.seed(1)
    rows = [first, np.roll(first, 1), second, np.roll(second, 1), np.roll(second, -1), random.normal(COUNT).numpy()]
    assert np.abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 4.5 / COUNT**0.5


@pytest.mark.parametrize("wrap", [lambda function: function, ln.compile], ids=["eager", "compiled"])
def test_a_seed_gives_the_same_numbers_on_any_device_eager_or_compiled(wrap, device, native, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("LIONET_DEVICE", "reference")
        expected = [draw_all() for _ in range(3)]
    assert not any(ln.array_equal(a, b) for a, b in zip(*expected[:2], strict=True))
    function = wrap(draw_all)
    for _ in range(2):  # the second time, the seed comes after the capture
        ln.seed(0)
        for tensors in expected:
            for got, wanted in zip(function(), tensors, strict=True):
                assert_close(got, wanted)


def test_eager_and_compiled_draws_share_one_stream(device):
    expected = [random.uniform(4).tolist() for _ in range(4)]
    ln.seed(0)
    compiled = ln.compile(lambda: random.uniform(4))
    assert [x.tolist() for x in (compiled(), random.uniform(4), compiled(), compiled())] == expected
    assert len(compiled._captures.causes) == 1


def test_a_seed_keeps_its_numbers(reference):
    assert random.integers(3, high=2**40).tolist() == [70194781493, 443973913320, 468755447730]


@pytest.mark.parametrize("compiled", [0, 2, 4], ids=["eager", "mixed", "compiled"])
def test_threads_draw_each_key_of_the_stream_once(compiled, device):
    def draw():
        return random.integers(2, high=2**40)

    expected = sorted(draw().tolist() for _ in range(4 * 150))
    ln.seed(0)
    functions = [ln.compile(draw) if thread < compiled else draw for thread in range(4)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            drawn = list(pool.map(lambda function: [function().tolist() for _ in range(150)], functions))
    finally:
        sys.setswitchinterval(interval)
    assert sorted(numbers for thread in drawn for numbers in thread) == expected


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_workers_draw_their_own_numbers_and_repeat_under_a_seed():
    script = """
    import multiprocessing
    context = multiprocessing.get_context("fork")
    eager = lambda: ln.random.integers((), high=2**40)
    compiled = ln.compile(eager)

    def draw():
        return [compiled().item(), eager().item(), ln.nn.Linear(1)(ln.ones(9)).item()]

    def in_child(work):
        queue = context.SimpleQueue()
        child = context.Process(target=lambda: queue.put(work()))
        child.start()
        child.join()
        assert child.exitcode == 0
        return queue.get()

    def family(seed):
        ln.seed(seed)
        return [draw(), draw(), in_child(draw), in_child(draw), in_child(lambda: in_child(draw)), draw()]

    first, again, other = family(0), family(0), family(1)
    assert first == again
    assert len({number for drawn in first + other for number in drawn}) == 2 * 6 * 3
    ln.seed(0)
    assert [draw() for _ in range(3)] == [*first[:2], first[-1]]  # as if it had never forked
    assert in_child(lambda: (ln.seed(0), draw())[1]) == first[0]
    """
    assert scripts.finish(scripts.start(script)) == ("", "")


def test_a_saved_state_resumes_bit_for_bit(device, tmp_path):
    masked = ln.compile(lambda x: ln.nn.functional.dropout(x))

    def go_on():
        x = ln.ones(40)
        return [each.tolist() for each in (masked(x), random.normal(5), ln.nn.Linear(3)(x), masked(x))]

    first = go_on()
    ln.save(tmp_path / "state", {"random": random})
    expected = go_on()
    assert all(a != b for a, b in zip(first, expected, strict=True))
    ln.seed(5)
    random.load_state_dict(ln.load(tmp_path / "state", part="random"))
    assert go_on() == expected
    with streams.own_stream(9):  # which has drawn on no device, as in a new process
        masked = ln.nn.functional.dropout
        random.load_state_dict(ln.load(tmp_path / "state", part="random"))
        assert go_on() == expected


def test_a_state_that_does_not_fit_is_refused_and_changes_nothing(reference):
    expected = random.uniform(3).tolist()
    ln.seed(0)
    good = random.state_dict() | {"start": 1}
    for bad in ({}, good | {"other": 1}, good | {"seeds": [1]}, good | {"counter.cpu": 0.5}):
        with pytest.raises(ln.ArgumentError, match="random state"):
            random.load_state_dict(bad)
    assert random.uniform(3).tolist() == expected


def test_a_stream_of_its_own_leaves_the_shared_one_alone(reference):
    expected = random.uniform(3).tolist()
    ln.seed(0)
    own = []
    for _ in range(2):
        with streams.own_stream(5):
            own.append(random.uniform(3).tolist())
    assert own[0] == own[1] != expected == random.uniform(3).tolist()


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("ln.seed(-1)", ln.ArgumentError),
        ("random.uniform(2, low=1, high=0)", ln.ArgumentError),
        ("random.normal(2, std=-1)", ln.ArgumentError),
        ("random.normal(0, 1)", TypeError),  # NumPy's order, which must not pass for an empty shape
        ("random.bernoulli(2, p=1.5)", ln.ArgumentError),
        ("random.integers(2, low=3, high=3)", ln.ArgumentError),
        ("ln.seed(0.5)", ln.DTypeError),
        ("random.normal(2, dtype=ln.int32)", ln.DTypeError),
        ("random.bernoulli(2, p=[0.5] * 3)", ln.ShapeError),
        ("ln.compile(lambda: ln.seed(1))()", ln.CaptureError),
        ("ln.compile(random.state_dict)()", ln.CaptureError),
    ],
)
def test_bad_arguments(source, error, reference):
    with pytest.raises(error):
        eval(source)


CHANCES = np.array([0.1, 0.0, 0.2, 0.45, 0.25])


def frequencies(drawn):
    return np.bincount(drawn.numpy().ravel(), minlength=5) / drawn.size


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, CHANCES),
        ({"temperature": 0.5}, CHANCES**2),
        ({"temperature": 0}, CHANCES == 0.45),
        ({"top_k": 2}, CHANCES * (CHANCES > 0.2)),
        ({"top_k": 9, "top_p": 0.75}, CHANCES * (CHANCES > 0.1)),
        ({"top_p": 0}, CHANCES == 0.45),
    ],
)
def test_categorical_follows_the_softmax(options, weights, reference):
    logits = ln.broadcast_to(ln.log(CHANCES) + 5, (100, 200, 5))
    found = frequencies(ln.random.categorical(logits, **options))
    assert found == pytest.approx(weights / weights.sum(), abs=0.012) and not found[weights == 0].any()


def test_multinomial_with_and_without_replacement(reference):
    found = frequencies(ln.random.multinomial(7 * CHANCES, 20000, replacement=True))
    assert found == pytest.approx(CHANCES, abs=0.012) and found[1] == 0
    drawn = ln.random.multinomial(np.tile(CHANCES, (20000, 1)), 4)
    assert frequencies(drawn[:, 0]) == pytest.approx(CHANCES, abs=0.012)
    assert (np.sort(drawn) == [0, 2, 3, 4]).all()


def test_nothing_is_drawn_from_what_is_no_distribution(reference):
    for logits in ([0, np.nan], [0, np.inf], [-np.inf, -np.inf]):
        with pytest.raises(ln.ArgumentError, match="cannot draw from logits"):
            ln.random.categorical([[0, 1], logits])
    for weights in ([1, -1, 1], [1, np.nan, 1], [0, 0, 1]):
        with pytest.raises(ln.ArgumentError, match="multinomial needs"):
            ln.random.multinomial(weights, 2)
