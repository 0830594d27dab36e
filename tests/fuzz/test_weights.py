"""Whatever is done to a weight between inference calls, in whatever order, it is neither lost nor stale."""

import copy
import itertools
import pickle
import sys
from contextlib import suppress

import numpy as np
import pytest
from support import fuzzing
from support.compare import assert_same

import lionet as ln
from lionet import nn, optim
from lionet._engine.devices.planned import packed_weights

SHAPE = 300, 260  # large enough for its packed form to replace it


class History:
    """A layer, and in NumPy what its weight should be. All numbers are small and whole, so sums are exact."""

    def __init__(self, seed, folder):
        self.rng, self.path = np.random.default_rng(seed), folder / "layer.safetensors"
        self.layer = nn.Linear(SHAPE[0], bias=False)
        self.layer(ln.zeros((1, SHAPE[1]), device="cpu"))
        self.snapshots = []
        self.assign()
        self.compile_anew()

    def numbers(self, *shape):
        return self.rng.integers(-3, 4, shape).astype(np.float32)

    def compile_anew(self):
        self.forward = ln.compile(self.layer)

    def infer(self):
        x = self.numbers(self.rng.choice([1, 1, 5, 300]), SHAPE[1])
        with ln.no_grad():
            assert_same(self.forward(x), x @ self.expected.T)

    def interrupt(self):
        """Ctrl-C, at one of the calls that binding the weight makes."""
        calls, chosen = itertools.count(), self.rng.integers(60)

        def profile(frame, event, _):
            is_binding = frame.f_globals["__name__"].endswith((".program", ".prepacker", ".packed_only"))
            if is_binding and event in ("call", "c_return") and next(calls) == chosen:
                raise KeyboardInterrupt

        with suppress(KeyboardInterrupt):
            sys.setprofile(profile)
            try:
                self.infer()
            finally:
                sys.setprofile(None)

    def read(self):
        assert_same(self.layer.weight, self.expected)

    def use_eagerly(self):
        assert_same(self.layer.weight + 1, self.expected + 1)

    def assign(self):
        self.expected = self.numbers(*SHAPE)
        self.layer.weight.assign(ln.tensor(self.expected, device="cpu"))

    def assign_transposed(self):
        self.expected = self.numbers(*SHAPE[::-1]).T
        self.layer.weight.assign(ln.tensor(self.expected.T, device="cpu").T)

    def write_a_row(self):
        self.expected = self.expected.copy()
        self.layer.weight[7] = self.expected[7] = self.numbers(SHAPE[1])

    def train(self):
        sgd = optim.SGD(self.layer, lr=1.0)
        ln.compile(lambda: sgd.minimize(self.layer.weight.sum()))()
        self.expected = self.expected - 1

    def take_a_snapshot(self):
        self.snapshots.append((self.layer.weight.detach(), self.expected))

    def go_back(self):
        if self.snapshots:
            weight, self.expected = self.snapshots.pop()
            self.layer.weight.assign(weight)

    def copy(self):
        self.take_a_snapshot()
        self.layer = copy.deepcopy(self.layer) if self.rng.integers(2) else pickle.loads(pickle.dumps(self.layer))
        self.compile_anew()

    def save_and_load(self):
        ln.save(self.path, self.layer)
        self.layer.weight.assign(ln.zeros(SHAPE, device="cpu"))
        self.layer.load_state_dict(ln.load(self.path))


ACTIONS = [name for name in vars(History) if not name.startswith("_") and name != "numbers"]


@pytest.mark.parametrize("seed", range(fuzzing.scaled(8)))
def test_a_weight_is_what_was_last_written(seed, tmp_path, monkeypatch):
    if seed % 2:  # each new layout then evicts the others
        monkeypatch.setattr(packed_weights, "ALWAYS_KEPT", 0)
        monkeypatch.setattr(packed_weights, "MAX_BYTES", 0)
    history = History(seed, tmp_path)
    actions = history.rng.choice(ACTIONS + ["infer", "interrupt"] * 3, 14).tolist()
    for action in (("infer", "interrupt")[seed % 3 == 0], *actions, "infer", "read"):
        print(action)
        getattr(history, action)()
    for weight, expected in history.snapshots:
        assert_same(weight, expected)
